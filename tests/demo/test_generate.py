from tests.conftest import fail


def test_the_demo_never_mixes_with_other_files(tmp_path):
    (tmp_path / "mine.txt").touch()
    assert "choose an empty folder" in fail("demo", "--to", tmp_path)
