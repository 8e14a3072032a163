"""How a build's work is divided. The plan fixes it, so that every step of a run divides it alike."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cc_dagster.corpora.reading import Input, in_batches

_BLOCKS_FOR_A_WORKER = 2
_MOST_BLOCK_BYTES = 64 << 20  # of stored files
# So much makes a partition that DuckDB holds in memory. Beyond the most partitions, they grow and spill.
_DOCUMENTS_FOR_A_PARTITION = 400_000
_BYTES_FOR_A_PARTITION = 150 << 20
_MOST_PARTITIONS = 128


class Block(NamedTuple):
    """Neighbouring documents files of one folder, which one shard works on."""

    number: int
    places: slice  # among the inputs
    first_document: int
    size: int


class Division(NamedTuple):
    """Equal bands meet in one of the `partitions`, and so do the pages of a host."""

    block_bytes: int
    partitions: int

    def blocks(self, files: Sequence[Input]) -> list[Block]:
        blocks = []
        place = 0
        documents = 0
        for number, batch in enumerate(in_batches(files, self.block_bytes)):
            size = sum(file.size for file in batch)
            blocks.append(Block(number, slice(place, place + len(batch)), documents, size))
            place += len(batch)
            documents += sum(file.rows for file in batch)
        return blocks


def divide(documents: int, size: int, shards: int, workers: int) -> Division:
    for_memory = math.ceil(max(documents / _DOCUMENTS_FOR_A_PARTITION, size / _BYTES_FOR_A_PARTITION))
    return Division(
        block_bytes=min(_MOST_BLOCK_BYTES, size // (shards * workers * _BLOCKS_FOR_A_WORKER)),
        partitions=max(shards, min(for_memory, _MOST_PARTITIONS)),
    )
