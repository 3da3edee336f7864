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
# It takes a status code and its name. A bare number could be the 401M of a progress bar.
_STATUS = r"(?:\b{0} (?:client error|(?:- )?{1})|\({0}\)|\"code\": ?{0}\b)"
_ADVICE = {
    _STATUS.format(401, "unauthori[sz]ed"): _LOG_IN,
    _STATUS.format(403, "forbidden"): (
        f"Kaggle refused: accept the competition's rules at {PAGE}/rules, and try again."
    ),
    r"authentication required|must authenticate|unauthenticated|not find kaggle\.json": _LOG_IN,
}


def download_competition(to: Path) -> None:
    scratch = to / ".download"
    scratch.mkdir(parents=True, exist_ok=True)
    _run_client("download", "-p", str(scratch), alternative="The official tars need no account.")
    unpack(scratch / f"{COMPETITION}.zip", to)


def upload(submission: Path, message: str) -> str | None:
    """Upload a submission, and return Kaggle's reference for it if that can be told."""
    by_hand = f"You can also upload {submission} by hand at {PAGE}/submissions."
    before = _list_submissions(alternative=by_hand)
    output = _run_client("submit", "-f", str(submission), "-m", message, alternative=by_hand)
    if match := re.search(r"submission ref: (\d+)", output):
        return match[1]
    # An older client prints no reference, so look for the one submission that is new.
    if before is None:
        return None
    after = _list_submissions() or {}
    new = [reference for reference in after if reference not in before]
    return new[0] if len(new) == 1 else None


def wait_for_scores(reference: str) -> tuple[str, str] | None:
    """Wait for a submission's public and private scores. None means that they did not come."""
    for wait in _WAITS:
        time.sleep(wait)
        submissions = _list_submissions() or {}
        row = submissions.get(reference, {})
        status = row.get("status") or ""
        if "error" in status.lower():
            raise InputError(
                f"Kaggle could not score submission {reference}; {PAGE}/submissions says why"
            )
        if row.get("publicScore"):
            return row["publicScore"], row.get("privateScore") or "-"
    return None


def _list_submissions(alternative: str = "") -> dict[str, dict[str, str]] | None:
    """Return the user's submissions by reference, or None if the client fails."""
    command = _client_command("submissions", "--csv", alternative=alternative)
    process = subprocess.run(command, capture_output=True, check=False)
    if process.returncode:
        return None
    lines = process.stdout.decode(errors="replace").splitlines(keepends=True)
    # The client may first say that it is out of date.
    table = csv.DictReader(dropwhile(lambda line: "publicScore" not in line, lines))
    return {row["ref"]: row for row in table if "ref" in row}


def _client_command(action: str, *arguments: str, alternative: str) -> list[str]:
    """Return the command line. `alternative` tells the user what to do without the client."""
    search_path = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
    client = shutil.which("kaggle", path=search_path)
    if client is None:
        raise InputError(
            f"Kaggle's client is not installed: run `pip install '.[kaggle]'` in the checkout. "
            f"{alternative}"
        )
    return [client, "competitions", action, "-c", COMPETITION, *arguments]


def _run_client(action: str, *arguments: str, alternative: str) -> str:
    """Run the client with its output shown, and return the end of that in lower case."""
    command = _client_command(action, *arguments, alternative=alternative)
    tail = b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        while chunk := os.read(process.stdout.fileno(), 4096):  # a progress bar has no lines
            sys.stderr.write(chunk.decode(errors="replace"))
            tail = (tail + chunk)[-2000:]
    output = tail.decode(errors="replace").lower()
    if process.returncode or "client error" in output or "could not submit" in output:
        sentences = [f"kaggle {action} failed.", _advice_for(output), alternative]
        raise InputError(" ".join(sentence for sentence in sentences if sentence))
    return output


def _advice_for(output: str) -> str:
    for pattern, advice in _ADVICE.items():
        if re.search(pattern, output):
            return advice
    return ""
