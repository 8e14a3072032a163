"""A stand-in for Common Crawl on loopback, for this project's tests, yours, and the demo."""

from cc_dagster.testing.archives import make_warc, make_wet
from cc_dagster.testing.documents import make_snapshot
from cc_dagster.testing.faults import Fault
from cc_dagster.testing.indexes import Page
from cc_dagster.testing.records import make_record
from cc_dagster.testing.stand_in import Request, StandIn

__all__ = ["Fault", "Page", "Request", "StandIn", "make_record", "make_snapshot", "make_warc", "make_wet"]
