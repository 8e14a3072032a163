from cc_dagster_tests.documents.conftest import one_worker  # noqa: F401
