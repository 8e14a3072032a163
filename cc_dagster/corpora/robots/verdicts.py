"""Asking the robots.txt records about the documents' URLs, which workers do and later builds remember."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from cc_dagster.corpora.output.lock import CLOSED_HASHES
from cc_dagster.corpora.robots.finding import ORIGIN
from cc_dagster.corpora.robots.rules import RobotsRules
from cc_dagster.corpora.work.cache import Pack, read_pack, write_pack
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.corpora.work.workspace import Workspace
from cc_dagster.queries.gone import url_hash
from cc_dagster.queries.robots import address_of
from cc_dagster.store.base import PRIVATE, Store

_QUESTIONS = pa.schema({"record": pa.int64(), "url": pa.string()})  # `record` is a row of a pack of records
_HANDOUT = "questions"


class Questions(NamedTuple):
    """A stored table of URLs, each with its row in one pack of records. `sha256` also covers the agents."""

    records: Pack
    folder: str
    pack: Pack
    size: int
    sha256: str


def answers_folder(folder: str) -> str:
    """The number goes up whenever the same rules can give another answer."""
    return f"{PRIVATE}/{folder}/robots/answers2"


def handed_out_questions(work: Workspace) -> list[Questions] | None:
    handout = work.handout(work.folder(_HANDOUT))
    if not handout:
        return None
    return [
        Questions(Pack(*records), folder, Pack(*pack), size, sha256)
        for records, folder, pack, size, sha256 in handout["questions"]
    ]


def hand_out_questions(
    table: DocumentTable, packs: Sequence[tuple[Pack, str]], agents: Sequence[str], work: Workspace
) -> list[Questions]:
    """Store the questions to each pack of records that has rules for a document, unless this run has."""
    earlier = handed_out_questions(work)
    if earlier is not None:
        return earlier
    pieces = table.stream(
        f"""SELECT DISTINCT pack, record, url FROM remaining JOIN starts ON origin = {ORIGIN}
            JOIN rulings USING (start) WHERE rulings.size > 0 ORDER BY ALL""",
        pa.schema([("pack", pa.int32()), *_QUESTIONS]),
    )
    rows = (row for piece in pieces for row in piece.to_pylist())
    stored = []
    for number, group in itertools.groupby(rows, lambda row: row["pack"]):
        records, folder = packs[number]
        asked = pa.Table.from_pylist(list(group), _QUESTIONS)
        digest = hashlib.sha256(ascii([records.path, list(agents), asked.to_pydict()]).encode())
        pack = write_pack(table.store, work.folder(_HANDOUT), [], _QUESTIONS, [asked], {})
        # A short URL costs as much as a page of text does elsewhere.
        stored.append(Questions(records, folder, pack, asked.nbytes * 20, digest.hexdigest()))
        table.on_step()
    work.hand_out(work.folder(_HANDOUT), {"questions": stored})
    return stored


def answer(store: Store, batch: Sequence[Questions], agents: Sequence[str]) -> None:
    """Store the hashes of the URLs that are closed to any of the agents. This runs in a worker."""
    for questions in batch:
        closed = pa.Table.from_pylist(list(_closed(store, questions, agents)), CLOSED_HASHES)
        write_pack(store, answers_folder(questions.folder), [questions], CLOSED_HASHES, [closed], {})


def _closed(store: Store, questions: Questions, agents: Sequence[str]) -> Iterator[dict[str, object]]:
    texts = read_pack(store, questions.records)["rules"]
    asked = read_pack(store, questions.pack).group_by("record").aggregate([("url", "list")])
    for record, urls in zip(asked["record"].to_pylist(), asked["url_list"], strict=True):
        rules = RobotsRules(texts[record].as_py(), agents)
        for url in urls.as_py():
            cause = rules.closed_by("/" + str(address_of(url)).split("/", 3)[3])
            if cause:
                yield {"url_hash": url_hash(url), "reason": f"robots.txt: {cause}"}
