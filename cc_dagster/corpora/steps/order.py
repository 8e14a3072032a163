"""The steps of a corpus, in the order in which they run. A row is counted under the first that drops it."""

from cc_dagster.corpora.options import Steps
from cc_dagster.corpora.steps.boilerplate import Boilerplate
from cc_dagster.corpora.steps.copies import Copies, StrippedCopies
from cc_dagster.corpora.steps.duplicates import Duplicates
from cc_dagster.corpora.steps.exclusions import Exclude
from cc_dagster.corpora.steps.filters import Filters
from cc_dagster.corpora.steps.gone import Gone
from cc_dagster.corpora.steps.newest import Newest
from cc_dagster.corpora.steps.opt_outs import OptOuts
from cc_dagster.corpora.steps.step import Instructions, Step
from cc_dagster.corpora.steps.validation import Validation
from cc_dagster.corpora.steps.where import Where
from cc_dagster.jobs.job import Round

STEPS: list[type[Step]] = [
    Exclude,
    Copies,
    OptOuts,
    Newest,
    Gone,
    Boilerplate,
    StrippedCopies,
    Where,
    Filters,
    Duplicates,
    Validation,
]
WRITING = Round("writing")


def all_steps(instructions: Instructions) -> list[Step]:
    """Every step, whether it is on or not."""
    steps: list[Step] = []
    for kind in STEPS:
        step = kind(instructions)
        step.earlier_edits = [each.edit for each in steps if each.is_on and each.edit]
        steps.append(step)
    return steps


def steps_of(instructions: Instructions) -> list[Step]:
    """The steps that are on."""
    return [step for step in all_steps(instructions) if step.is_on]


def later_rounds(options: Steps) -> list[Round]:
    """The rounds of shards that follow the first, which hashes the documents."""
    return [*(step.round for step in steps_of(Instructions(options)) if step.round), WRITING]
