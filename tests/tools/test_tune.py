import json
import shutil

import numpy as np
import pytest
import yaml

import pipeline
from pipeline.cli import tuning
from pipeline.cli.hydra_commands import compose
from pipeline.tools.tune import Tried, propose_setting
from tests.builders import copy_of, save
from tests.conftest import fail, quick, succeed

SMALL = ["train.steps=2", "cv.folds=2", "prune.hops=1", "model.rounds=1", "model.width=8"]
LAYOUT = "collections=[layout:xla:default]"


def settings(out):
    return [json.loads(path.read_text())["overrides"] for path in sorted(out.glob("*/job.json"))]


def test_the_search_finds_a_peak_and_never_repeats():
    space = {"a": list(range(9)), "b": list(range(9)), "c": ["x", "y", "z"]}

    def score(setting):
        return -abs(setting["a"] - 6) - abs(setting["b"] - 2) - 3 * (setting["c"] != "y")

    tried = []
    for _ in range(40):
        setting = propose_setting(space, tried, 0)
        tried.append(Tried(setting, None if setting["a"] == 0 else score(setting)))
    assert len({str(each.setting) for each in tried}) == 40
    assert sum(score(each.setting) for each in tried[6:26]) / 20 > -5.5  # at random: -7.3
    assert propose_setting({"a": [1, 2]}, [Tried({"a": 1}, 0), Tried({"a": 2}, None)], 0) is None


def test_a_search_that_is_killed_goes_on_as_an_unbroken_one(data, cache, tmp_path, monkeypatch):
    def command(out):
        return ["tune", *quick(data, tmp_path / out, cache), *SMALL, LAYOUT, "tune.trials=3"]

    def killed_in_the_second(_, values, out, overrides):
        if out.name == "1":
            monkeypatch.setattr("pipeline.workflows.cv.summarise", interrupt)
        return execute("cv", values, out, overrides)

    def interrupt(*_):
        raise KeyboardInterrupt

    execute = tuning.execute
    monkeypatch.setattr(tuning, "execute", killed_in_the_second)
    assert "interrupted" in fail(*command("broken"))
    assert (tmp_path / "broken/experiment/tuned.yaml").exists()
    monkeypatch.undo()
    assert "resuming after 1 trials" in succeed(*command("broken")).err
    assert "computed" not in succeed(*command("whole")).err  # it shares the cache
    assert settings(tmp_path / "broken") == settings(tmp_path / "whole")
    assert "model.width" not in settings(tmp_path / "whole")[0]  # an override holds it fixed
    assert "another train.steps" in fail(*command("whole"), "train.steps=3")
    assert not [key for key in settings(tmp_path / "whole")[0] if "tile" in key or "epochs" in key]

    before = settings(tmp_path / "whole")
    shutil.rmtree(tmp_path / "whole/0")
    assert "another seed" in fail(*command("whole"), "seed=1")
    said = succeed(*command("whole"))
    assert settings(tmp_path / "whole") == before and "| jobs |" in said.out
    assert "trial 0 is the best" in said.err or "no trial beats the current" in said.err
    sweep = ["cv", "-m", *quick(data, tmp_path / "whole", cache), "seed=0,1"]
    assert "holds the trials of `tune`" in fail(*sweep) and settings(tmp_path / "whole") == before
    root = copy_of(data, tmp_path)
    arrays = dict(np.load(path := root / "npz/layout/xla/default/train/graph0.npz"))
    save(path, arrays | {"config_runtime": arrays["config_runtime"][::-1]})
    assert "another set of runtimes" in fail(*command("whole"), f"data.root={root}")


def test_what_init_fixes_is_not_searched_and_failed_proposals_are_an_error(
    run, data, cache, tmp_path
):
    command = ["tune", *quick(data, tmp_path, cache), *SMALL[:2], f"init={run.out}", LAYOUT]
    space = [
        "~tune.space",
        "+tune.space.model.rounds=[1]",
        "+tune.space.train.layout.learning_rate=[1e30]",
    ]
    said = fail(*command, *space)
    assert "model.rounds is not searched" in said and "No proposal gave a score" in said


def test_a_failed_trial_is_survived_and_valid_is_never_read(data, cache, tmp_path):
    root = copy_of(data, tmp_path)
    valid = list(root.glob("npz/**/valid/*.npz"))
    assert len(valid) == 4
    for path in valid:
        path.write_text("unreadable")
    space = ["~tune.space", "+tune.space.train.tile.learning_rate=[1e30,0.01]", "cv.folds=6"]
    overrides = [*quick(root, tmp_path / "out", cache), *SMALL, *space, "collections=[tile:xla]"]
    said = succeed("tune", *overrides, "train.include_valid=true")
    assert "not finite" in said.err and "nothing left to try" in said.err
    assert "Jobs without a score" in succeed("summarize", tmp_path / "out").out
    scores = pipeline.read_sweep(tmp_path / "out").set_index("train.tile.learning_rate")["mean"]
    tuned = compose("run", ["--config-dir", str(tmp_path / "out"), "experiment=tuned"])
    assert tuned.train.tile.learning_rate == float(scores.idxmax()) and len(scores) == 2
    assert tuned.train.include_valid and tuned.rerank.enabled and tuned.rerank.trees == 10


def test_the_experiment_of_a_published_model_composes(data, cache, tmp_path):
    overrides = [*quick(data, tmp_path, cache), "model=tgraph", "train.steps=1", "tune.trials=1"]
    further = "+ensemble.trees.model.name=lightgbm", "+ensemble.trees.train.steps=7"
    succeed("tune", *overrides, *further, "model.width=8", "collections=[tile:xla]")
    tuned = compose("run", ["--config-dir", str(tmp_path), "experiment=tuned"])
    tried = yaml.safe_load((tmp_path / "0/config.yaml").read_text())
    assert tuned.model == tried["model"] and tuned.featurize.padding == "axes"
    assert tuned.ensemble["trees"].train.steps == 7


def test_searches_that_cannot_work(data, cache, tmp_path):
    root = copy_of(data, tmp_path)
    command = ["tune", *quick(root, tmp_path / "out", cache), LAYOUT, *SMALL[:2]]
    assert "model.width=0" in fail(*command, "tune.space.model.width=[0]")
    assert "a key of `run`" in fail(*command, "+tune.space.train.stepz=[1]")
    (bad := root / "npz/layout/xla/default/train/graph0.npz").write_text("")
    assert fail(*command).count("  - trial") == 3
    shutil.copy(data / bad.relative_to(root), bad)
    assert "trial 0 is the best" in succeed(*command, "tune.trials=1").err


def test_hydras_sweeper_gets_the_score_and_survives_a_failure(data, cache, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    overrides = [*quick(data, tmp_path, cache), LAYOUT, "rerank=none", "sweeper=optuna"]
    trials = ["hydra.sweeper.n_trials=5", "hydra.sweeper.sampler.seed=1"]
    assert "failed" in succeed("run", "-m", *overrides, *trials, "model.width=choice(0,8,12)").err
    best = yaml.safe_load((tmp_path / "optimization_results.yaml").read_text())["best_value"]
    assert best == pytest.approx(pipeline.read_sweep(tmp_path)["mean"].max())
    assert "no score" in fail("run", "-m", *overrides, *trials, "seed=0,1", "until=ingest")


def test_a_resumed_study_of_hydras_sweeper_keeps_its_jobs(data, cache, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    study = [f"hydra.sweeper.storage=sqlite:///{tmp_path}/a.db", "hydra.sweeper.study_name=s"]
    study += [
        "sweeper=optuna",
        "hydra.sweeper.n_trials=2",
        "train.tile.learning_rate=interval(0.001,0.01)",
    ]
    cheap = ["collections=[tile:xla]", "rerank=none", "train.steps=2", "until=evaluate"]
    for _ in range(2):
        succeed("run", "-m", *quick(data, tmp_path, cache), *cheap, *study)
    assert len(pipeline.read_sweep(tmp_path)) == 4


def test_the_experiment_and_the_suggested_command_keep_to_the_data(data, cache, tmp_path):
    ((root := copy_of(data, tmp_path)) / "npz/SIMULATED.txt").touch()
    arguments = *quick(root, tmp_path / "out", cache), *SMALL, LAYOUT, "tune.trials=1"
    assert f"make submission DATA={root}/npz " in succeed("tune", *arguments).err
    assert "(SIMULATED data)" in (tmp_path / "out/experiment/tuned.yaml").read_text()
