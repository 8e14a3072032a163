"""Judging a file that already has a key's name at the destination."""

from dataclasses import dataclass
from pathlib import Path

from cc_dagster.transfer.checks import Hashes, ObjectVersion, check_download, check_format
from cc_dagster.transfer.download import Checked
from cc_dagster.transfer.failures import Damaged
from cc_dagster.transfer.partial import Partial

TAIL_BYTES = 64


@dataclass(frozen=True)
class Replace:
    """Download the key over it. `sha256` is the file's, if it has the object's size and tail."""

    sha256: str | None = None


@dataclass(frozen=True)
class RefuseUnlessEqual:
    """It may be another key's file, so only a download with this `sha256` may take its place."""

    sha256: str | None


@dataclass(frozen=True)
class Adopt:
    """It passed its checks. `otherwise` applies if it differs from its ETag and that is not excused."""

    checked: Checked
    otherwise: Replace | RefuseUnlessEqual


@dataclass(frozen=True)
class Continue:
    """It looks like the object's start, and is staged. `otherwise` applies if the whole fails its checks."""

    otherwise: Replace | RefuseUnlessEqual


Verdict = Adopt | Continue | Replace | RefuseUnlessEqual


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What is known of a key, apart from the file itself."""

    key: str
    version: ObjectVersion
    tail: bytes | None  # what the origin has where the file ends; it unmasks another file of equal size
    recorded_sha256: str | None
    pinned_sha256: str | None
    name_is_unique: bool  # false in flat and numbered layouts, where other keys can have the name


def judge(file: Path, size: int, evidence: Evidence, partial: Partial) -> Verdict:
    """Blocks. Copies the file into `partial` if the verdict is Continue."""
    version = evidence.version
    fits = evidence.tail is None or _tail_of(file, size) == evidence.tail
    if not fits or not version.size or size > version.size:
        return _unless_adopted(file, evidence, None)
    if size < version.size:
        partial.copy_from(file, version)
        return Continue(_unless_adopted(file, evidence, None))
    hashes = Hashes.of_file(file, version)
    try:
        checked = Checked(version, hashes.sha256, check_download(evidence.key, file, version, hashes))
    except Damaged:
        return _unless_adopted(file, evidence, hashes.sha256)
    is_as_recorded = checked.verified == "etag" or evidence.recorded_sha256 in (None, checked.sha256)
    otherwise = _unless_adopted(None, evidence, checked.sha256)
    if is_as_recorded and evidence.pinned_sha256 in (None, checked.sha256):
        return Adopt(checked, otherwise)
    return otherwise


def _unless_adopted(
    unchecked: Path | None, evidence: Evidence, sha256: str | None
) -> Replace | RefuseUnlessEqual:
    """Only a sound file that we never recorded, under a name that keys can share, may be a stranger's."""
    has_our_footer = evidence.key.endswith(".parquet") and evidence.tail and sha256
    if evidence.name_is_unique or evidence.recorded_sha256 or has_our_footer:
        return Replace(sha256)
    try:
        if unchecked:
            check_format(evidence.key, unchecked)
    except Damaged:
        return Replace(sha256)
    return RefuseUnlessEqual(sha256)


def _tail_of(file: Path, size: int) -> bytes:
    with file.open("rb") as stream:
        stream.seek(max(0, size - TAIL_BYTES))
        return stream.read()
