"""That each published model can learn one real graph, and one real kernel."""

import time
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import Bench, configured, example_of, fitted, halves, label, table, tau_of
from pipeline.data.tree import GraphFile
from pipeline.features.featurizer import distinct_example
from pipeline.formats.npz import read_npz, read_outline, read_runtime
from pipeline.graph.metrics import kendall_tau, ranking_of
from pipeline.models.baselines import RULES, rule_scores

_STEPS = {"winner": 300, "paper_baseline": 2000, "paper_gst": 600}
_TRAINED_ON, _JUDGED_ON = 1000, 256


def main(bench: Bench) -> None:
    searched = [file for file in bench.layout_files("train") if file.search == "default"]
    kernels = [file for file in bench.dataset.files if file.kind == "tile" and file.split != "test"]
    for file in (
        min(searched, key=lambda file: len(read_outline(file.path)[1])),
        max(kernels[:100], key=lambda file: len(read_runtime(file.path, "tile"))),
    ):
        title = f"{label(file)}: tau on configs that were not trained on, at one graph a step."
        table(title, ["ranked by", "steps", "CPU seconds", "untrained", "trained"], _rows(file))


def _rows(file: GraphFile) -> Iterator[list[Any]]:
    graph = read_npz(file.path).sampled(_TRAINED_ON + _JUDGED_ON)
    judged, training = halves(graph, min(_JUDGED_ON, len(graph.runtime) // 3))
    default = configured()
    example, number = distinct_example(judged, default.prune, default.featurize)
    for rule in RULES:
        ranking = ranking_of(rule_scores(example)[rule][number], 0)
        yield [f"the {rule} rule", "", "", kendall_tau(ranking, judged.runtime), ""]
    for name, steps in _STEPS.items():
        config = configured(f"experiment={name}", f"train.{file.kind}.graphs=1")
        examples = [example_of(training, config)]
        untrained, began = fitted(examples, config, 0), time.process_time()
        trained = fitted(examples, config, steps)
        seconds = time.process_time() - began
        yield [name, steps, seconds, *(tau_of(n, judged, config) for n in (untrained, trained))]
