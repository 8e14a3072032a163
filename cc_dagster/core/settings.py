"""Every setting, declared once. The command line and Dagster derive theirs from here."""

import functools
import math
import os
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cc_dagster.core.errors import InputError
from cc_dagster.core.options import RefusesUnknown
from cc_dagster.core.wording import printable

FIREWALL_WINDOW = 300  # seconds over which Common Crawl's firewall counts requests
SAFE_RATE = 1499 / FIREWALL_WINDOW  # requests a second, as in Common Crawl's own client
_LEAST_BANDWIDTH = 10_000  # bytes a second; less is surely a forgotten unit


@dataclass(frozen=True)
class Spec:
    """How one setting is spelt, parsed and bounded. `--help` lists the `common` ones first."""

    name: str
    kind: type
    default: Any
    help: str
    least: float = 0
    common: bool = False

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "CC_DAGSTER_" + self.name.upper()

    @property
    def description(self) -> str:
        default = f"{self.default:.4g}" if self.kind is float else self.default
        return f"{self.help} [{'' if default is None else f'default: {default}; '}env: {self.variable}]"

    def from_environment(self) -> Any:
        text = os.environ.get(self.variable, "").strip()
        if not text:
            return self.default
        try:
            return self.kind(text)
        except ValueError:
            return text  # Settings refuses it, with the setting's name

    def refuse(self, value: object, wanted: str) -> InputError:
        return InputError(
            f"The setting {self.name} ({self.flag}, {self.variable}) must be {wanted}, "
            f"not '{printable(value)}'."
        )


SPECS: dict[str, Spec] = {}


def _setting(
    name: str, kind: type, default: object, help: str, least: float = 0, common: bool = False
) -> Any:
    spec = SPECS[name] = Spec(name, kind, default, help, least, common)
    return field(default_factory=spec.from_environment, repr=not name.endswith("_url"))


@dataclass(frozen=True, kw_only=True)
class Settings(RefusesUnknown):
    """How to download and process. A value left out comes from `CC_DAGSTER_<NAME>`, or else is the default.

    After the c-th error in a row, a file waits a uniformly random time between `backoff_min` and
    `min(backoff_max, backoff_base ** c)` seconds. While those three have their defaults, the wait is
    also kept short while the origin is serving other requests.

    Args:
        base_url: The origin, as an http(s) or s3 URL.
        catalog_url: Where the list of crawls is.
        threads: How many files are downloaded at once.
        retries: How often one file is tried again.
        backoff_base: The factor by which the longest wait grows with each error.
        backoff_min: The shortest wait after an error, in seconds.
        backoff_max: The longest wait after an error, in seconds.
        rate: Requests a second, or 0 for no limit. More than the default risks a firewall block.
        max_bandwidth: The most bytes a second, as a number or as text such as "10MB" or "80Mbit".
        stall_timeout: Seconds of silence, or of under 1 kB/s, before a request is tried again.
        max_blocked: Seconds to wait out a firewall block.
        contact: Your email or URL, which is sent in the User-Agent.
        workers: How many processes extract and filter documents. By default, one for each usable core.
        staging_dir: A local folder for files on their way to a bucket.
        origin_profile: The AWS profile for an s3:// origin.
        destination_profile: The AWS profile for an s3:// destination.

    Raises:
        InputError: A value has the wrong type or is out of range.
    """

    base_url: str = _setting(
        "base_url", str, "https://data.commoncrawl.org/", "Where the files are: an http(s) or s3 URL."
    )
    catalog_url: str = _setting(
        "catalog_url", str, "https://index.commoncrawl.org/collinfo.json", "Where the list of crawls is."
    )
    threads: int = _setting("threads", int, 10, "Files downloaded at once.", least=1, common=True)
    retries: int = _setting("retries", int, 1000, "Retries per file.")
    backoff_base: float = _setting("backoff_base", float, 2.0, "Growth of the wait per error.", least=1)
    backoff_min: float = _setting("backoff_min", float, 1.0, "Shortest wait after an error, in seconds.")
    backoff_max: float = _setting("backoff_max", float, 3600.0, "Longest wait after an error, in seconds.")
    rate: float = _setting("rate", float, SAFE_RATE, "Requests a second; 0 for no limit.")
    max_bandwidth: str | float | None = _setting(
        "max_bandwidth", str, None, "Most bytes a second, such as 10MB or 80Mbit.", common=True
    )
    stall_timeout: float = _setting(
        "stall_timeout", float, 60.0, "Seconds of silence, or under 1 kB/s, before a retry.", least=0.01
    )
    max_blocked: float = _setting("max_blocked", float, 7200.0, "Seconds to wait out a firewall block.")
    contact: str | None = _setting(
        "contact", str, None, "Your email or URL, sent in the User-Agent.", common=True
    )
    workers: int | None = _setting(
        "workers", int, None, "Processes for documents; by default one a core.", least=1, common=True
    )
    staging_dir: str | None = _setting(
        "staging_dir", str, None, "Local folder for files on their way to a bucket."
    )
    origin_profile: str | None = _setting("origin_profile", str, None, "AWS profile for an s3:// origin.")
    destination_profile: str | None = _setting(
        "destination_profile", str, None, "AWS profile for an s3:// destination."
    )

    def __post_init__(self) -> None:
        for item in fields(self):
            spec = SPECS[item.name]
            value = getattr(self, item.name)
            if spec.kind is not str and not (value is spec.default or _is_number(value, spec)):
                noun = "whole number" if spec.kind is int else "number"
                raise spec.refuse(
                    value, f"a {noun} of at least {spec.least:g}, such as {spec.default or 4:.4g}"
                )
        if self.rate == round(SAFE_RATE, 3):  # the default, as `--help` shows it
            object.__setattr__(self, "rate", SAFE_RATE)
        _bytes_per_second(self.max_bandwidth)
        if self.backoff_min > self.backoff_max:
            raise SPECS["backoff_min"].refuse(self.backoff_min, f"at most backoff_max ({self.backoff_max:g})")
        if self.contact and not (str(self.contact).isascii() and str(self.contact).isprintable()):
            raise SPECS["contact"].refuse(self.contact, "one line of ASCII, such as you@example.org")
        for name, schemes in (("base_url", ("http", "https", "s3")), ("catalog_url", ("http", "https"))):
            if not is_url(getattr(self, name), schemes):
                # The value is not quoted: a malformed URL can hide a password from redaction.
                shown = str(getattr(self, name)).rpartition("@")[2]
                raise SPECS[name].refuse(shown, f"a URL such as {SPECS[name].default}")

    def given(self) -> dict[str, Any]:
        """Tell the values that were chosen from the defaults.

        Returns:
            The values that differ from their default or from their variable, by name.
        """
        values = {name: getattr(self, name) for name in SPECS}
        return {
            name: value
            for name, value in values.items()
            if value != SPECS[name].default or value != SPECS[name].from_environment()
        }


def has_default(settings: Settings, name: str) -> bool:
    """Whether a setting has its default value. That somebody typed it makes no difference."""
    return bool(getattr(settings, name) == SPECS[name].default)


def bandwidth_limit(settings: Settings) -> float:
    """`max_bandwidth` in bytes a second; 0 for no limit."""
    return _bytes_per_second(settings.max_bandwidth)


def _bytes_per_second(bandwidth: object) -> float:
    if bandwidth is None:
        return 0.0
    amount = _parse_bandwidth(str(bandwidth))
    if amount is None or 0 < amount < _LEAST_BANDWIDTH:
        raise SPECS["max_bandwidth"].refuse(bandwidth, "10kB a second or more, such as 10MB, 10MiB or 80Mbit")
    return amount


@functools.cache
def _parse_bandwidth(text: str) -> int | None:
    import pydantic  # slow to import, and `--help` does not need it

    # ByteSize ignores whatever follows a size, and would read "1,5MB" as one byte.
    found = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)? ?[a-zA-Z]*)(/s)?", text.strip().replace("bps", "bit"))
    try:
        return int(pydantic.TypeAdapter(pydantic.ByteSize).validate_python(found[1])) if found else None
    except pydantic.ValidationError:
        return None


def _is_number(value: Any, spec: Spec) -> bool:
    is_of_kind = isinstance(value, (int, spec.kind)) and not isinstance(value, bool)
    return is_of_kind and math.isfinite(value) and value >= spec.least


def is_url(value: object, schemes: tuple[str, ...]) -> bool:
    if not isinstance(value, str) or not value.isprintable() or " " in value:
        return False
    try:
        parts = urlsplit(value)
        host = (parts.hostname or "").encode("idna")
        # An @ after the host is the end of a password whose "/", "?" or "#" was not encoded.
        stray_at = "@" in parts.path + parts.query + parts.fragment
        return parts.scheme in schemes and bool(host) and parts.port != 0 and not stray_at
    except ValueError:
        return False


def local_path(given: str | os.PathLike[str]) -> Path:
    """Unlike Path.expanduser, leaves ~name alone if there is no such user, as a shell does."""
    return Path(os.path.expanduser(given)).absolute()


def state_dir() -> Path:
    """The folder for what all of a user's processes share: pacing and the catalog."""
    import platformdirs

    folder = os.environ.get("CC_DAGSTER_STATE_DIR") or platformdirs.user_cache_dir("cc-dagster")
    return local_path(folder)
