"""The pairs of layouts under which a reshape moves no data, so that XLA calls it a bitcast.

A layout here is a tuple of axes, with the minor axis first.
"""

from functools import cache
from itertools import accumulate, permutations
from operator import mul

import numpy as np

from pipeline.features.product_shapes import Axes, Shape


@cache
def bitcast_layouts(output: Shape, operand: Shape) -> tuple[tuple[Axes, Axes], ...]:
    """Return sorted pairs of the output's layout and the operand's.

    There is a pair for each choice of the simpler tensor's two minor axes that the other tensor can
    match. If it can match none, the usual order is tried.
    """
    simple, other = sorted([output, operand], key=_complexity)

    def find_pairs(minor_choices: list[Axes]) -> set[tuple[Axes, Axes]]:
        pairs = set()
        for minor_axes in minor_choices:
            layout = _complete_layout(simple, minor_axes)
            other_axes = _match_layout(simple, layout, len(minor_axes), other)
            if other_axes is not None:
                other_layout = _complete_layout(other, other_axes)
                pairs.add((layout, other_layout) if simple == output else (other_layout, layout))
        return pairs

    pairs = find_pairs(list(permutations(range(len(simple)), 2)))
    if not pairs:
        pairs = find_pairs([()])
    return tuple(sorted(pairs))


def _complexity(shape: Shape) -> tuple[int, int]:
    return len(shape) - shape.count(1), len(shape)


def _complete_layout(shape: Shape, minor_axes: Axes) -> Axes:
    """Append the other axes in the usual order, with those of size 1 last."""
    rest = [axis for axis in reversed(range(len(shape))) if axis not in minor_axes]
    return (*minor_axes, *sorted(rest, key=lambda axis: shape[axis] == 1))


def _match_layout(shape: Shape, layout: Axes, chosen_count: int, other: Shape) -> Axes | None:
    """Return the order of `other`'s axes that puts the elements where `layout` does, or None.

    The two shapes split into blocks of equal size, and a block's axes must stay together, in order.
    An axis of size 1 matters only if it is among the first `chosen_count` of the layout.
    """
    blocks, other_blocks = _split_into_blocks(shape, other)
    other_unit_axes = [axis for axis, size in enumerate(other) if size == 1]
    remaining = [
        axis for place, axis in enumerate(layout) if shape[axis] > 1 or place < chosen_count
    ]
    matched: list[int] = []
    while remaining:
        axis = remaining[0]
        if shape[axis] == 1:  # it pads a whole tile, so the other needs such an axis there too
            if not other_unit_axes:
                return None
            matched.append(other_unit_axes.pop(0))
            del remaining[0]
        else:
            block_axes = _axes_in_block(shape, blocks, blocks[axis])
            if remaining[: len(block_axes)] != block_axes:
                return None
            matched += _axes_in_block(other, other_blocks, blocks[axis])
            del remaining[: len(block_axes)]
    return tuple(matched)


def _split_into_blocks(shape: Shape, other: Shape) -> tuple[list[int], list[int]]:
    """Return the block number of each axis of both shapes.

    A block ends wherever the running products of the two shapes' sizes agree.
    """
    products = list(accumulate(shape, mul))
    other_products = list(accumulate(other, mul))
    block_ends = sorted({*products, 1} & {*other_products, 1})
    blocks = np.searchsorted(block_ends, products).tolist()
    other_blocks = np.searchsorted(block_ends, other_products).tolist()
    return blocks, other_blocks


def _axes_in_block(shape: Shape, blocks: list[int], block: int) -> list[int]:
    """Return the block's axes from the last to the first, without those of size 1."""
    axes = reversed(range(len(shape)))
    return [axis for axis in axes if blocks[axis] == block and shape[axis] > 1]
