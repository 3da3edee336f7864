"""The one exception that means "the input is wrong", as opposed to "the program is wrong"."""

from collections.abc import Sequence


class InputError(Exception):
    """A mistake the user can fix. Its message names the file or key, the cause and the remedy."""


def bulleted(heading: str, problems: Sequence[str]) -> str:
    return "\n".join([heading, *(f"  - {problem}" for problem in problems)])
