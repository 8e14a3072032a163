"""AWS profiles and SSO, which boto3 reads and obstore does not."""

import os
from datetime import timedelta
from typing import Any

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable

_SHARED_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_ASK_AGAIN_AFTER = timedelta(minutes=10)  # botocore renews credentials 15 minutes before they expire


def profile_options(profile: str | None) -> dict[str, Any]:
    """obstore's keywords for a profile; none if the variables that obstore reads should decide.

    As for the AWS command line, a named profile beats keys in variables, which beat AWS_PROFILE and
    the default profile.
    """
    name = profile or os.environ.get("AWS_PROFILE")
    files = (os.path.expanduser(os.environ.get(variable, path)) for variable, path in _SHARED_FILES.items())
    if not profile and (os.environ.get("AWS_ACCESS_KEY_ID") or not (name or any(map(os.path.exists, files)))):
        return {}
    try:
        import botocore.exceptions
        import botocore.session
        from obstore.auth.boto3 import Boto3CredentialProvider
    except ImportError:
        if not name:
            return {}
        raise InputError("AWS profiles need boto3. Install it with `pip install boto3`.") from None
    try:
        session = botocore.session.Session(profile=profile)
        config = session.get_scoped_config()
        if not name and not session.get_credentials():
            return {}
        provider = Boto3CredentialProvider(session, ttl=_ASK_AGAIN_AFTER)
        provider()  # an expired login shows here, and not as a failed request
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError, ValueError) as error:
        cause = "it has no credentials" if isinstance(error, ValueError) else printable(error)
        raise InputError(
            f"Cannot use the AWS profile '{printable(name or 'default')}': {cause}. Check it with "
            "`aws configure list-profiles`, and log in with `aws sso login` if it uses SSO."
        ) from None
    options: dict[str, Any] = {"credential_provider": provider}
    if config.get("region") and (profile or not os.environ.get("AWS_REGION")):
        options["region"] = config["region"]
    endpoint = _s3_endpoint(config, session.full_config, name or "default")
    if endpoint and (profile or not any(map(os.environ.get, _ENDPOINT_VARIABLES))):
        options["endpoint"] = endpoint
    return options


def _s3_endpoint(config: dict[str, Any], whole_file: dict[str, Any], name: str) -> str | None:
    """That in the profile's `services` section beats its own, as it does for the AWS command line."""
    section = config.get("services")
    services = whole_file.get("services", {}).get(section) if section else {}
    if services is None:  # without its endpoint, the keys and the data would go to AWS itself
        raise InputError(
            f"The AWS profile '{printable(name)}' names the section [services {printable(section)}], which "
            "the config file lacks. Add it, or correct the name."
        )
    s3 = services.get("s3")
    endpoint: str | None = s3.get("endpoint_url") if isinstance(s3, dict) else None
    return endpoint or config.get("endpoint_url")
