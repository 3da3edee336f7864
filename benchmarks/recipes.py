"""What each recipe would take on the real list of files, EXTRAPOLATED from SIMULATED ones.

A dry run prices every network on a tenth of the files. Steps and scoring grow with the number of
files, and the networks are then shared out among the cores.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, print_table, run_tpurank
from benchmarks.simulated import SCALE, simulate_dataset
from pipeline.engine.schedule import assign_to_workers
from pipeline.support.files import read_json
from pipeline.support.progress import format_duration

_RECIPES = (None, "leaderboard", "winner", "paper_baseline", "paper_gst")
_CORES = (8, 64)


def main(bench: Bench) -> None:
    header = ["recipe", "networks", "CPU time", *(f"on {count} cores" for count in _CORES)]
    print_table(
        "One `make submission`, EXTRAPOLATED to the real list of files.", header, _rows(bench)
    )


def _rows(bench: Bench) -> Iterator[list[object]]:
    root = simulate_dataset(bench)
    places = f"data.root={root}/data", f"out={root}/plan", f"cache={root}/forecasts"
    for recipe in _RECIPES:
        # The least number of steps would not grow with the files.
        scaled = "train.layout.min_steps=1", "train.tile.min_steps=1"
        chosen = [f"experiment={recipe}"] if recipe else []
        run_tpurank("run", *places, *chosen, *scaled, "dry_run=true", "workers=1")
        plan = read_json(root / "plan/plan.json")
        networks = [network["seconds"] / SCALE for network in plan["networks"]]
        rest = plan["seconds"] / SCALE - sum(networks)
        times = (_makespan(networks, count) + rest / count for count in (1, *_CORES))
        yield [recipe or "the default", len(networks), *map(format_duration, times)]


def _makespan(seconds: list[float], workers: int) -> float:
    return max(
        sum(seconds[task] for task in queue) for queue in assign_to_workers(seconds, workers)
    )
