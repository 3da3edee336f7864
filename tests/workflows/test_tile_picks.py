"""Kernels that repeat a config, as most of the dataset's do."""

import numpy as np
import pytest

import pipeline
from tests.builders import save, tile_arrays, with_configs
from tests.conftest import quick, succeed
from tests.runs import read, rows

STORED = "tests/stored/format4/run"
COPIES = 9


def write_kernels(root, repeated):
    """The last rows of each kernel are copies of the config that `repeated` picks by runtime."""
    for seed in range(12):
        arrays = tile_arrays(seed, configs=40)
        arrays = with_configs(arrays, np.unique(arrays["config_feat"], True, axis=0)[1])
        runtime = arrays["config_runtime"]
        row = repeated(runtime)
        arrays["config_runtime_normalizers"] = np.full(len(runtime), runtime[row])
        arrays = with_configs(arrays, [*range(len(runtime)), *[row] * (COPIES - 1)])
        split = "train" if seed < 9 else "valid"
        save(root / f"npz/tile/xla/{split}/model{seed}_a.npz", arrays)
        if split == "valid":
            unlabelled = arrays | {"config_runtime": 0 * arrays["config_runtime"]}
            save(root / f"npz/tile/xla/test/model{seed}_b.npz", unlabelled)
    return root


def picked_configs(csv, root):
    """Return each kernel's picks, and its repeated config, as tuples of bounds."""
    for name, picks in rows(csv).items():
        (path,) = root.glob(f"npz/tile/xla/*/{name.rpartition(':')[2]}.npz")
        bounds = list(map(tuple, np.load(path)["config_feat"]))
        yield [bounds[row] for row in picks], bounds[-1]


def test_every_command_picks_five_different_configs(cache, tmp_path, request):
    root = write_kernels(tmp_path / "data", np.argmin)
    for seed in (0, 1):
        succeed("run", *quick(root, tmp_path / str(seed), cache), f"seed={seed}")
    runs, test = [tmp_path / "0", tmp_path / "1"], root / "npz/tile/xla/test"
    commands = {
        "new": ["rank", runs[0], test],
        "old": ["rank", request.config.rootpath / STORED, test],
        "prior": ["rank", "prior", test],
        "files": ["blend", *(run / "submission.csv" for run in runs)],
        "scores": ["blend", *runs, "--by", "score"],
    }
    for name, command in commands.items():
        succeed(*command, "-o", tmp_path / f"{name}.csv")
    for csv in [runs[0] / "submission.csv", runs[0] / "valid.csv", *tmp_path.glob("*.csv")]:
        assert [len(set(picks)) for picks, _ in picked_configs(csv, root)] == [5] * 3, csv
    scored = succeed("score", runs[0] / "valid.csv", "--data", root, "--json").out
    assert f"{read(runs[0] / 'metrics.json')['score']}" in scored


@pytest.mark.parametrize("repeats", [True, False])
def test_the_repeated_config_is_picked_and_disclosed(cache, tmp_path, repeats):
    root = write_kernels(tmp_path / "data", np.argmax)  # so no model would pick it
    overrides = ["rerank=none", "submit.report=true", f"featurize.groups.repeats={repeats}"]
    pipeline.run([*quick(root, tmp_path, cache), *overrides])
    for picks, repeated in picked_configs(tmp_path / "submission.csv", root):
        assert (picks[4] == repeated) == repeats
    page = (tmp_path / "report.html").read_text()
    assert "12 of the 12 labelled kernels" in page and "In 12 of those it is" in page
