import pytest

import pipeline
from pipeline.demo import programs
from pipeline.stages import train
from tests.builders import layout_arrays, save
from tests.conftest import quick


@pytest.mark.parametrize(("aim", "share"), [(0, 0.5), (0.75, 0.875)])
def test_the_relatives_of_the_graphs_to_rank_get_most_visits(
    tmp_path, cache, monkeypatch, aim, share
):
    folder = tmp_path / "data/layout/xla/random"
    save(folder / "train/cnn.npz", layout_arrays(0, family=programs.cnn))
    save(folder / "train/transformer.npz", layout_arrays(1))
    save(folder / "test/hidden.npz", layout_arrays(2) | {"config_runtime": [0] * 40})
    planned = []
    monkeypatch.setattr(
        train, "train_networks", lambda _, members, *a, **k: planned.extend(members)
    )
    pipeline.run([*quick(tmp_path / "data", tmp_path, cache), "until=train", f"train.aim={aim}"])
    (member,) = planned
    visits = {g.file.path.stem: v for g, v in zip(member.graphs, member.visits, strict=True)}
    assert visits["transformer"] / sum(visits.values()) == pytest.approx(share)
