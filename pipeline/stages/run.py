"""`tpurank run`: every stage, from the data to the submission."""

from collections.abc import Sequence
from typing import Any

from pipeline.files import write_json
from pipeline.formats.dataset import SPLITS, open_dataset
from pipeline.progress import log
from pipeline.rerank.options import MIN_GRAPHS_TO_CHOOSE_WEIGHT
from pipeline.stages import evaluate, submit
from pipeline.stages.config import RunConfig
from pipeline.stages.featurize import Item
from pipeline.stages.learn import Trial, learn, plan_trial
from pipeline.stages.prepare import Preparer, warn_if_simulated
from pipeline.stages.report import write_report, write_tables
from pipeline.stages.rerank import read_fitted
from pipeline.stages.runner import Runner


def run(runner: Runner, config: RunConfig) -> None:
    dataset = open_dataset(config.data.root)
    warn_if_simulated(dataset)
    # What the last stages read is read first, so that a mistake in it costs no training.
    order = dataset.sample_ids()
    indices = config.evaluate.eval_indices and evaluate.read_eval_indices(
        config.evaluate.eval_indices
    )

    preparer = Preparer(runner, config, config.prune, config.featurize)
    items = preparer.items(dataset.select(config.collections, SPLITS), config.until)
    if not config.reaches("train"):
        return
    trials = _trials(config, preparer.training_set(dataset, items), items)
    if not learn(runner, config, trials):
        return

    scored = [shard for trial in trials for shard in trial.scored]
    graphs = evaluate.graph_metrics(scored, config.seed)
    metrics = evaluate.overall(graphs) | {
        "simulated": dataset.simulated,
        "trained_on_valid": config.train.include_valid,
        "rerankers": {t.ensemble.kind: _about_reranker(t) for t in trials if t.reranker},
        "paper_protocol": evaluate.paper_protocol(scored, indices, config.seed)
        if indices
        else None,
        "graphs": graphs,
    }
    write_json(config.out / "metrics.json", metrics)
    write_tables(config.out, items, trials)
    _show(metrics)
    if not config.reaches("submit"):
        return

    if written := submit.write_rankings(
        config.out / "submission.csv", scored, "test", order, config.seed
    ):
        submit.warn_if_partial(dataset, written)
    if config.submit.valid_csv:
        submit.write_rankings(config.out / "valid.csv", scored, "valid", [], config.seed)
    submit.save_bundle(config, trials, simulated=dataset.simulated)
    if config.submit.report:
        write_report(runner, config, dataset, trials, metrics)
    warn_if_simulated(dataset)


def _trials(config: RunConfig, train: Sequence[Item], items: Sequence[Item]) -> list[Trial]:
    if names := [i.file.id for i in items if i.file.split == "valid" and not i.labelled]:
        log.warning("valid files without runtimes are not evaluated: %s", ", ".join(names))
    targets = [
        i for i in items if i.file.split == "test" or (i.file.split == "valid" and i.labelled)
    ]
    for name in sorted({i.file.collection for i in targets} - {i.file.collection for i in train}):
        log.warning("%s has no usable training graphs; the other collections' model ranks it", name)
    return [
        plan_trial(
            config,
            [item for item in train if item.file.kind == kind],
            [item for item in targets if item.file.kind == kind],
            config.seed,
        )
        for kind in sorted({item.file.kind for item in train})
    ]


def _about_reranker(trial: Trial) -> dict[str, Any]:
    assert trial.reranker
    fitted = read_fitted(trial.reranker.folder)
    how = f"fixed, below {MIN_GRAPHS_TO_CHOOSE_WEIGHT} training graphs"
    return {
        "weight": fitted.reranker.weight,
        "chosen": "chosen out of fold" if fitted.out_of_fold else how,
        "out_of_fold": fitted.out_of_fold,
    }


def _show(metrics: dict[str, Any]) -> None:
    for kind, about in metrics["rerankers"].items():
        log.info("rerank: the %s blend weight is %g (%s)", kind, about["weight"], about["chosen"])
    if not metrics["graphs"]:
        log.warning("evaluate: there are no labelled valid files, so there is no score")
        return
    title = "Validation score" + " on SIMULATED data" * metrics["simulated"]
    evaluate.show(
        title + ", which was trained on" * metrics["trained_on_valid"], metrics["scorers"]
    )
    for name, measures in (metrics["paper_protocol"] or {}).items():
        listed = ", ".join(
            f"{key} {value:.4f}" for key, value in measures.items() if key != "score"
        )
        log.info("the paper's protocol, %s: %s", name, listed)
