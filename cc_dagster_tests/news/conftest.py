from collections import defaultdict

import pytest

import cc_dagster as cc
from cc_dagster.testing import make_warc

SITES = ["spiegel.example", "www.zeit.example", "other.example"]
STORY = "The harbour of the town was opened again this morning, after a long winter of repairs. " * 5


class Newsroom:
    """Publishes files of news with an article from each site. The months are counted back from this one."""

    def __init__(self, origin):
        self.origin = origin
        self.lists = defaultdict(list)

    def month(self, back):
        return cc.list_crawls(f"CC-NEWS-last:{back + 1}")[0]

    def day(self, back, day):
        return f"{self.month(back)[8:]}-{day:02}"

    def publish(self, back, *days, hour=0):
        month, keys = self.month(back), []
        for day in days:
            stamp = f"{self.day(back, day).replace('-', '')}{hour:02}0000"
            key = f"crawl-data/CC-NEWS/{stamp[:4]}/{stamp[4:6]}/CC-NEWS-{stamp}-00001.warc.gz"
            pages = [{"url": f"https://{site}/{stamp}", "text": f"{STORY} {stamp}"} for site in SITES]
            self.origin.put(key, make_warc(key, pages))
            keys.append(key)
        self.lists[month] = sorted(self.lists[month] + keys)
        self.origin.put_list(month, "warc", self.lists[month])
        return keys

    def downloaded(self):
        """The files that were asked for since the last call."""
        keys = sorted(request.key for request in self.origin.data_requests)
        self.origin.requests.clear()
        return keys


@pytest.fixture
def news(origin):
    return Newsroom(origin)
