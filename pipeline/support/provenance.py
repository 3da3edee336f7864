"""Which code made a result: the package's version, its git commit, and any edits to that."""

import hashlib
import json
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pipeline import __version__
from pipeline.support.code import code_of, module_path, sources_at_start
from pipeline.support.plugins import allowed_plugins

_CHECKOUT = Path(__file__).parents[2]
_HASH_LENGTH = 8


def describe_code() -> dict[str, Any]:
    """Return what `job.json` records. The hash covers the package and the plug-ins in use."""
    digest = hashlib.sha256()
    for module, source in sorted(sources_at_start().items()):
        digest.update(module.encode() + source)
    for _, plugin in sorted(allowed_plugins().items()):
        digest.update(plugin.digest.encode())
    commit = _ask_git("rev-parse", "HEAD")
    return {
        "version": __version__,
        "commit": commit.strip() if commit else None,
        "edited": bool(_list_edited_files()) if commit else None,
        "hash": digest.hexdigest()[:_HASH_LENGTH],
    }


def name_code(code: Mapping[str, Any]) -> str:
    """Write what `describe_code` returned in a few words."""
    if not code:
        return "not recorded"
    name = code["commit"][:7] if code["commit"] else code["version"]
    if code["edited"]:
        name += ", edited"
    return f"{name} (hash {code['hash']})"


def hash_module(module: str) -> str:
    """Hash a module of this package with all that it imports, but not their comments."""
    hashes = json.dumps(code_of(module).modules, sort_keys=True)
    return hashlib.sha256(hashes.encode()).hexdigest()[:_HASH_LENGTH]


def is_edited(module: str) -> bool:
    """Return whether the user has changed a module or one that it imports, in a commit or not."""
    edited = {*_list_edited_files(), *_list_files_of_own_commits()}
    return bool(edited) and any(module_path(name) in edited for name in code_of(module).modules)


def _list_edited_files() -> list[Path]:
    status = _ask_git("status", "--porcelain", "-z", "--no-renames", "--", "pipeline", "conf")
    entries = (status or "").split("\0")[:-1]
    return [_CHECKOUT / entry[len("XY ") :] for entry in entries]


def _list_files_of_own_commits() -> list[Path]:
    """Commits are the user's own unless the repository that they cloned has them."""
    names = _ask_git("diff", "--name-only", "-z", "--no-renames", "origin/HEAD...HEAD")
    return [_CHECKOUT / name for name in (names or "").split("\0")[:-1]]


@cache
def _ask_git(*arguments: str) -> str | None:
    """Return git's answer, or None if the package is not in a checkout of its own."""
    if not (_CHECKOUT / ".git").exists():
        return None
    command = ["git", "--no-optional-locks", "-C", str(_CHECKOUT), *arguments]
    try:
        answer = subprocess.run(command, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return answer.stdout.decode(errors="surrogateescape")
