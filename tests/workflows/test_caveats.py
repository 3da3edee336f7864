import json


def test_the_results_say_which_files_were_paired_and_what_had_no_training(run):
    metrics = json.loads((run.out / "metrics.json").read_text())
    assert metrics["paired"] == {
        "layout:nlp:random:hidden": None,
        "layout:xla:random:graph0": "layout:xla:default:graph0",
    }
    assert "layout:nlp:random had no training graph" in (run.out / "report.html").read_text()
