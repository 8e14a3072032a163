from cc_dagster_tests.documents.conftest import one_worker  # noqa: F401
from cc_dagster_tests.releases.conftest import web  # noqa: F401
