"""The commands for whole folders: `download`, `demo`, `summarize` and `cache`."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.data.dataset import parse_collections
from pipeline.graph.collections import COLLECTIONS
from pipeline.support.errors import InputError
from pipeline.support.progress import log, print_table


def download(to: Path, collections: Sequence[str] | None, kaggle: bool, url: str | None) -> None:
    from pipeline.data import download as official
    from pipeline.data.kaggle import download_competition

    if kaggle:
        if collections or url:
            raise InputError(
                "--kaggle fetches one archive of everything; drop --collections and --url"
            )
        download_competition(to)
    else:
        wanted = parse_collections(collections) or list(COLLECTIONS)
        official.download(url or official.OFFICIAL_URL, wanted, to)


def demo(to: Path, scale: float | None, seed: int) -> None:
    from pipeline.demo.generate import generate

    if seed < 0 or (scale is not None and not 0 < scale <= 10):
        raise InputError("--scale must be above 0 and at most 10, and --seed at least 0")
    generate(to, scale, seed)


def summarize(folders: Sequence[Path], reference: str | None) -> None:
    from pipeline.report import sweep as sweeps

    summary = sweeps.summarize(folders, reference)
    print(sweeps.as_markdown(summary), flush=True)
    if len(folders) == 1:  # a comparison of several belongs in none of them
        sweeps.write_summary(folders[0], summary)
        written = "summary.md, summary.csv, summary_collections.csv and summary.png"
        log.info("wrote %s in %s", written, folders[0])


def cache(folder: Path, clear: bool, stage: str | None) -> None:
    from pipeline.engine import cache as stage_cache

    if not folder.is_dir():
        raise InputError(f"there is no cache at {folder}; name the folder that runs had as cache=")
    by_stage = stage_cache.measure_usage(folder)
    if stage and stage not in by_stage:
        stages = ", ".join(by_stage) or "none"
        raise InputError(f"{folder} has no {stage} entries; it has: {stages}")
    if clear:
        stage_cache.clear(folder, stage)
        by_stage = stage_cache.measure_usage(folder)
    rows = [
        [name, str(count), f"{size / 1e6:,.1f}"]
        for name, (count, size) in by_stage.items()
        if stage in (None, name)
    ]
    print_table(["stage", "entries", "MB"], rows)
