import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture
def web(origin, tmp_path):
    """The folder of `freeze_the_web` and its facts. The origin serves what it served then."""
    shutil.unpack_archive(Path(__file__).with_name("d259202.tar.gz"), tmp_path / "release", filter="data")
    folder = tmp_path / "release" / "web"
    for path in (folder / "origin").rglob("*"):
        if path.is_file():
            origin.put(path.relative_to(folder / "origin").as_posix(), path.read_bytes())
    origin.crawls.append("CC-MAIN-2024-22")
    return SimpleNamespace(folder=folder, **json.loads((folder / "facts.json").read_text()))
