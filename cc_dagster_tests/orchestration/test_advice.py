"""The library's messages, as someone in Dagster reads them."""

import pytest

from cc_dagster.orchestration.advice import for_dagster


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Add --sample N, or drop --seed.", "Add `sample`, or drop `seed`."),
        ("x is a robots.txt, which needs --status any.", "x is a robots.txt, which needs `status: any`."),
        ("Run again with fewer --workers.", "Materialize again with fewer `workers`."),
        ("Add `--discard-sources --sample 4`.", "Add `discard_sources: true`, `sample: 4`."),
        ("Set max_bandwidth (--max-bandwidth) instead.", "Set max_bandwidth instead."),
        ("Failed: a.gz: It is gone.. Try A..B in ../x...", "Failed: a.gz: It is gone. Try A..B in ../x..."),
    ],
)
def test_advice_names_keys_and_clicks(message, shown):
    assert for_dagster(message) == shown


def test_addresses_and_commands_without_a_click_stay_as_they_are():
    message = "See https://a.example/--seed?x=--seed or a--seed. Run `cc-dagster remove DEST --recipe r1`."
    assert for_dagster(message) == message
