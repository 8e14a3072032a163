"""Opening object stores through obstore, which is an optional dependency."""

import os
import re
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

from cc_dagster.core.aws_profiles import profile_options
from cc_dagster.core.certificates import certificate_files
from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable

try:
    import obstore
    from obstore.exceptions import BaseError
except ImportError:
    raise InputError(
        "Buckets need the extra `buckets`. Install it with `pip install obstore`, or use a local folder."
    ) from None

LOST_RACE = (obstore.exceptions.PreconditionError, obstore.exceptions.AlreadyExistsError)
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "AZURE_STORAGE_ENDPOINT")
# obstore turns some of its errors into built-in ones.
STORE_ERRORS = (BaseError, OSError, ValueError)
# It has one type for an outage and for most refusals, so only the text tells them apart.
_PASSING = re.compile(r"HTTP error: |non-2xx status code: (408|429|500|502|503|504)")


def explain(error: BaseException) -> str:
    summary, _, details = str(error).partition("\n\nDebug source")
    cause = " (its certificate is not trusted; see SSL_CERT_FILE)" if "InvalidCertificate" in details else ""
    return printable(summary, 500) + cause


def can_pass(error: BaseException) -> bool:
    """Whether the store is down or overloaded, as opposed to refusing us."""
    return bool(_PASSING.search(str(error))) and "InvalidCertificate" not in str(error)


def open_bucket(url: str, retries: int, profile: str | None = None, **config: Any) -> Any:
    """`retries` are obstore's own, which follow each other within seconds."""
    if url.startswith("s3:"):
        config = profile_options(profile) | config
    elif profile:
        raise InputError(f"An AWS profile does not apply to {printable(url)}. Leave the profile out.")
    client: Any = {"timeout": timedelta(minutes=5)}
    endpoints = [config.get("endpoint", ""), *(os.environ.get(name, "") for name in _ENDPOINT_VARIABLES)]
    if any(endpoint.startswith("http://") for endpoint in endpoints):
        client["allow_http"] = True
    files = certificate_files()
    if files:
        client["root_certificate"] = b"\n".join(Path(file).read_bytes() for file in files)
    retry: Any = {"max_retries": retries, "retry_timeout": timedelta(minutes=5)}
    try:
        return obstore.store.from_url(url, client_options=client, retry_config=retry, **config)
    except STORE_ERRORS as error:
        raise InputError(
            f"Cannot open {printable(url)}: {explain(error)}. Check the URL and the credential variables."
        ) from None


def url_signer(url: str, profile: str | None = None) -> Callable[[str], str]:
    """Signed URLs let an S3 origin take the same paced, resumed and verified path as HTTPS."""
    # AWS_REGION is that of the user's own bucket, which need not be Common Crawl's.
    region = {"region": "us-east-1"} if url.rstrip("/") == "s3://commoncrawl" else {}
    store = open_bucket(url, 1, profile, **region)

    def sign(key: str) -> str:
        try:
            signed: str = obstore.sign(store, "GET", key, timedelta(hours=1))
        except STORE_ERRORS as error:
            raise InputError(
                f"{printable(url)} needs AWS credentials: {explain(error)}. "
                "Set origin_profile, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use the HTTPS origin."
            ) from None
        return signed

    return sign
