from cc_dagster_tests.documents.conftest import idle_workers, lasting_worker  # noqa: F401
