import asyncio

import pytest

import cc_dagster
from cc_dagster_tests.helpers import CRAWL


@pytest.mark.parametrize("error", [BrokenPipeError("mine"), ValueError("mine")])
@pytest.mark.parametrize("name", ["fetch", "extract"])
def test_an_error_of_the_users_hook_comes_out_as_itself(origin, dest, name, error):
    origin.add_crawl(CRAWL)

    def fail(event):
        raise error

    arguments, options = (CRAWL, "wet", dest), {"selection": cc_dagster.Selection(), "on_event": fail}
    with pytest.raises(type(error), match="mine"):
        asyncio.run(getattr(cc_dagster, f"{name}_async")(*arguments, **options))
    with pytest.raises(type(error), match="mine"):
        getattr(cc_dagster, name)(*arguments, **options)
