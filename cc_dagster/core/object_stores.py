"""Opening object stores through obstore, which is an optional dependency."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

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


def explain(error: BaseException) -> str:
    return printable(str(error).partition("\n\nDebug source")[0], 500)


def open_bucket(url: str, retries: int, **config: Any) -> Any:
    options: dict[str, Any] = {
        "client_options": {"timeout": timedelta(minutes=5)},
        "retry_config": {"max_retries": retries, "retry_timeout": timedelta(minutes=5)},
    }
    if any(os.environ.get(name, "").startswith("http://") for name in _ENDPOINT_VARIABLES):
        options["client_options"]["allow_http"] = True
    try:
        return obstore.store.from_url(url, **options, **config)
    except STORE_ERRORS as error:
        raise InputError(
            f"Cannot open {printable(url)}: {explain(error)}. Check the URL and the credential variables."
        ) from None


def url_signer(url: str, profile: str | None = None) -> Callable[[str], str]:
    """Signed URLs let an S3 origin take the same paced, resumed and verified path as HTTPS."""
    # AWS_REGION is that of the user's own bucket, which need not be Common Crawl's.
    region = {"region": "us-east-1"} if url.rstrip("/") == "s3://commoncrawl" else {}
    store = open_bucket(url, retries=1, **region)

    def sign(key: str) -> str:
        try:
            signed: str = obstore.sign(store, "GET", key, timedelta(hours=1))
        except STORE_ERRORS as error:
            raise InputError(
                f"{printable(url)} needs AWS credentials: {explain(error)}. "
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use the HTTPS origin."
            ) from None
        return signed

    return sign
