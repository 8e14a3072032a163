"""The certificates that the user's variables ask us to trust, for the origin and for buckets alike."""

import os
import ssl

from cc_dagster.core.errors import InputError

_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def certificate_files() -> list[str]:
    """The PEM files that the variables name. Raises InputError if one is not such a file."""
    variables = {os.environ[name]: name for name in _VARIABLES if os.environ.get(name)}
    for path, name in variables.items():
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        except OSError as error:
            raise InputError(f"{name} must name a file of PEM certificates: {path}: {error}") from None
    return list(variables)
