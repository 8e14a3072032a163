"""Dividing a corpus into a training and a validation split, by whole sites."""

import functools
import hashlib

import pyarrow as pa
from publicsuffixlist import PublicSuffixList

from cc_dagster.corpora.table import DocumentTable

TRAIN = "train"
VALIDATION = "validation"

_HOSTS = pa.schema({"host": pa.string()})


def find_validation_hosts(table: DocumentTable, share: float | None) -> None:
    """Fills the table `validation_hosts`."""
    table.execute("CREATE TABLE validation_hosts (host VARCHAR)")
    if share is None:
        return
    for rows in table.stream("SELECT DISTINCT host FROM documents WHERE host IS NOT NULL", _HOSTS):
        chosen = [host for host in rows["host"].to_pylist() if _rank(_site_of(host)) < share]
        table.execute("INSERT INTO validation_hosts FROM given", given=pa.table([chosen], _HOSTS))
        table.on_step()


def _site_of(host: str) -> str:
    """Its registered domain. An address, or a name that is itself a public suffix, is its own site."""
    is_address = host.startswith("[") or host.rpartition(".")[2].isdigit()
    return host if is_address else _suffixes().privatesuffix(host) or host


def _rank(site: str) -> float:
    """From 0 to 1. Never change this, or sites would change sides between two versions of a corpus."""
    return int.from_bytes(hashlib.sha256(site.encode()).digest()[:6], "big") / (1 << 48)


@functools.cache
def _suffixes() -> PublicSuffixList:
    """An ending that the list lacks counts as a public suffix, by the list's own default rule."""
    return PublicSuffixList(accept_unknown=True)
