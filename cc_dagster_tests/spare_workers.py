"""Starting a worker process takes longer than most tests, so each run leaves its idle ones to the next."""

import contextlib
import os
import sys

import cloudpickle
import pytest

from cc_dagster.core import workers


def _move_in(worker, temporary):
    """Gives a worker what a new one would inherit. False if it has died."""

    def adopt(environment, folder, path):
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        sys.path[:] = path
        sys.path_importer_cache.clear()
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(temporary):
                del sys.modules[name]  # an earlier test wrote it

    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    answer = workers._ask(worker, cloudpickle.dumps((adopt, (environment, os.getcwd(), sys.path))))
    return answer is not None and workers._result_of(answer) is None


@pytest.fixture(scope="session")
def _spares():
    with workers.Workers(1) as keeper:
        yield keeper._idle


@pytest.fixture(autouse=True)
def spare_workers(request, _spares, tmp_path_factory, monkeypatch):
    if request.node.get_closest_marker("new_workers"):
        return
    leave = workers.Workers.__exit__

    def take(self):
        with contextlib.suppress(IndexError):
            while len(self._idle) < self.count:
                worker = _spares.pop()
                if _move_in(worker, str(tmp_path_factory.getbasetemp())):
                    self._idle.insert(0, worker)
                else:
                    workers._stop(worker)
        return self

    def give_back(self, *error):
        _spares.extend(self._idle)
        self._idle.clear()
        leave(self, *error)

    monkeypatch.setattr(workers.Workers, "__enter__", take)
    monkeypatch.setattr(workers.Workers, "__exit__", give_back)
