"""The step of `--newest`, which keeps one capture of each URL."""

from cc_dagster.core.concurrency import offload
from cc_dagster.corpora.names import OLDER
from cc_dagster.corpora.steps.step import Draft, Instructions, Step
from cc_dagster.corpora.work.table import NEWEST_FIRST


class Newest(Step):
    """It looks at all documents, so that a step which drops the newest capture brings back no older one."""

    rules = "newest2"

    def __init__(self, instructions: Instructions) -> None:
        super().__init__(instructions)
        self.meanings = {OLDER: "Captures of a URL that has a newer one."}
        self.is_on = self.options.newest

    async def apply(self, draft: Draft) -> None:
        draft.begin("finding older captures")
        await offload(
            draft.table.drop,
            OLDER,
            f"""SELECT number, 'its URL has a newer capture', first_value(number) OVER page FROM documents
                WINDOW page AS (PARTITION BY page_key ORDER BY {NEWEST_FIRST})
                QUALIFY id != first_value(id) OVER page""",
        )
