"""How often each instruction runs: the product of the trip counts of the loops around it.

A compiled module states a loop's trip count. Otherwise it is known if the condition compares two
scalars that start from constants and change by a constant in each trip, as in `scan` and
`fori_loop`. Such scalars are followed as linear forms.
"""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from pipeline.formats.hlo_schema import entry_of, message_class
from pipeline.graph import opcodes
from pipeline.support.arrays import Floats
from pipeline.support.progress import log, some

# A scalar's coefficients by what they multiply: _ONE, _TRIP, or a place in a loop's state.
Linear = dict[int, float]
Value = Linear | list["Value"] | None  # a list is a tuple's, and None is unknown
_ONE, _TRIP = -1, -2
_MOST_EXECUTIONS = 1e15
_KEEP_THE_VALUE = ("copy", "convert", "reshape", "bitcast", "opt-barrier")


def executions(module: Any) -> Floats:
    """(nodes,) in stored order. What may run any number of times counts once, with a warning."""
    computations = {each.id: each for each in module.computations}
    uncounted: dict[str, None] = {}

    @cache
    def within(number: int, arguments: str) -> Counter[int]:
        """How often one run of that computation runs each other one. The arguments are JSON."""
        computation, runs = computations[number], Counter({number: 1})
        values = _values(computation, json.loads(arguments, object_hook=_with_int_keys))
        for node in (each for each in computation.instructions if each.called_computation_ids):
            times, given = 1.0, [values[each] for each in node.operand_ids]
            if is_loop := node.opcode == "while":
                body, condition = (computations[each] for each in node.called_computation_ids)
                trips, state = _trips(node, body, condition, given[0])
                times, given = 1 if trips is None else trips, [state]
            for callee in node.called_computation_ids:
                passed = given if is_loop or node.opcode == "fusion" else []
                inner = within(callee, json.dumps(passed))
                runs.update({each: times * count for each, count in inner.items()})
                is_unknown = node.opcode == "conditional" or (is_loop and trips is None)
                if is_unknown and any(_has_sites(computations[each]) for each in inner):
                    uncounted[node.name] = None
        return runs

    runs = within(entry_of(module).id, "[]")
    if uncounted:
        log.warning(
            "%s: how often the operations inside %s run depends on the data, so they count once",
            *(module.name, some(list(uncounted))),
        )
    counts = [runs.get(each.id, 1) for each in module.computations for _ in each.instructions]
    return np.minimum(counts, _MOST_EXECUTIONS, dtype=np.float64)


def _trips(loop: Any, body: Any, condition: Any, start: Value) -> tuple[float | None, Value]:
    """The trip count, and the state with only those scalars known that no trip changes."""
    is_tuple = isinstance(start, list)
    first: list[Value] = start if isinstance(start, list) else [start]
    known = {i: v.get(_ONE, 0) for i, v in enumerate(first) if isinstance(v, dict)}

    def state(forms: Mapping[int, Linear]) -> Value:
        listed: list[Value] = [forms.get(i) for i in range(len(first))]
        return listed if is_tuple else listed[0]

    after = _values(body, [state({i: {i: 1} for i in known})])[body.root_id]
    nexts = dict(enumerate(after if isinstance(after, list) else [after]))
    fixed = {i: known[i] for i in known if nexts.get(i) == {i: 1}} | {_ONE: 1}
    by_trip = {}
    for i, initial in known.items():
        if isinstance(form := nexts.get(i), dict) and form.get(i) == 1:
            others = {key: factor for key, factor in form.items() if key != i}
            if others.keys() <= fixed.keys():
                step = sum(factor * fixed[key] for key, factor in others.items())
                by_trip[i] = {_ONE: initial, _TRIP: step}
    invariant = state({i: {_ONE: value} for i, value in fixed.items()})
    if stated := re.search(rb"known_trip_count\W+n\W+(\d+)", loop.backend_config):
        return float(stated[1]), invariant
    return _until_false(condition, state(by_trip)), invariant


def _until_false(condition: Any, state: Value) -> float | None:
    root = next(node for node in condition.instructions if node.id == condition.root_id)
    values = _values(condition, [state])
    sides = [values[each] for each in root.operand_ids]
    if root.opcode != "compare" or (gap := _sum(sides[0], sides[1], -1)) is None:
        return None
    sign = -1 if root.comparison_direction in ("GT", "GE") else 1
    start, step = sign * gap.get(_ONE, 0), sign * gap.get(_TRIP, 0)
    if root.comparison_direction == "NE":
        return -start / step if step and start % step == 0 and start * step <= 0 else None
    if root.comparison_direction == "EQ" or step <= 0 or not math.isfinite(start / step):
        return None
    is_strict = root.comparison_direction in ("LT", "GT")
    return max(math.ceil(-start / step) if is_strict else math.floor(-start / step) + 1, 0)


def _values(computation: Any, arguments: list[Value]) -> dict[int, Value]:
    """By the instructions' IDs."""
    values: dict[int, Value] = {}
    for node in computation.instructions:
        values[node.id] = _value(node, [values[each] for each in node.operand_ids], arguments)
    return values


def _value(node: Any, operands: list[Value], arguments: list[Value]) -> Value:
    match node.opcode, operands:
        case "parameter", _ if node.parameter_number < len(arguments):
            return arguments[node.parameter_number]
        case "tuple", _:
            return operands
        case "get-tuple-element", [list(elements)]:
            return elements[node.tuple_index]
        case _ if node.shape.dimensions:
            return None
        case "constant", _:
            literal = message_class("Literal").FromString(node.literal)
            numbers = [number for _, listed in literal.ListFields() for number in listed]
            return {_ONE: numbers[0]} if len(numbers) == 1 else None
        case "add" | "subtract", [first, second]:
            return _sum(first, second, 1 if node.opcode == "add" else -1)
        case opcode, [operand] if opcode in _KEEP_THE_VALUE:
            return operand
    return None


def _sum(first: Value, second: Value, sign: int) -> Linear | None:
    if not isinstance(first, dict) or not isinstance(second, dict):
        return None
    total = defaultdict(float, first)
    for key, factor in second.items():
        total[key] += sign * factor
    return {key: factor for key, factor in total.items() if factor}


def _with_int_keys(form: dict[str, float]) -> Linear:
    return {int(key): factor for key, factor in form.items()}


def _has_sites(computation: Any) -> bool:
    found = (opcodes.ID.get(node.opcode, 0) for node in computation.instructions)
    return any(opcodes.IS_CONFIGURABLE[each] for each in found)
