import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from omegaconf import OmegaConf
from scipy.stats import kendalltau

import pipeline
from pipeline.bundle.folder import read_bundle
from pipeline.graph.metrics import kendall_tau, ranking_of
from pipeline.models.rules import padding
from tests.builders import copy_of, layout_arrays, save, tile_arrays, with_configs
from tests.conftest import fail, quick, succeed
from tests.networks import configured, example_of
from tests.runs import LAYOUT, computed, read, rows


def test_the_submission_has_a_valid_row_per_test_file(run, data):
    found = rows(run.out / "submission.csv")
    assert sorted(found["layout:nlp:random:hidden"]) == list(range(25))
    assert [len(set(found[f"tile:xla:kernel{i}"])) for i in (12, 13)] == [3, 5]
    assert len(found) == 4
    assert (
        "valid row for every test file"
        in succeed("check", run.out / "submission.csv", "--data", data).out
    )
    assert OmegaConf.load(run.out / "config.yaml").train.steps == 10


def test_the_run_says_what_it_could_not_do(run):
    assert "left out of training: layout:xla:random:same" in run.said
    assert "layout:nlp:random has no usable training graphs" in run.said
    assert "Kaggle will not accept this submission alone" in run.said
    assert "Kaggle needs 894 rows, and this submission has 4" in run.said


def test_score_on_the_valid_csv_equals_the_metrics(run, data):
    scored = json.loads(succeed("score", run.out / "valid.csv", "--data", data, "--json").out)
    metrics = read(run.out / "metrics.json")
    assert (scored["score"], scored["collections"]) == (metrics["score"], metrics["collections"])
    assert set(metrics["scorers"]) == {"network", "reranker", "blend"}
    assert metrics["rerankers"]["tile"]["chosen"] == "chosen out of fold"


def test_baselines_and_ceilings_stand_beside_the_scores(run, data):
    metrics, name = read(run.out / "metrics.json"), "layout:xla:default:held.out"
    graph = pipeline.read_graph(data / "npz/layout/xla/default/valid/held.out.npz")
    by_rule = padding(example_of(graph, configured()))[graph.configs.merge_duplicates()[1]]
    baselines = {k: v["collections"]["layout:xla:default"] for k, v in metrics["baselines"].items()}
    assert (baselines["random"], set(baselines)) == (
        0,
        {"random", "counting", "padding", "untrained"},
    )
    assert baselines["padding"] == kendall_tau(ranking_of(by_rule, 0), graph.runtime)
    assert f"{baselines['untrained']:.4f}" in run.said
    assert f"{metrics['graphs'][name]['ceiling']:.3f}" in (run.out / "report.html").read_text()
    curves = pipeline.read_run(run.out)["curves"].dropna()
    assert set(curves.groupby("member")["step"].apply(tuple)) == {(5, 10)}


def test_a_run_ends_with_its_score_beside_the_untrained_models_and_with_its_folder(run):
    metrics, lines = read(run.out / "metrics.json"), run.printed.split("\n")
    scores = [f"{each['score']:.4f}" for each in (metrics, metrics["baselines"]["untrained"])]
    assert [line.split() for line in lines if line.strip()][-1] == ["mean", *scores]
    assert "counting" not in run.said and run.said.rstrip().endswith(f"in {run.out}")


def test_the_quick_experiment_runs_the_defaults_reranker():
    quick, default = configured("experiment=quick").rerank, configured().rerank
    assert replace(quick, trees=default.trees) == default


def test_a_score_that_chose_the_checkpoints_is_marked(run, data, cache, tmp_path):
    said = succeed(
        "run", *quick(data, tmp_path / "0", cache), "train.validation.keep_best=true"
    ).out
    assert "on which the checkpoints were chosen" in said and "checkpoints" not in run.said
    assert "checkpoints chosen on it" in succeed("summarize", tmp_path).out


def test_rank_gives_the_submissions_rows(run, data, tmp_path):
    succeed("rank", run.out / "bundle", *data.glob("npz/**/test"), "-o", tmp_path / "a.csv")
    assert rows(tmp_path / "a.csv") == rows(run.out / "submission.csv")


def test_another_seed_gives_another_submission(run, data, cache, tmp_path):
    succeed("run", *quick(data, tmp_path, cache), "seed=1")
    assert rows(tmp_path / "submission.csv") != rows(run.out / "submission.csv")


@pytest.mark.parametrize(
    ("override", "rerun"),
    [
        ("seed=0", ""),
        ("rerank.rules=false", ""),
        ("rerank.leaves=4", "rerank"),
        ("train.layout.learning_rate=0.02", "train predict rerank"),
        ("featurize.padding=axes", "featurize train predict rerank"),
        ("prune.hops=3", "prune featurize train predict rerank"),
    ],
)
def test_a_changed_key_reruns_only_what_follows(run, data, cache, tmp_path, override, rerun):
    said = succeed("run", *quick(data, tmp_path, cache), override).err
    assert computed(tmp_path) == set(rerun.split())
    (line,) = (line for line in said.splitlines() if "from the cache" in line)
    assert line.startswith("reused from the cache: ingest")
    assert ("train" in line) == ("train" not in rerun)


@pytest.mark.parametrize(
    ("kind", "ignored"),
    [
        (
            "tile:xla",
            "model.attention=false model.operand_messages=true model.prior.gain=2 prune.hops=2 "
            "featurize.operand_slots=false featurize.protobuf=false train.layout.loss=hinge "
            "featurize.groups.frequency=false train.per_collection=finetune memory_mb=100",
        ),
        (
            "layout:xla:default,layout:xla:random",
            "featurize.groups.tiling=false train.tile.loss=hinge memory_mb=100",
        ),
    ],
    ids=["tile", "layout"],
)
def test_settings_that_a_network_ignores_do_not_retrain_it(
    run, data, cache, tmp_path, kind, ignored
):
    overrides = [f"collections=[{kind}]", *ignored.split()]
    succeed("run", *quick(data, tmp_path / "cached", cache), *overrides)
    assert "train" not in computed(tmp_path / "cached")
    succeed("run", *quick(data, tmp_path / "fresh", tmp_path / "cache"), *overrides)
    assert read_bundle(tmp_path / "cached") == read_bundle(tmp_path / "fresh")


def test_a_member_that_was_short_of_memory_is_trained_again_with_more(data, tmp_path):
    command = ["run", *quick(data, tmp_path, tmp_path / "cache"), LAYOUT, "until=train"]
    command += ["rerank=none", "train.steps=2"]

    def trains(*overrides):
        succeed(*command, *overrides)
        return "train" in computed(tmp_path)

    assert "to fit in memory_mb=1." in succeed(*command, "memory_mb=1").err
    assert not trains("memory_mb=1")
    assert trains("memory_mb=1", "train.checkpointing=true")
    assert trains("memory_mb=384")
    assert not trains("memory_mb=300", "train.checkpointing=true")


def test_a_copy_of_the_data_trains_nothing_again(run, data, cache, tmp_path):
    succeed("run", *quick(copy_of(data, tmp_path), tmp_path / "out", cache))
    assert computed(tmp_path / "out") == {"ingest"}


def test_a_changed_file_is_read_again(data, cache, tmp_path):
    root = copy_of(data, tmp_path)
    succeed("run", *quick(root, tmp_path / "out", cache), LAYOUT, "rerank=none")
    save(root / "npz/layout/xla/default/test/hidden.npz", layout_arrays(9, configs=7))
    succeed("run", *quick(root, tmp_path / "out", cache), LAYOUT, "rerank=none")
    assert len(rows(tmp_path / "out/submission.csv")["layout:xla:default:hidden"]) == 7
    assert "train" not in computed(tmp_path / "out")


def test_until_stops_early(data, tmp_path):
    succeed("run", *quick(data, tmp_path, tmp_path / "cache"), "until=prune")
    assert computed(tmp_path) == {"ingest", "prune"} and not (tmp_path / "submission.csv").exists()


def test_rows_follow_the_sample_submission_in_kaggles_layout(run, data, cache, tmp_path):
    root = tmp_path / "a b,[é]"
    (root / "npz_all").mkdir(parents=True)
    (root / "npz_all/npz").symlink_to(data / "npz")
    order = list(rows(run.out / "submission.csv"))[::-1]
    (root / "sample_submission.csv").write_text(
        "ID,TopConfigs\n" + "".join(f"{n},0\n" for n in order)
    )
    succeed("run", *quick(root, tmp_path / "o u,t's (1)", cache))
    assert list(rows(tmp_path / "o u,t's (1)/submission.csv")) == order


def test_bad_files_are_reported_together_and_only_train_files_skipped(data, cache, tmp_path):
    root = copy_of(data, tmp_path)
    folder, command = (
        root / "npz/layout/xla/default",
        ["run", *quick(root, tmp_path / "out", cache)],
    )
    for clutter in ("train/.DS_Store", "train/._graph0.npz"):
        (folder / clutter).write_text("clutter")
    (folder / "train/empty.npz").touch()
    save(folder / "valid/misplaced.npz", tile_arrays())
    (root / "npz/tile/xla/train/page_0.npz").write_text("<html>")
    said = fail(*command)
    assert said.count("\n  - ") == 3 and "ingest.skip_bad=true" in said and "train:" not in said
    assert (
        succeed(*command, "ingest.skip_bad=true", "rerank=none").err.count("warning: skipped") == 3
    )
    (folder / "test/hidden.npz").write_bytes(b"")
    assert "never skipped" in fail(*command, "ingest.skip_bad=true")


def test_odd_graphs_pass_through_every_stage(data, cache, tmp_path):
    root, layout, tile = copy_of(data, tmp_path), layout_arrays(9), tile_arrays(9)
    no_sites = {"node_config_ids": np.zeros(0, int), "node_config_feat": np.zeros((40, 0, 18))}
    for folder, arrays in [("layout/xla/default", layout), ("tile/xla", tile)]:
        odd = {
            "one": with_configs(arrays, [0]),
            "same": with_configs(arrays, [0] * 6),
            "apart": arrays | {"edge_index": np.zeros((0, 2), int)},
            "patchy": arrays
            | {"config_runtime": arrays["config_runtime"] * (arrays["config_runtime"] % 2)},
            "empty": with_configs(arrays, []),
        } | ({"fixed": layout | no_sites} if arrays is layout else {})
        for split in ("train", "valid", "test"):
            for name in odd.keys() - ({"empty"} if split == "test" else set()):
                save(root / "npz" / folder / split / f"{name}.npz", odd[name])
    succeed("run", *quick(root, tmp_path / "out", cache), "submit.report=true")
    succeed("check", tmp_path / "out/submission.csv", "--data", root)
    assert len(rows(tmp_path / "out/submission.csv")) == 4 + 9


def test_with_two_graphs_the_network_is_used_alone(data, cache, tmp_path):
    said = succeed(
        "run", *quick(data, tmp_path, cache), LAYOUT, "ingest.exclude=['graph[01]','held*']"
    ).err
    metrics = read(tmp_path / "metrics.json")
    assert "fewer than three layout training graphs" in said and not metrics["rerankers"]
    assert list(metrics["graphs"]) == ["layout:xla:default:held.out"]


def test_a_collection_without_training_graphs_borrows_others(data, cache, tmp_path):
    succeed(
        "run",
        *quick(data, tmp_path, cache),
        "collections=[layout:nlp:random]",
        "submit.report=true",
    )
    assert list(rows(tmp_path / "submission.csv")) == ["layout:nlp:random:hidden"]
    root = copy_of(data, tmp_path)
    shutil.rmtree(root / "npz/tile/xla/train")
    assert "no tile graph to train on" in fail("run", *quick(root, tmp_path, cache))


def test_fine_tuned_networks_serve_their_own_collection(data, cache, tmp_path):
    succeed("run", *quick(data, tmp_path, cache), "train.per_collection=finetune")
    bundle, path = pipeline.load(tmp_path), data / "npz/layout/xla/default/test/hidden.npz"
    own, joint = bundle.score(path), bundle.score(pipeline.read_graph(path))
    assert not np.allclose(own, joint)
    assert (
        ranking_of(own, 0).tolist()
        == rows(tmp_path / "submission.csv")["layout:xla:default:hidden"]
    )


def test_a_final_fit_includes_valid_and_says_so(run, data, cache, tmp_path):
    said = succeed("run", *quick(data, tmp_path, cache), "train.include_valid=true").out
    assert "which was trained on" in said
    assert rows(tmp_path / "submission.csv") != rows(run.out / "submission.csv")


def test_the_papers_protocol_reads_only_the_listed_configs(run, data, cache, tmp_path):
    listed = [5, 9, 9, 2, 30, 41, 17]
    (tmp_path / "xla_default.json").write_text(json.dumps({"held.out": listed}))
    succeed("run", *quick(data, tmp_path, cache), f"evaluate.eval_indices={tmp_path}")
    path, metrics = (
        data / "npz/layout/xla/default/valid/held.out.npz",
        read(tmp_path / "metrics.json"),
    )
    scores, runtime = pipeline.load(run.out).score(path)[listed], pipeline.read_graph(path).runtime
    paper = metrics["paper_protocol"]
    tau = paper["layout:xla:default"]["tau"]
    assert tau == pytest.approx(kendalltau(scores, runtime[listed]).statistic)
    assert tau != pytest.approx(kendall_tau(ranking_of(scores, 0), runtime[listed]))  # 9 is tied
    one, *two = (
        kendalltau(pipeline.load(run.out).score(path), pipeline.read_graph(path).runtime).statistic
        for path in sorted(data.glob("npz/tile/xla/valid/*"))
    )
    assert paper["tile:xla"]["tau"] == pytest.approx((one + np.mean(two)) / 2)


def test_a_diverging_member_never_reaches_a_submission(data, cache, tmp_path):
    said = fail("run", *quick(data, tmp_path, cache), "train.layout.learning_rate=1e30")
    assert "layout fold" in said and "not finite" in said
    assert not (tmp_path / "submission.csv").exists() and not (tmp_path / "bundle").exists()


@pytest.mark.parametrize("name", ["leaderboard", "winner", "paper_baseline", "paper_gst"])
def test_every_experiment_runs(data, cache, tmp_path, name):
    shrunk = [
        f"experiment={name}",
        "model.width=8",
        "train.steps=2",
        "train.seeds=1",
        "rerank.trees=3",
    ]
    if name == "leaderboard":
        shrunk.append("ensemble.lightgbm.train.steps=3")
    overrides = [each for each in quick(data, tmp_path, cache) if each != "experiment=tiny"]
    succeed("run", *overrides, *shrunk, f"submit.report={name == 'winner'}")
    path = data / "npz/layout/nlp/random/test/hidden.npz"
    ranking = ranking_of(pipeline.load(tmp_path).score(path), 0).tolist()
    assert ranking == rows(tmp_path / "submission.csv")["layout:nlp:random:hidden"]
    assert read(tmp_path / "metrics.json")["chosen_on_valid"] == (name != "leaderboard")


def test_the_real_sample_gives_eight_valid_rows(sample, tmp_path):
    overrides = quick(sample, tmp_path, tmp_path / "cache")
    succeed("run", *overrides, "train.steps=4", f"evaluate.eval_indices={sample}/eval_indices")
    succeed("check", tmp_path / "submission.csv", "--data", sample)
    lengths = sorted(map(len, rows(tmp_path / "submission.csv").values()))
    assert len(lengths) == 8 and lengths[-1] == 1001


def test_the_untrained_model_is_the_same_beside_every_model(data, cache, tmp_path):
    root = copy_of(data, tmp_path)
    for search in ("default", "random"):  # the random file reads the default one's frequencies
        arrays = layout_arrays(8, configs=300, search=search)
        save(root / f"npz/layout/xla/{search}/valid/twins.npz", arrays)
    brief = "collections=[layout:xla:random]", "train.steps=1", "rerank=none", "until=evaluate"
    found = []
    for model in (["model=shared"], ["model=tgraph", "model.width=8", "model.shuffles=1"]):
        succeed("run", *quick(root, tmp_path / "out", cache), *brief, *model)
        baselines = json.loads((tmp_path / "out/metrics.json").read_text())["baselines"]
        found.append({name: each["score"] for name, each in baselines.items()})
    assert found[1] == pytest.approx(found[0])
