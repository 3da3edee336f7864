"""The commands that fill or read whole folders: from `download` to `earlier`."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from pipeline.data.dataset import collections_named
from pipeline.graph.collections import COLLECTIONS
from pipeline.support.errors import InputError
from pipeline.support.progress import log, print_table


def download(to: Path, collections: Sequence[str] | None, kaggle: bool, url: str | None) -> None:
    from pipeline.data import download as official
    from pipeline.data.kaggle import download_competition

    if not kaggle:
        official.download(
            url or official.OFFICIAL_URL, collections_named(collections) or list(COLLECTIONS), to
        )
    elif collections or url:
        raise InputError("--kaggle fetches one archive of everything; drop --collections and --url")
    else:
        download_competition(to)


def demo(to: Path, scale: float | None, seed: int) -> None:
    from pipeline.demo.generate import generate

    if seed < 0 or (scale is not None and not 0 < scale <= 10):
        raise InputError("--scale must be above 0 and at most 10, and --seed at least 0")
    generate(to, scale, seed)


def summarize(sweep: Path, reference: str | None) -> None:
    from pipeline.report import sweep as sweeps

    summary = sweeps.summarize(sweep, reference)
    print(sweeps.as_markdown(summary), flush=True)
    sweeps.write_summary(sweep, summary)
    log.info("wrote summary.md, summary.csv, summary_collections.csv and summary.png in %s", sweep)


def cache(folder: Path, clear: bool, stage: str | None) -> None:
    from pipeline.engine import cache as entries

    if not folder.is_dir():
        raise InputError(f"there is no cache at {folder}; name the folder that runs had as cache=")
    used = entries.usage(folder)
    if stage and stage not in used:
        raise InputError(f"{folder} has no {stage} entries; it has: {', '.join(used) or 'none'}")
    if clear:
        entries.clear(folder, stage)
        used = entries.usage(folder)
    rows = [[name, str(count), f"{size / 1e6:,.1f}"] for name, (count, size) in used.items()]
    print_table(["stage", "entries", "MB"], [row for row in rows if stage in (None, row[0])])


def earlier(out: Path, clear: bool) -> None:
    from pipeline.engine.run_folder import kept_in, locked

    kept = kept_in(out)
    rows = [[str(path), ", ".join(sorted(each.name for each in path.iterdir()))] for path in kept]
    print_table(["deleted" if clear else "kept", "files"], rows)
    for path in kept if clear else ():
        with locked(path.parents[1]):
            shutil.rmtree(path)
