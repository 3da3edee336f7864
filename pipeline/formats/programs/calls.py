"""Inlining a module's calls, so that a layout can be traced through them as the compiler does.

jaxlib inlines only MLIR, and a round trip through that loses the instructions' names and layouts.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import Any

from pipeline.formats.hlo_schema import entry_of, message_class
from pipeline.formats.npz import check_limits


def inlined(module: Any) -> Any:
    """An instruction that is copied more than once gets the names of its calls in front."""
    computations = {each.id: each for each in module.computations}
    nodes = [node for each in module.computations for node in each.instructions]
    if not (calls := Counter(_callee(node) for node in nodes if node.opcode == "call")):
        return module
    kept = {i for node in nodes if node.opcode != "call" for i in node.called_computation_ids}
    kept.add(entry_of(module).id)
    sizes: dict[int, int] = {}
    for each in module.computations:  # callees come first
        sizes[each.id] = sum(
            sizes[_callee(n)] if n.opcode == "call" else 1 for n in each.instructions
        )
    check_limits({"nodes": sum(sizes[each] for each in kept)})
    result, ids = message_class("HloModuleProto")(name=module.name), count()

    def copy(source: Any, target: Any, arguments: Sequence[int] | None, prefix: str) -> int:
        """Appends its instructions to `target`, and returns the new ID of its root."""
        new: dict[int, int] = {}
        for node in source.instructions:
            operands = [new[each] for each in node.operand_ids]
            if node.opcode == "parameter" and arguments is not None:
                new[node.id] = arguments[node.parameter_number]
            elif node.opcode == "call":
                is_shared = calls[callee := _callee(node)] + (callee in kept) > 1
                inner = prefix + f"{node.name}/" * is_shared
                new[node.id] = copy(computations[callee], target, operands, inner)
            else:
                (added := target.instructions.add()).CopyFrom(node)
                added.id = new[node.id] = next(ids)
                added.name, added.operand_ids[:] = prefix + node.name, operands
        return new[source.root_id]

    for each in module.computations:
        if each.id in kept:
            target = result.computations.add(name=each.name, id=each.id)
            target.root_id = copy(each, target, None, "")
    result.entry_computation_id = entry_of(module).id
    return result


def _callee(node: Any) -> int:
    return int(node.called_computation_ids[0])
