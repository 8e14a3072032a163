"""What one shard of a build does in each round."""

from cc_dagster.core.concurrency import offload
from cc_dagster.corpora import rounds
from cc_dagster.corpora.choice import Choice
from cc_dagster.corpora.opt_outs import handed_out_questions
from cc_dagster.corpora.packs import DamagedPack
from cc_dagster.corpora.stages import Stages
from cc_dagster.jobs.job import Round


async def work_on_round(stages: Stages, later_round: Round | None) -> None:
    """Raises DamagedPack if the result of an earlier round is lacking."""
    match later_round:
        case None:
            await stages.first_round()
        case rounds.ROBOTS:
            await _apply_robots(stages)
        case rounds.LINES:
            with stages.open_table() as table:
                await stages.count_lines(table)
        case rounds.STRIPPING:
            await stages.cuts()
            if stages.needs_bands:
                await stages.send_bands()
        case rounds.BANDS if stages.needs_bands:
            with stages.open_table() as table:
                await stages.match_bands(table)
        case rounds.FILTERS:
            await stages.verdicts()
        case rounds.WRITING:
            await _write(stages)


async def _apply_robots(stages: Stages) -> None:
    questions = await offload(handed_out_questions, stages.work)
    if questions is None:
        raise DamagedPack("The list of URLs to check against robots.txt")
    await stages.robots_answers(questions)


async def _write(stages: Stages) -> None:
    choice = await offload(Choice.handed_out, stages.work)
    if not choice:
        raise DamagedPack("The choice of rows")
    if not await offload(stages.versions.whole_version_of, choice.picks):
        await stages.data_files(choice.files, choice.has_edits, stages.versions.staged(choice.picks))
