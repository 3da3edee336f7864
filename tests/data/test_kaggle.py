import os
import shutil

import pytest

from tests.conftest import call, fail, succeed


@pytest.fixture
def fake_kaggle(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/kaggle").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin/kaggle").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    return install


@pytest.mark.parametrize(
    ("output", "advice"),
    [
        ("403 Client Error: Forbidden", "accept the competition's rules"),
        ("Authentication required", "auth login"),
        ("401 Client Error: Unauthorized for url", "auth login"),
        ("7% 401M/5.8G, 403 kB/s; chmod 600 kaggle.json", "failed. The official tars"),
    ],
)
def test_kaggle_failures_get_advice(fake_kaggle, tmp_path, output, advice):
    fake_kaggle(f"echo '{output}'; exit 1")
    assert advice in fail("download", "--kaggle", "--to", tmp_path / "raw")


def test_the_kaggle_archive_is_unpacked(fake_kaggle, data, tmp_path):
    archive = shutil.make_archive(tmp_path / "predict-ai-model-runtime", "zip", data)
    fake_kaggle(f'cp "{archive}" "$6"')
    succeed("download", "--kaggle", "--to", tmp_path / "raw")
    assert len(list((tmp_path / "raw").rglob("*.npz"))) == len(list(data.rglob("*.npz"))) > 0
    (edited := tmp_path / "raw/npz/tile/xla/test/kernel12.npz").write_text("my own")
    succeed("download", "--kaggle", "--to", tmp_path / "raw")
    assert list(tmp_path.glob("raw/**/earlier/*/*")) == [edited.parent / "earlier/1" / edited.name]


def test_an_incomplete_kaggle_archive_is_kept(fake_kaggle, data, tmp_path):
    archive = shutil.make_archive(tmp_path / "predict-ai-model-runtime", "zip", data)
    os.truncate(archive, 5000)
    fake_kaggle(f'cp "{archive}" "$6"')
    assert "is incomplete" in fail("download", "--kaggle", "--to", tmp_path / "raw")
    assert len(list(tmp_path.glob("raw/.download/*.zip"))) == 1


def test_submit_uploads_only_a_complete_file(fake_kaggle, data, tmp_path):
    fake_kaggle(f'[ $2 = submit ] && echo "$@" > "{tmp_path}/called"; exit 0')
    root, path = shutil.copytree(data, tmp_path / "data"), tmp_path / "a.csv"

    def write_rows():
        rows = ["ID,TopConfigs", "tile:xla:kernel12,0;1;2;3;4", "tile:xla:kernel13,1;0;0;0;0;0"]
        folders = list(root.glob("npz/layout/*/*/test"))
        assert folders
        for folder in folders:
            rows.append(
                f"layout:{':'.join(folder.parts[-3:-1])}:hidden,{';'.join(map(str, range(25)))}"
            )
        path.write_text("\n".join(rows))

    write_rows()
    assert "also needs rows for layout:xla:random" in fail("submit", path, "--data", root)
    assert not (tmp_path / "called").exists()
    for folder in ("xla/random", "nlp/default"):
        shutil.copytree(root / "npz/layout/xla/default/test", root / "npz/layout" / folder / "test")
    write_rows()
    assert "has not given its scores" in succeed("submit", path, "--data", root, "-m", "hello").err
    expected = f"competitions submit -c predict-ai-model-runtime -f {path} -m hello\n"
    assert (tmp_path / "called").read_text() == expected


@pytest.mark.parametrize(
    ("printed", "status", "expected"),
    [
        ("Submission ref: 2", "COMPLETE,0.611,0.622", "this submission 0.611 0.622"),
        ("Successfully submitted", "COMPLETE,0.611,0.622", "this submission 0.611 0.622"),
        ("Submission ref: 7", "COMPLETE,0.611,0.622", "has not given its scores"),
        ("Submission ref: 2", "SubmissionStatus.ERROR,,", "could not score submission 2"),
    ],
)
def test_submit_follows_its_own_submission(
    printed, status, expected, fake_kaggle, tmp_path, monkeypatch
):
    fake_kaggle(f"""cd {tmp_path}
[ $2 = submit ] && touch sent && echo {printed} && exit 0
echo "Warning: Looks like you're using an outdated version"
echo ref,fileName,date,description,status,publicScore,privateScore
echo 1,a.csv,earlier,old,SubmissionStatus.COMPLETE,0.1,0.2
if [ -e asked ]; then echo '2,a,today,"one, two",{status}'
elif [ -e sent ]; then echo 2,a.csv,today,new,SubmissionStatus.PENDING,,; touch asked; fi""")
    monkeypatch.setattr("pipeline.cli.submissions._check_submission", lambda *_: [])
    monkeypatch.setattr("pipeline.data.kaggle._WAITS", (0, 0))
    (tmp_path / "a.csv").touch()
    result = call("submit", tmp_path / "a.csv")
    assert expected in " ".join((result.out + result.err).split()) and "0.2" not in result.out
    assert bool(result.code) == ("ERROR" in status)
    assert ("1st place, ensemble (quoted)" in result.out) == ("this submission" in expected)
