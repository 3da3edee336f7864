"""Kaggle's own command-line client, with its failures put in plain words."""

import csv
import os
import re
import shutil
import subprocess
import sys
import time
from itertools import dropwhile
from pathlib import Path

from pipeline.data.archives import unpack
from pipeline.data.dataset import COMPETITION
from pipeline.support.errors import InputError

PAGE = f"https://www.kaggle.com/competitions/{COMPETITION}"
_WAITS = (0, 2, 5, 10, 15, 30, 60)  # seconds, before each look at the scores
_LOG_IN = "Kaggle has no valid credentials: run `kaggle auth login`, or set KAGGLE_API_TOKEN."
_STATUS = r"(?:\b{0} (?:client error|(?:- )?{1})|\({0}\)|\"code\": ?{0}\b)"  # not 401M of a meter
_ADVICE = {
    _STATUS.format(401, "unauthori[sz]ed"): _LOG_IN,
    _STATUS.format(403, "forbidden"): (
        f"Kaggle refused: accept the competition's rules at {PAGE}/rules, and try again."
    ),
    r"authentication required|must authenticate|unauthenticated|not find kaggle\.json": _LOG_IN,
}


def download_competition(to: Path) -> None:
    work = to / ".download"
    work.mkdir(parents=True, exist_ok=True)
    _kaggle("download", "-p", str(work), otherwise="The official tars need no account.")
    unpack(work / f"{COMPETITION}.zip", to)


def upload(submission: Path, message: str) -> str | None:
    """Returns Kaggle's reference for it. An older client prints none, so it is the new one."""
    by_hand = f"You can also upload {submission} by hand at {PAGE}/submissions."
    before = _submissions(by_hand)
    said = _kaggle("submit", "-f", str(submission), "-m", message, otherwise=by_hand)
    if printed := re.search(r"submission ref: (\d+)", said):
        return printed[1]
    new = [] if before is None else (_submissions() or {}).keys() - before.keys()
    return next(iter(new)) if len(new) == 1 else None


def scores_of(reference: str) -> tuple[str, str] | None:
    """Wait for a submission's public and private scores. None means that they did not come."""
    for wait in _WAITS:
        time.sleep(wait)
        row = (_submissions() or {}).get(reference, {})
        if "error" in (row.get("status") or "").lower():
            raise InputError(
                f"Kaggle could not score submission {reference}; {PAGE}/submissions says why"
            )
        if row.get("publicScore"):
            return row["publicScore"], row.get("privateScore") or "-"
    return None


def _submissions(otherwise: str = "") -> dict[str, dict[str, str]] | None:
    """By reference. None if the client fails."""
    command = _command("submissions", "--csv", otherwise=otherwise)
    listed = subprocess.run(command, capture_output=True, check=False)
    # The client may first say that it is out of date.
    lines = listed.stdout.decode(errors="replace").splitlines(keepends=True)
    table = csv.DictReader(dropwhile(lambda line: "publicScore" not in line, lines))
    return None if listed.returncode else {row["ref"]: row for row in table if "ref" in row}


def _command(action: str, *arguments: str, otherwise: str = "") -> list[str]:
    places = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
    client = shutil.which("kaggle", path=places)
    if client is None:
        raise InputError(
            f"Kaggle's client is not installed: run `pip install '.[kaggle]'` in the checkout. "
            f"{otherwise}"
        )
    return [client, "competitions", action, "-c", COMPETITION, *arguments]


def _kaggle(action: str, *arguments: str, otherwise: str) -> str:
    """Returns the end of what the client said, in lower case."""
    command, last_output = _command(action, *arguments, otherwise=otherwise), b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        while chunk := os.read(process.stdout.fileno(), 4096):  # a progress bar has no lines
            sys.stderr.write(chunk.decode(errors="replace"))
            last_output = (last_output + chunk)[-2000:]
    text = last_output.decode(errors="replace").lower()
    if process.returncode or "client error" in text or "could not submit" in text:
        advice = next((advice for sign, advice in _ADVICE.items() if re.search(sign, text)), "")
        raise InputError(" ".join(filter(None, [f"kaggle {action} failed.", advice, otherwise])))
    return text
