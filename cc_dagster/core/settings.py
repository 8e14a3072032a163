"""Every download setting, declared once. The command line and Dagster derive theirs from here."""

import math
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable

FIREWALL_WINDOW = 300  # seconds over which Common Crawl's firewall counts requests


@dataclass(frozen=True)
class Spec:
    """How one setting is spelt, parsed and bounded."""

    name: str
    kind: type
    default: Any
    help: str
    least: float = 0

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
        try:
            return self.kind(text) if text else self.default
        except ValueError:
            return text  # Settings refuses it, with the setting's name

    def refuse(self, value: object, wanted: str) -> InputError:
        return InputError(
            f"The setting {self.name} ({self.flag}, {self.variable}) must be {wanted}, "
            f"not '{printable(value)}'."
        )


SPECS: dict[str, Spec] = {}


def _setting(name: str, kind: type, default: object, help: str, least: float = 0) -> Any:
    spec = SPECS[name] = Spec(name, kind, default, help, least)
    return field(default_factory=spec.from_environment, repr=not name.endswith("_url"))


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to download. A value left out comes from `CC_DAGSTER_<NAME>`, or else is the default.

    After the c-th error in a row, a file waits a uniformly random time between `backoff_min` and
    `min(backoff_max, backoff_base ** c)` seconds. A `rate` above the default risks a firewall block.
    """

    base_url: str = _setting(
        "base_url", str, "https://data.commoncrawl.org/", "Where the files are: an http(s) or s3 URL."
    )
    catalog_url: str = _setting(
        "catalog_url", str, "https://index.commoncrawl.org/collinfo.json", "Where the list of crawls is."
    )
    threads: int = _setting("threads", int, 10, "Files downloaded at once.", least=1)
    retries: int = _setting("retries", int, 1000, "Retries per file.")
    backoff_base: float = _setting("backoff_base", float, 2.0, "Growth of the wait per error.", least=1)
    backoff_min: float = _setting("backoff_min", float, 1.0, "Shortest wait after an error, in seconds.")
    backoff_max: float = _setting("backoff_max", float, 3600.0, "Longest wait after an error, in seconds.")
    rate: float = _setting("rate", float, 1499 / FIREWALL_WINDOW, "Requests a second; 0 for no limit.")
    stall_timeout: float = _setting(
        "stall_timeout", float, 60.0, "Seconds of silence, or under 1 kB/s, before a retry.", least=0.01
    )
    max_blocked: float = _setting("max_blocked", float, 7200.0, "Seconds to wait out a firewall block.")
    contact: str | None = _setting("contact", str, None, "Your email or URL, sent in the User-Agent.")
    staging_dir: str | None = _setting(
        "staging_dir", str, None, "Local folder for files on their way to a bucket."
    )

    def __post_init__(self) -> None:
        for item in fields(self):
            spec, value = SPECS[item.name], getattr(self, item.name)
            if spec.kind is not str and not _is_number(value, spec):
                noun = "whole number" if spec.kind is int else "number"
                raise spec.refuse(value, f"a {noun} of at least {spec.least:g}, such as {spec.default:.4g}")
        if self.backoff_min > self.backoff_max:
            raise SPECS["backoff_min"].refuse(self.backoff_min, f"at most backoff_max ({self.backoff_max:g})")
        if self.contact and not (str(self.contact).isascii() and str(self.contact).isprintable()):
            raise SPECS["contact"].refuse(self.contact, "one line of ASCII, such as you@example.org")
        for name, schemes in (("base_url", ("http", "https", "s3")), ("catalog_url", ("http", "https"))):
            if not is_url(getattr(self, name), schemes):
                # The value is not quoted: a malformed URL can hide a password from redaction.
                shown = str(getattr(self, name)).rpartition("@")[2]
                raise SPECS[name].refuse(shown, f"a URL such as {SPECS[name].default}")


def _is_number(value: Any, spec: Spec) -> bool:
    return type(value) in (int, spec.kind) and math.isfinite(value) and value >= spec.least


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
