"""What the changelog's upgrade steps tell a user to type works as typed."""

import re
import shlex
from pathlib import Path

import pytest

from pipeline.cli.hydra_commands import compose

CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
EXAMPLES = {r"=N\b": "=2", r"prior\.KEY$": "prior.gain=3"}  # for the placeholders


def list_steps():
    """Yield a command and its overrides for each step that has any."""
    for before, step in re.findall(r"^\| (.*) \| (.*) \|$", CHANGELOG, re.MULTILINE):
        overrides = []
        for code in re.findall("`(.*?)`", step):
            for placeholder, example in EXAMPLES.items():
                code = re.sub(placeholder, example, code)
            words = shlex.split(code)
            if words[0] == "tpurank":
                yield words[1], words[2:]
            elif "=" in code:
                overrides += words
        if overrides:
            for model in list_models(before, step):
                yield "run", [f"model={model}", *overrides]


def list_models(before, step):
    """A step must work with any model, unless it names one or replaces a key of the default's."""
    if "`tgraph`" in step:
        return ["tgraph"]
    if "the default model" in before or before.startswith("`model."):
        return ["shared"]
    return ["shared", "tgraph"]


@pytest.mark.parametrize(("command", "overrides"), list(list_steps()), ids=str)
def test_a_step_is_accepted_as_typed(command, overrides):
    compose(command, overrides)
