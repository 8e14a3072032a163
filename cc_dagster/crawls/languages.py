"""The language labels that documents can have, and finding the label for a user's code."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent, ignore
from cc_dagster.core.wording import printable

# What Common Crawl's labeller, CLD2, emits: the labels in Common Crawl's statistics (cc-crawl-statistics),
# and three that only CLD2's own list has (bug, nbl and tlh). All are ISO 639-3 codes but bih and blu.
LABELS = frozenset(
    """
    aar abk afr aka amh ara asm aym aze bak bel ben bih bis blu bod bos bre bug bul cat ceb ces chr cos crs
    cym dan deu div dzo ell eng epo est eus fao fas fij fin fra fry gla gle glg glv got grn guj hat hau haw
    heb hin hrv hun hye ibo iku ile ina ind ipk isl ita jav jpn kal kan kas kat kaz kha khm kin kir kor kur
    lao lat lav lif lin lit ltz lug mal mar mfe mkd mlg mlt mon mri msa mya nau nbl nep nld nno nor nso nya
    oci ori orm pan pol por pus que roh ron run rus sag san sco sin slk slv smo sna snd som sot spa sqi srp
    ssw sun sux swa swe syr tam tat tel tgk tgl tha tir tlh ton tsn tso tuk tur uig ukr urd uzb ven vie vol
    war wol xho yid yor zha zho zul
    """.split()
)
# CLD2's own spellings, and languages that it files under a label that ISO 639 does not lead to.
_ALIASES = {
    "bh": "bih",
    "bho": "bih",
    "cnr": "srp",
    "fil": "tgl",
    "hmn": "blu",
    "iw": "heb",
    "jw": "jav",
    "xx-bugi": "bug",
    "xx-goth": "got",
    "zh-hant": "zho",
}


def resolve_languages(codes: Sequence[str], emit: OnEvent = ignore) -> list[str]:
    """The sorted labels for a user's codes, which may be joined by commas. Says which it mapped.

    Raises:
        InputError: A code is unknown, or the labeller never emits a label for its language.
    """
    given = [codes] if isinstance(codes, str) else codes
    labels = set()
    mapped = []
    for code in sorted({code.strip().lower() for text in given for code in str(text).split(",")}):
        found = labels_for(code)
        if not found:
            raise InputError(_explain(code))
        labels.update(found)
        if found != [code]:
            mapped.append(f"{code} as {' and '.join(found)}")
    if mapped:
        emit(Notice(f"Taking {', '.join(mapped)}, because that is how Common Crawl labels those pages."))
    return sorted(labels)


@cache
def labels_for(code: str) -> list[str]:
    """The labels that pages in this language get. Only a macrolanguage, such as hbs, can have several."""
    code = _ALIASES.get(code, code)
    if code in LABELS:
        return [code]
    language = _look_up(code)
    if not language or code not in (language.pt1, language.pt3):
        return []
    for candidates in ([language], [language.macro()], language.individuals()):
        codes = {_ALIASES.get(other.pt3, other.pt3) for other in candidates if other}
        found = sorted(codes & LABELS)
        if found:
            return found
    return []


def _look_up(text: str) -> Any:
    import iso639  # slow to import, and most codes are labels already

    return iso639.Lang(text) if iso639.is_language(text) else None


def _explain(code: str) -> str:
    language = _look_up(code) or _look_up(code.title())
    if not language:
        return f"'{printable(code)}' is not a language code. Write two or three letters, such as en or isl."
    labels = labels_for(language.pt3)
    if labels:
        return f"'{printable(code)}' is not a language label. For {language.name}, write {','.join(labels)}."
    return (
        f"Common Crawl's labeller does not know {language.name} ({printable(code)}), so no page has that "
        "label. Leave it out, or extract without a language filter and use a detector that knows it."
    )
