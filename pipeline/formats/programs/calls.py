"""Inlining a module's calls, so that a layout can be traced through them as the compiler does.

jaxlib inlines only MLIR, and a round trip through that loses the instructions' names and layouts.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import Any

from pipeline.formats.hlo_schema import all_instructions, entry_computation, message_class
from pipeline.formats.npz_schema import check_limits


def inline_calls(module: Any) -> Any:
    """Return a module in which each `call` is replaced by the instructions that it calls.

    An instruction that is copied more than once gets the names of its calls in front of its own.
    """
    call_counts: Counter[int] = Counter()  # by the callee's ID
    kept_ids = set()  # computations that stay, such as a loop's body
    for node in all_instructions(module):
        if node.opcode == "call":
            call_counts[_callee_id(node)] += 1
        else:
            kept_ids.update(node.called_computation_ids)
    if not call_counts:
        return module
    entry_id = entry_computation(module).id
    kept_ids.add(entry_id)
    sizes = _inlined_sizes(module)
    check_limits({"nodes": sum(sizes[kept_id] for kept_id in kept_ids)})

    inliner = _Inliner(module, copy_counts=call_counts + Counter(kept_ids))
    result = message_class("HloModuleProto")(
        name=module.name, entry_computation_id=entry_id, stack_frame_index=module.stack_frame_index
    )
    for source in module.computations:
        if source.id in kept_ids:
            target = result.computations.add(name=source.name, id=source.id)
            target.root_id = inliner.copy(source, target, arguments=None, prefix="")
    return result


class _Inliner:
    """Copies computations without their calls, and numbers the instructions anew."""

    def __init__(self, module: Any, copy_counts: Counter[int]) -> None:
        """`copy_counts` says, by ID, in how many places each computation is used."""
        self._computations = {computation.id: computation for computation in module.computations}
        self._copy_counts = copy_counts
        self._unused_ids = count()

    def copy(self, source: Any, target: Any, arguments: Sequence[int] | None, prefix: str) -> int:
        """Append the instructions of `source` to `target`, and return the new ID of its root.

        If `source` is being called, the IDs in `arguments` take the place of its parameters.
        """
        new_ids: dict[int, int] = {}
        for node in source.instructions:
            operand_ids = [new_ids[operand_id] for operand_id in node.operand_ids]
            if node.opcode == "parameter" and arguments is not None:
                new_ids[node.id] = arguments[node.parameter_number]
            elif node.opcode == "call":
                callee = self._computations[_callee_id(node)]
                is_shared = self._copy_counts[callee.id] > 1
                callee_prefix = f"{prefix}{node.name}/" if is_shared else prefix
                new_ids[node.id] = self.copy(callee, target, operand_ids, callee_prefix)
            else:
                new_node = target.instructions.add()
                new_node.CopyFrom(node)
                new_node.id = next(self._unused_ids)
                new_node.name = prefix + node.name
                new_node.operand_ids[:] = operand_ids
                new_ids[node.id] = new_node.id
        return new_ids[source.root_id]


def _inlined_sizes(module: Any) -> dict[int, int]:
    """Return, by ID, the most instructions that each computation will have once it is inlined."""
    sizes: dict[int, int] = {}
    for computation in module.computations:  # callees come first
        sizes[computation.id] = sum(
            sizes[_callee_id(node)] if node.opcode == "call" else 1
            for node in computation.instructions
        )
    return sizes


def _callee_id(node: Any) -> int:
    return int(node.called_computation_ids[0])
