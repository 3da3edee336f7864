import pytest

from tests.conftest import fail, succeed


def test_users_can_keep_experiments_in_their_own_folder(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("# @package _global_\nmodel: {width: 77}\n")
    assert (
        "width: 77"
        in succeed("run", "seed=1", "--config-dir", tmp_path, "experiment=mine", "--cfg", "job").out
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [("model: {width: 7}", "@package _global_"), ("a:\n\tb: 1", "not valid YAML")],
)
def test_a_faulty_experiment_file(tmp_path, text, message):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(text)
    assert message in fail("run", "--config-dir", tmp_path, "experiment=mine")
