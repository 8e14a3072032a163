import gzip
import io
import json

import pytest
from warcio.archiveiterator import ArchiveIterator

from cc_dagster import InputError, extract
from cc_dagster.crawls.languages import labels_for, resolve_languages
from cc_dagster.documents.extractors import names
from cc_dagster.documents.extractors.languages import detect_languages
from cc_dagster.testing import make_wet
from cc_dagster_tests.documents.helpers import ALL, documents, extract_one, notices, record, response, zipped
from cc_dagster_tests.helpers import CRAWL


@pytest.fixture(params=["pycld2", "py3langid"])
def detector(request, monkeypatch):
    pytest.importorskip(request.param, reason="it has no wheel for this machine")
    monkeypatch.setattr(names, "detector", lambda: request.param)
    return request.param


def test_both_detectors_give_common_crawls_labels(origin, dest, detector):
    texts = {
        "Größere Städte wie München und Köln sind für ihre schönen Plätze und Straßen bekannt.": "deu",
        "Höfnin verður lokuð í vetur því að bryggjan er orðin gömul og þarf að gera við hana.": "isl",
        "Havnen blir stengt til vinteren fordi brygga er gammel og ikke lenger trygg å bruke.": "nor",
        "港口委员会星期二晚上开会，决定在冬季风暴到来之前修理北边的码头。": "zho",  # noqa: RUF001
        "מועצת הנמל החליטה לתקן את המזח הצפוני לפני החורף": "heb",
        "123 456 !": None,
    }
    records = [response(number, f"<p>{text}</p>".encode()) for number, text in enumerate(texts)]
    result = extract_one(origin, dest, zipped(*records), "warc")
    assert {row["text"]: row["language"] for row in documents(dest, result)} == texts
    assert f" {detector}/" in result.extractor


def test_detection_agrees_with_common_crawl(real_data, detector):
    body = gzip.decompress((real_data / "records/selected-2026-12.warc.wet.gz").read_bytes())
    agreed = [
        detect_languages(found.content_stream().read().decode())[:1] == [label[:3]]
        for found in ArchiveIterator(io.BytesIO(body))
        if (label := found.rec_headers["WARC-Identified-Content-Language"])
    ]
    assert len(agreed) == 92 and sum(agreed) >= {"pycld2": 88, "py3langid": 88}[detector]


def test_common_crawls_own_label_comes_before_detection(origin, dest):
    def metadata(number, *codes):
        field = json.dumps({"languages": [{"code-iso-639-3": code} for code in codes]})
        body = f"fetchTimeMs: 258\r\nlanguages-cld2: {field}\r\n\r\n".encode()
        return record(body, f"m{number}", "metadata", more=f"WARC-Concurrent-To: <urn:x:{number}>\r\n")

    page = "<p>This text is in English \x85\ufffe, whatever its label may say about it.</p>".encode()
    records = [response(1, page), metadata(1, "fao", "isl"), response(2, page), metadata(1, "deu")]
    records += [response(3, page), metadata(3, "null"), response(4, page)]
    rows = documents(dest, extract_one(origin, dest, zipped(*records), "warc"))
    assert [row["languages"] for row in rows] == [["fao", "isl"], ["eng"], ["eng"], ["eng"]]


def test_every_language_that_is_detected_has_a_label():
    pycld2 = pytest.importorskip("pycld2", reason="it has no wheel for this machine")
    codes = {code for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES}
    assert [code for code in codes if len(labels_for(code.lower())) != 1] == ["zzp"]  # Pig Latin


def test_codes_are_mapped_to_labels():
    events = []
    assert (
        resolve_languages(["cmn,arb, NOB", "bih", "is", "nno"], events.append)
        == "ara bih isl nno nor zho".split()
    )
    assert "arb as ara, cmn as zho, is as isl, nob as nor" in notices(events) and "bih" not in notices(events)
    assert resolve_languages(["nb", "hbs", "mww"]) == ["blu", "bos", "hrv", "nor", "srp"]


@pytest.mark.parametrize(
    ("code", "words"),
    [("arg", "does not know Aragonese"), ("xx", "not a language code"), ("", "not a language code")],
)
def test_a_code_that_could_match_nothing_is_refused(code, words):
    with pytest.raises(InputError, match=words):
        resolve_languages([code])


def test_any_language(origin, dest):
    pages = [{"text": labels or "none", "language": labels} for labels in ("eng,isl", "eng", "")]
    events = []
    result = extract_one(
        origin, dest, make_wet("a", pages), languages=["is"], any_language=True, on_event=events.append
    )
    assert [row["text"] for row in documents(dest, result)] == ["eng,isl"]
    assert result.dropped_by_reason == {"other_language": 1, "no_language": 1}
    assert "No document in" not in notices(events)
    assert extract(CRAWL, "wet", dest, languages=["is"]).documents_kept == 0
    with pytest.raises(InputError, match="Add --languages"):
        extract(CRAWL, "wet", dest, any_language=True)


def test_a_language_that_matches_nothing_is_named_once_and_early(origin, dest):
    origin.add_crawl(CRAWL, files=25, documents=1)
    events = []
    extract(CRAWL, "wet", dest, selection=ALL, languages=["eng", "fao"], on_event=events.append)
    assert notices(events).count("No document in") == 1
    assert "No document in fao was kept from the 20 sources read so far" in notices(events)
