"""Erasing taken-down pages from a folder of documents or of a table."""

from collections.abc import Collection

from cc_dagster.core.files import file_sha256
from cc_dagster.inventory.erasure import Erasure
from cc_dagster.sources.examining import describe_new
from cc_dagster.sources.manifest import Output, Source
from cc_dagster.sources.outputs import Outputs
from cc_dagster.sources.withholding import covered_rows, write_without

OTHER_BYTES = "the file's sha256 differs"


def erase_output(outputs: Outputs, output: Output, erasure: Erasure, sighted: Collection[str]) -> str | None:
    """Rewrite a file if it holds a page or its source has lost one, and return any damage in the way.

    A file of single pages moves to the name of its new source, so that nothing needs to be read again.
    """
    store = outputs.store
    source = output.source and erasure.replaced(*output.source)
    if output.path not in sighted and not source:
        return None
    is_there = store.size(output.path) is not None
    if source and not (source.row and is_there):
        if not erasure.replaced(output.path, output.sha256):
            erasure.note(output.path, output.sha256, None)
        _forget(outputs, output)
        return None
    new_source = Source(source.row["path"], source.row["sha256"]) if source and source.row else None
    path = outputs.path(new_source) if new_source else output.path
    with store.local_copy(output.path) as file, erasure.temporary_file() as staged:
        sha256 = file_sha256(file)
        if sha256 != output.sha256 and not erasure.replaced(output.path, sha256):
            return OTHER_BYTES
        covered = covered_rows(file, erasure.takedowns)
        if not (covered.rows.any() or new_source):
            return None
        write_without(file, staged, covered.rows, covered.by.tolist(), new_source and new_source.record())
        new = describe_new(staged, path, None)._replace(at=output.at + 1, is_superseded=output.is_superseded)
        erasure.note(output.path, sha256, outputs.snapshot_rows([new]).to_pylist()[0])
        # The manifest comes first: after a kill, the old file is still found, and is rewritten again.
        outputs.manifest.append([new], durable=True)
        store.publish(staged, path)
    if path != output.path:
        _forget(outputs, output)
    return None


def _forget(outputs: Outputs, output: Output) -> None:
    outputs.store.delete([output.path])
    outputs.manifest.forget([output.path])
