"""Searching a destination for the pages that some entries name, and then for their copies."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.progress import Meter
from cc_dagster.corpora.texts.copies import near_copies, print_of
from cc_dagster.crawls.exclusions import hashes_of_place, places_of
from cc_dagster.crawls.place_names import Place
from cc_dagster.crawls.surt import stored_key
from cc_dagster.inventory.erasure import Search, Sighting
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import Holding
from cc_dagster.jobs.takedowns import SCHEMA, Takedowns, address_hash, copy_hash, payload_hash, text_hash
from cc_dagster.store.targets import Target
from cc_dagster.takedowns.archives import Archives
from cc_dagster.takedowns.records import StoredRecords

_EMPTY_PAYLOAD = "3I42H3S6NNFQ2MSVX7XZKYAYSCX5QBYJ"

Record = tuple[str | None, int | None, str | None]  # Common Crawl's file, the offset in it, and the id


class Findings:
    """What a search has found so far. `takedowns` grows by the hashes that tell the copies of each page."""

    def __init__(self, takedowns: Takedowns) -> None:
        self.takedowns = takedowns
        self.matched: set[int] = set()  # hashes of the register
        self.pages: set[str] = set()  # URLs
        self.copies: set[str] = set()
        self.near_copies: set[str] = set()
        self.records: dict[Target, set[Record]] = defaultdict(set)
        self.files: dict[Target, set[str]] = defaultdict(set)
        self.damaged: dict[Target, dict[str, str]] = defaultdict(dict)
        self._learned: set[tuple[int, int | None, bytes | None]] = set()  # rows for the register
        self._stored = StoredRecords()

    def search(self, inventory: Inventory, holdings: Sequence[Holding], meter: Meter) -> None:
        """Go through the holdings until nothing new is learned. Only new texts are compared."""
        prints_compared: list[bytes] = []
        while True:
            before = self.takedowns
            has_new_texts = before.prints != prints_compared
            prints_compared = before.prints
            search = Search(before, partial(near_copies, before.prints) if has_new_texts else None)
            meter.begin("finding copies" if has_new_texts else "searching", len(holdings), "folders")
            for holding in holdings:
                self._search_one(inventory, holding, search)
                meter.advance()
            meter.end()
            self._add_learned()
            if len(self.takedowns.hashes) == len(before.hashes):
                return

    def search_archives(self, archives: Archives, meter: Meter) -> None:
        """This comes first, since an archive can hold a page that was never extracted."""
        meter.begin("searching archives", 1, "steps")
        for target, sighting in archives.search(self.takedowns):
            self._take(target, [sighting])
        meter.end()
        self._add_learned()

    def _search_one(self, inventory: Inventory, holding: Holding, search: Search) -> None:
        target = holding.target
        self._take(target, holding.find(search))
        if target.kind == "pages":
            has_documents = any(one.target.kind == "extract" for one in inventory.made_into(holding))
            known = {"has_sighted": bool(self.files[target]), "has_documents": has_documents}
            self._take(target, self._stored.sightings(holding, search, **known))

    def _take(self, target: Target, sightings: Iterable[Sighting]) -> None:
        for path, rows, damage in sightings:
            if damage:
                self.damaged[target][path] = damage
                continue
            is_near = rows["is_near_copy"].fill_null(False)
            self.near_copies.update(rows["url"].filter(is_near).drop_null().to_pylist())
            exact = rows.filter(pc.invert(is_near))
            going = rows if target.kind == "corpus" else exact
            if going:
                self.files[target].add(path)
                columns = (going[name].to_pylist() for name in ("file_path", "offset", "id"))
                self.records[target].update(zip(*columns, strict=True))
            self._learn_from(exact)

    def _learn_from(self, rows: pa.Table) -> None:
        """A page that only a domain names takes no copies."""
        matches = self.takedowns.hashes.match(places_of(rows))
        self.matched.update(matches.listed.tolist())
        self.pages.update(rows["url"].filter(matches.sites | matches.pages).drop_null().to_pylist())
        for number in np.flatnonzero(matches.pages | ~matches.sites):
            one = rows.slice(number, 1)
            (row,) = one.to_pylist()
            by = self.takedowns.match(_as_hit(one)).by
            self.matched.update(by.tolist())
            hashes = [copy_hash(row[name]) for name in ("id", "refers_to") if row[name]]
            if row["file_path"] and row["offset"] is not None:
                hashes.append(address_hash(row["file_path"], row["offset"]))
            text = (row["text"] or "").strip() if matches.pages[number] else ""
            if matches.pages[number]:
                hashes += hashes_of_place(Place("url", stored_key(row["url"])))  # an id names its URL too
                hashes += [text_hash(text)] if text else []
                if row["content_digest"] and not row["content_digest"].endswith(_EMPTY_PAYLOAD):
                    hashes.append(payload_hash(row["content_digest"]))
            elif row["url"]:
                self.copies.add(row["url"])
            prints = [print_of(text)] if text else []
            for entry in self.takedowns.entries_with(by.tolist()):
                self._learned.update((entry, each, None) for each in hashes)
                self._learned.update((entry, None, each) for each in prints)
            if text:
                self._stored.look_for(text)

    def _add_learned(self) -> None:
        rows = [dict(zip(SCHEMA.names, row, strict=True)) for row in self._learned]
        self.takedowns = self.takedowns.with_rows(pa.Table.from_pylist(rows, SCHEMA))
        self._learned = set()


def _as_hit(rows: pa.Table) -> pa.Table:
    """With the names under which the register knows a record's address."""
    return rows.rename_columns({"file_path": "warc_filename", "offset": "warc_record_offset"})
