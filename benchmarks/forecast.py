"""`dry_run` and `time_limit` against the clock. Run it on an idle machine."""

from benchmarks.harness import Bench, print_table, run_tpurank
from pipeline.support.files import read_json

_SHARES = (0.6, 0.3)  # of the whole run's time, as limits


def main(bench: Bench) -> None:
    def run(name: str, *overrides: str) -> tuple[float, float]:
        places = f"out={bench.scratch}/{name}/run", f"cache={bench.scratch}/{name}/cache"
        return run_tpurank("run", f"data.root={bench.dataset.root}", *places, *overrides)

    run("whole", "dry_run=true")
    plan = read_json(bench.scratch / "whole/run/plan.json")
    seconds, peak_gb = run("whole")
    rows = [["forecast", plan["seconds"], plan["peak_gb"]], ["measured", seconds, peak_gb]]
    print_table("The run that follows a dry run.", ["", "seconds", "peak GB"], rows)

    def limited(limit: int) -> list[object]:
        taken, _ = run(str(limit), f"time_limit={limit}")
        metrics = read_json(bench.scratch / f"{limit}/run/metrics.json")
        return [limit, taken, metrics["score"], " ".join(metrics["time_limit"]["overrides"])]

    header = ["time_limit", "seconds", "score", "overrides"]
    print_table("From an empty cache.", header, (limited(round(s * seconds)) for s in _SHARES))
