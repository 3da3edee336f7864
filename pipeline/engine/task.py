"""A unit of work, as the stages describe it to the engine."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import partial
from typing import Any, Generic, TypeVar, cast

from pipeline.support.code import Code, code_of
from pipeline.support.entry import Entry
from pipeline.support.plugins import allowed_plugins
from pipeline.support.processes import Demand

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Task(Generic[T]):
    """A task fills one cache entry. Its key covers `inputs`, the results of `needs`, and its code.

    Its code is the module of `build` and `modules`, with all that they import.
    """

    label: str  # the stage, and perhaps a part of it, as in "rerank (fit)"
    inputs: Any  # the settings and earlier results that decide this result
    build: partial[None]  # (folder, *the needs' results) fills the folder, perhaps in a worker
    read: Callable[[Entry], T] = lambda entry: cast("T", entry)
    needs: Sequence["Task[Any]"] = ()
    modules: Sequence[str] = ()  # those that `build` finds by name, or would import late
    suffices: Callable[[Entry], bool] = lambda _: True  # if not, it is built anew beside that entry
    demand: Demand = field(default_factory=Demand)
    seconds: float = 0  # that it is expected to take, if a forecast has told

    @property
    def stage(self) -> str:
        return self.label.split()[0]

    @property
    def code(self) -> Code:
        plugins = tuple(
            plugin for plugin in allowed_plugins().values() if plugin.module in self.modules
        )
        return code_of(self.build.func.__module__, *self.modules, plugins=plugins)

    def key(self, needed: Sequence[Entry]) -> str:
        return hash_inputs([self.label, self.code.digest, self.inputs, needed])


def hash_inputs(inputs: Any) -> str:
    """Hash plain values, dataclasses, bytes and entries."""
    described = json.dumps(inputs, sort_keys=True, default=_to_json)
    return hashlib.sha256(described.encode()).hexdigest()[:24]


def _to_json(value: Any) -> Any:
    if isinstance(value, Entry):
        return value.digest
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if is_dataclass(value):
        return {member.name: getattr(value, member.name) for member in fields(value)}
    raise TypeError(f"a {type(value).__name__} cannot be part of a cache key")
