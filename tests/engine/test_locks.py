import errno
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from pipeline.engine.run_folder import lock_folder
from tests.conftest import fail, quick, succeed
from tests.engine.test_cache import ensure


@pytest.fixture(autouse=True, params=[errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def _without_flock(request, monkeypatch):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(request.param, "no locks")))


def test_a_run_works_and_has_its_folder_alone(data, cache, tmp_path, monkeypatch):
    command = ["run", *quick(data, tmp_path, cache), "until=ingest"]
    succeed(*command)
    with lock_folder(tmp_path):
        monkeypatch.setattr("pipeline.engine.locks._PATIENCE_SECONDS", 0)
        assert "another run is writing" in fail(*command)


def test_concurrent_jobs_build_an_entry_once(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(ensure, [tmp_path / "entry"] * 3)) == [False, False, True]
