import shutil
from pathlib import Path

from pipeline.formats.job import read_job


def test_a_config_may_have_keys_that_are_no_strings(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/format1/run", tmp_path / "run")
    (folder / "config.yaml").write_text("model: {widths: {2: 8, on: 16}}")
    settings = read_job(folder).settings
    assert (settings["model.widths.2"], settings["model.widths.True"]) == (8, 16)
