"""Reading what a run has written."""

import json

from pipeline.formats.submission import read_submission

LAYOUT = "collections=[layout:xla:default]"


def read(path):
    return json.loads(path.read_text())


def rows(path):
    """Return a submission's rankings, by ID."""
    return {row.id: row.ranking.tolist() for row in read_submission(path).rows}


def computed(out):
    """Return the stages that the run did not take wholly from the cache, apart from the blend."""
    stages = read(out / "job.json")["stages"]
    return {name.split()[0] for name, stage in stages.items() if stage["computed"]} - {"blend"}
