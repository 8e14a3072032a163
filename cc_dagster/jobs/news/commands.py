"""Telling an edited list of publishers from the list of another command.

A new list takes over the note of the most similar one, as an edit. If the same edit comes twice, commands
are taking turns. The note is then split: each list gets its own, named NOTE-DIGEST, which starts on the day
of that edit, so that each takes the files that it had left to the others.
"""

from collections.abc import Mapping

from cc_dagster.jobs.news.note import Note


def note_of_list(notes: Mapping[str, Note], variant: str, digest: str, publishers: frozenset[str]) -> str:
    """The name of the note for this list, which may be a new one."""
    notes = {name: note for name, note in notes.items() if name.startswith(f"{variant}-")}
    in_use = {name: note for name, note in notes.items() if not _starts_of_parts(notes, name)}
    for name, note in in_use.items():
        if note.domains == digest:
            return name
    for name, note in notes.items():
        edit = digest if name not in in_use else f"{note.domains} {digest}"
        if any(edit in earlier for earlier in note.edits):
            return f"{name}-{digest[:8]}"
    differences = {
        name: len(publishers.symmetric_difference(note.publishers))
        for name, note in in_use.items()
        if publishers.intersection(note.publishers)
    }
    return min(differences, key=differences.__getitem__, default=f"{variant}-{digest[:8]}")


def first_day(
    notes: Mapping[str, Note], name: str, digest: str | None, publishers: frozenset[str]
) -> str | None:
    """The start for a new note: where its list was first left out, or the most similar command left off."""
    whole = name.rpartition("-")[0]
    if digest and whole in notes and notes[whole].edits:
        starts = _starts_of_parts(notes, whole)
        return min(starts) if starts else notes[whole].edits[f"{notes[whole].domains} {digest}"]
    ranked = [
        (note.domains == digest, len(publishers.intersection(note.publishers)), note.left_off_at())
        for note in notes.values()
        if note.start
    ]
    return max(ranked)[-1] if ranked else None


def _starts_of_parts(notes: Mapping[str, Note], whole: str) -> list[str]:
    return [note.start for name, note in notes.items() if name.startswith(f"{whole}-") and note.start]
