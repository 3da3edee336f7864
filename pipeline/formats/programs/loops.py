"""How often each instruction runs: the product of the trip counts of the loops around it.

A compiled module states a loop's trip count. Otherwise it is known if the condition compares two
scalars that start from constants and change by a constant in each trip, as in `scan` and
`fori_loop`. Such scalars are followed as linear forms. A conditional runs one of its branches, so
they share its runs.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline.formats.hlo_schema import entry_computation, message_class
from pipeline.graph import opcodes
from pipeline.support.arrays import Floats
from pipeline.support.progress import join_first_few, log

# A linear form holds a scalar's coefficients by what they multiply, which is _ONE, _TRIP, or a
# place in a loop's state. {_ONE: 2, _TRIP: 3} is 2 + 3 * trip, and {0: 1, _ONE: 1} is state[0] + 1.
Linear = dict[int, float]
Value = Linear | list["Value"] | None  # a list stands for a tuple, and None for anything unknown
_Runs = dict[int, float]  # how often each computation runs, by its ID
_ONE = -1
_TRIP = -2  # the number of trips that the loop has made
_BOOLEAN = 1  # XLA's number for that element type
_MAX_EXECUTIONS = 1e15
_KEEP_THE_VALUE = ("copy", "convert", "reshape", "bitcast", "opt-barrier")
_NARROW_INTEGERS = {"s8": "i1", "u8": "u1", "s16": "<i2", "u16": "<u2"}  # stored as bytes
_STATED_TRIP_COUNT = re.compile(rb"known_trip_count\W+n\W+(\d+)")


def count_executions(module: Any) -> Floats:
    """Return how often each instruction runs, as (nodes,) in stored order.

    A loop with an unknown trip count makes one trip, and a conditional with an unknown choice takes
    each branch equally often. Both give a warning.
    """
    counter = _RunCounter(module)
    runs = counter.count_runs(entry_computation(module).id, arguments=[])
    if counter.unknown_loops:
        log.warning(
            "%s: how often the operations inside %s run depends on the data, so they count once",
            module.name,
            join_first_few(list(counter.unknown_loops)),
        )
    if counter.unknown_conditionals:
        log.warning(
            "%s: which branch of %s runs depends on the data, so each gets an equal share",
            module.name,
            join_first_few(list(counter.unknown_conditionals)),
        )
    counts = []
    for computation in module.computations:
        counts += [runs.get(computation.id, 1)] * len(computation.instructions)
    return np.minimum(counts, _MAX_EXECUTIONS, dtype=np.float64)


class _RunCounter:
    """Follows a module's calls and loops, and counts how often each computation runs."""

    def __init__(self, module: Any) -> None:
        self._computations = {computation.id: computation for computation in module.computations}
        self._cache: dict[tuple[int, str], _Runs] = {}
        # These name the instructions around sites whose runs are unknown, as ordered sets.
        self.unknown_loops: dict[str, None] = {}
        self.unknown_conditionals: dict[str, None] = {}

    def count_runs(self, computation_id: int, arguments: list[Value]) -> _Runs:
        """Return how often one run of this computation runs itself and each other one."""
        key = (computation_id, repr(arguments))
        if key not in self._cache:
            computation = self._computations[computation_id]
            values = _evaluate_computation(computation, arguments)
            runs: _Runs = defaultdict(int, {computation_id: 1})
            for node in computation.instructions:
                if node.called_computation_ids:
                    operands = [values[operand_id] for operand_id in node.operand_ids]
                    self._add_callee_runs(runs, node, operands)
            self._cache[key] = runs
        return self._cache[key]

    def _add_callee_runs(self, runs: _Runs, node: Any, operands: list[Value]) -> None:
        """Add to `runs` what one run of an instruction runs."""
        callee_ids = node.called_computation_ids
        if node.opcode == "while":
            body, condition = (self._computations[i] for i in callee_ids)
            trips, invariant_state = _analyse_loop(node, body, condition, operands[0])
            for callee_id in callee_ids:
                times = 1 if trips is None else trips
                has_sites = self._add_runs(runs, callee_id, [invariant_state], times)
                if has_sites and trips is None:
                    self.unknown_loops[node.name] = None
        elif node.opcode == "conditional":
            choice, *branch_arguments = operands
            taken = _find_taken_branch(choice, len(callee_ids))
            for branch, callee_id in enumerate(callee_ids):
                share = 1 / len(callee_ids) if taken is None else float(branch == taken)
                has_sites = self._add_runs(runs, callee_id, [branch_arguments[branch]], share)
                if has_sites and taken is None:
                    self.unknown_conditionals[node.name] = None
        else:
            for callee_id in callee_ids:
                self._add_runs(runs, callee_id, operands if node.opcode == "fusion" else [], 1)

    def _add_runs(self, runs: _Runs, callee_id: int, arguments: list[Value], times: float) -> bool:
        """Add that many runs of a computation to `runs`, and return whether they run any site."""
        callee_runs = self.count_runs(callee_id, arguments)
        for computation_id, count in callee_runs.items():
            runs[computation_id] += times * count
        return any(_has_sites(self._computations[i]) for i in callee_runs)


def _find_taken_branch(choice: Value, branches: int) -> int | None:
    """Return the branch that a constant index takes. One out of range takes the last.

    A boolean choice is never known, since booleans are not followed.
    """
    if not isinstance(choice, dict):
        return None
    index = int(choice.get(_ONE, 0))
    return index if 0 <= index < branches else branches - 1


def _analyse_loop(
    loop: Any, body: Any, condition: Any, initial_state: Value
) -> tuple[float | None, Value]:
    """Return a loop's trip count, and its state with only the scalars that no trip changes."""
    initial_values = {
        place: value.get(_ONE, 0)
        for place, value in enumerate(_as_list(initial_state))
        if isinstance(value, dict)
    }

    # Run the body once on symbols, to get each scalar's next value in terms of the current ones.
    symbols: dict[int, Linear] = {place: {place: 1} for place in initial_values}
    body_values = _evaluate_computation(body, [_build_state(symbols, like=initial_state)])
    next_values = dict(enumerate(_as_list(body_values[body.root_id])))
    constants = {
        place: value
        for place, value in initial_values.items()
        if next_values.get(place) == symbols[place]
    }

    by_trip: dict[int, Linear] = {}
    for place, initial_value in initial_values.items():
        step = _step_per_trip(place, next_values.get(place), constants)
        if step is not None:
            by_trip[place] = {_ONE: initial_value, _TRIP: step}

    invariants = {place: {_ONE: value} for place, value in constants.items()}
    invariant_state = _build_state(invariants, like=initial_state)
    if stated := _STATED_TRIP_COUNT.search(loop.backend_config):
        return float(stated[1]), invariant_state
    return _count_trips(condition, _build_state(by_trip, like=initial_state)), invariant_state


def _step_per_trip(place: int, next_value: Value, constants: Mapping[int, float]) -> float | None:
    """Return what each trip adds to the scalar at `place`, or None if that is not a constant."""
    if not isinstance(next_value, dict) or next_value.get(place) != 1:
        return None
    known = {**constants, _ONE: 1}
    added = {key: factor for key, factor in next_value.items() if key != place}
    if not added.keys() <= known.keys():
        return None
    return sum(factor * known[key] for key, factor in added.items())


def _as_list(state: Value) -> list[Value]:
    return state if isinstance(state, list) else [state]


def _build_state(forms: Mapping[int, Linear], like: Value) -> Value:
    """Return a loop state of the same structure as `like`, in which only `forms` are known."""
    if isinstance(like, list):
        return [forms.get(place) for place in range(len(like))]
    return forms.get(0)


def _count_trips(condition: Any, state: Value) -> float | None:
    """Return the first trip at which the condition is false, or None if that is unknown."""
    root = next(node for node in condition.instructions if node.id == condition.root_id)
    values = _evaluate_computation(condition, [state])
    sides = [values[operand_id] for operand_id in root.operand_ids]
    if root.opcode != "compare":
        return None
    difference = _add_forms(sides[0], sides[1], sign=-1)
    if difference is None:
        return None

    # With > and >= turned round, the condition compares start + step * trip with 0.
    direction = root.comparison_direction
    sign = -1 if direction in ("GT", "GE") else 1
    start = sign * difference.get(_ONE, 0)
    step = sign * difference.get(_TRIP, 0)
    if direction == "NE":
        reaches_zero = step != 0 and start % step == 0 and start * step <= 0
        return -start / step if reaches_zero else None
    if direction == "EQ" or step <= 0 or not math.isfinite(start / step):
        return None
    if direction in ("LT", "GT"):
        return max(math.ceil(-start / step), 0)
    return max(math.floor(-start / step) + 1, 0)


def _evaluate_computation(computation: Any, arguments: list[Value]) -> dict[int, Value]:
    """Return the value of each instruction by its ID."""
    values: dict[int, Value] = {}
    for node in computation.instructions:
        operands = [values[operand_id] for operand_id in node.operand_ids]
        values[node.id] = _evaluate_instruction(node, operands, arguments)
    return values


def _evaluate_instruction(node: Any, operands: list[Value], arguments: list[Value]) -> Value:
    match node.opcode, operands:
        case "parameter", _ if node.parameter_number < len(arguments):
            return arguments[node.parameter_number]
        case "tuple", _:
            return operands
        case "get-tuple-element", [list(elements)]:
            return elements[node.tuple_index]
        case _ if node.shape.dimensions:  # only scalars are followed
            return None
        case "constant", _:
            return _evaluate_constant(node)
        case "add", [first, second]:
            return _add_forms(first, second, sign=1)
        case "subtract", [first, second]:
            return _add_forms(first, second, sign=-1)
        case _ if node.shape.element_type == _BOOLEAN:
            return None
        case opcode, [operand] if opcode in _KEEP_THE_VALUE:
            return operand
    return None


def _evaluate_constant(node: Any) -> Linear | None:
    literal = message_class("Literal").FromString(node.literal)
    values = []
    for field, content in literal.ListFields():
        if field.name in _NARROW_INTEGERS:
            values += np.frombuffer(content, _NARROW_INTEGERS[field.name]).tolist()
        else:
            values += list(content)
    return {_ONE: values[0]} if len(values) == 1 else None


def _add_forms(first: Value, second: Value, sign: int) -> Linear | None:
    """Return first + sign * second, or None unless both are known scalars."""
    if not isinstance(first, dict) or not isinstance(second, dict):
        return None
    total = defaultdict(float, first)
    for key, factor in second.items():
        total[key] += sign * factor
    return {key: factor for key, factor in total.items() if factor}


def _has_sites(computation: Any) -> bool:
    return any(
        opcodes.IS_CONFIGURABLE[opcodes.ID.get(node.opcode, 0)] for node in computation.instructions
    )
