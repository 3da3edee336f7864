"""The rerankers' columns, in words."""

import re

_WORDS = {
    "network": "the networks' effect",
    "network_gap": "the networks' score, over their best",
    "prior_cost": "untrained cost",
    "output_prior_cost": "untrained cost of the output's layout",
    "operand_prior_cost": "untrained cost of the operands' layouts",
    "padded_multiply_adds": "multiply-adds lost to padding",
    "padded_bytes": "bytes lost to padding",
    "moved_bytes": "bytes whose minor axis moves",
    "output_rejected": "the search rejected its output layout",
    "option_rejected": "the search rejected the option",
    "output_rarity": "how rare its output layout is",
    "option_rarity": "how rare the option is",
    "search_evidence": "the evidence of a search",
    "sites": "nodes in the tied group",
    "byte_share": "the group's share of the bytes",
    "multiply_add_share": "the group's share of the multiply-adds",
    "is_reshape": "the group's share of reshapes",
    "copied_bytes": "bytes copied between layouts",
    "copies": "number of copies",
    "paired_output_rejected": "the default file's search rejected its output layout",
    "paired_option_rejected": "the default file's search rejected the option",
    "familiarity": "how familiar the graph is",
    "network_rank": "its effect on the networks' rank",
    "rule": "time by the tile rule",
    "rule_over_bytes": "time by the tile rule, per byte",
    "steps": "number of steps",
    "rereading": "how often operands are read again",
    "step_bytes": "memory of one step",
    "nodes": "nodes in the kernel",
    "given": "has a layout",
    "tile": "tile size",
    "count": "number of tiles",
    "tiles": "number of tiles in all",
    "volume": "tile volume",
    "remainder": "empty part of the last tile",
    "waste": "padding to whole tiles",
    "minor_size": "size of the minor axis",
    "second_size": "size of the second axis",
    "minor_moved": "minor axis moves",
    "second_moved": "second axis moves",
    "padding_over_swapped": "padding, over that with the axes swapped",
}
_TENSORS = {
    "output": "output",
    "kernel": "second operand",
    "lhs": "first operand",
    "rhs": "second operand",
}
_QUALIFIERS = {
    "standardised": "against the graph's other options",
    "relative": "against the other configs",
    "difference": "against another config",
    "products": "over products",
    "products_by_work": "over products, by work",
    "reshapes_by_work": "over reshapes, by work",
}
_BOUNDS = [*(f"bound {axis + 1}" for axis in range(6)), "bounds' sum", "bounds' product"]


def in_words(column: str) -> str:
    parts = column.split(".")
    qualifiers = [_QUALIFIERS[part] for part in parts[1:] if part in _QUALIFIERS]
    name = "_".join(parts[: len(parts) - len(qualifiers)])
    return ", ".join([_described(name), *qualifiers])


def _described(name: str) -> str:
    if name in _WORDS:
        return _WORDS[name]
    if numbered := re.fullmatch(r"(.+)_(\d+)", name):
        stem, number = numbered[1], int(numbered[2])
        if stem == "bounds":
            return f"{('kernel', 'output', 'input')[number // 8]} {_BOUNDS[number % 8]}"
        if stem.startswith("operand_"):
            return _described(stem.replace("operand", ("lhs", "rhs")[number], 1))
        return f"{_described(stem)} on axis {number + 1} from the minor"
    tensor, _, rest = name.partition("_")
    if tensor in _TENSORS and rest:
        return f"{_TENSORS[tensor]}: {_WORDS.get(rest, rest.replace('_', ' '))}"
    return name.replace("_", " ")
