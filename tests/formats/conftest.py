import pytest

from pipeline.formats.submission import read_submission


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_submission(tmp_path / name)

    return read
