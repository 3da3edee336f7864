import os

from tests.conftest import CASES, quick, succeed

FULL = CASES / "short_row/full.csv"


def test_a_symlink_is_written_through(run, data, cache, tmp_path):
    (tmp_path / "submission.csv").symlink_to("elsewhere/a.csv")
    succeed("blend", FULL, "-o", tmp_path / "submission.csv")
    assert (tmp_path / "elsewhere/a.csv").read_text() == FULL.read_text()
    succeed("run", *quick(data, tmp_path, cache))
    assert (tmp_path / "elsewhere/a.csv").read_text() == (run.out / "submission.csv").read_text()


def test_a_pipe_is_written_to(run, data, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    succeed("rank", run.out, data / "npz/tile/xla/test", "-o", pipe)
    assert pipe.is_fifo() and os.read(reader, 9999).startswith(b"ID,TopConfigs\ntile:xla:kernel12")
    os.close(reader)


def test_standard_output_is_added_to(tmp_path):
    (path := tmp_path / "log").write_text("before\n")
    with path.open("a") as file:
        succeed("blend", FULL, "-o", f"/dev/fd/{file.fileno()}")
    assert path.read_text() == "before\n" + FULL.read_text()
