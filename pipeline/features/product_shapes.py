"""Which operand orders and axes fit the shapes of a dot or a convolution."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice, permutations
from typing import NamedTuple

from pipeline.graph import columns

Shape = tuple[int, ...]
Axes = tuple[int, ...]


class Dot(NamedTuple):
    swapped: bool  # the second of the two shapes is the lhs
    lhs_contracting: Axes
    rhs_contracting: Axes
    lhs_batch: Axes
    rhs_batch: Axes


def dot_solutions(first: Shape, second: Shape, output: Shape) -> tuple[Dot, ...]:
    """Return the ways in which the two shapes can give `output`, the likeliest first."""
    solutions = list(_solve_dot(first, second, output, swapped=False))
    solutions += _solve_dot(second, first, output, swapped=True)
    # An outer product is believed only where nothing else fits.
    contracting = [dot for dot in solutions if dot.lhs_contracting]
    return tuple(sorted(contracting or solutions, key=_unlikeliness))


def _unlikeliness(dot: Dot) -> tuple[int, int, int, Dot]:
    # Most dots are [..., m, k] x [..., k, n], with their batch axes leading on both sides.
    late_lhs_early_rhs = sum(dot.rhs_contracting) - sum(dot.lhs_contracting)
    return len(dot.lhs_contracting), sum(dot.lhs_batch + dot.rhs_batch), late_lhs_early_rhs, dot


def _solve_dot(lhs: Shape, rhs: Shape, output: Shape, *, swapped: bool) -> Iterator[Dot]:
    """Yield the solutions for one order of the operands.

    A dot's output has the batch axes, then the free lhs axes, then the free rhs axes.
    """
    for contracted_count in range(min(len(lhs), len(rhs)) + 1):
        batch_count = len(lhs) + len(rhs) - len(output) - 2 * contracted_count
        lhs_end = len(lhs) - contracted_count
        if not 0 <= batch_count <= min(lhs_end, len(rhs) - contracted_count):
            continue
        batch = output[:batch_count]
        lhs_free = output[batch_count:lhs_end]
        rhs_free = output[lhs_end:]
        for lhs_batch, lhs_contracting in _assign_axes(lhs, batch, lhs_free):
            contracted_sizes = _sizes(lhs, lhs_contracting)
            for rhs_batch, rhs_rest in _assign_axes(rhs, batch, rhs_free):
                for rhs_contracting in permutations(rhs_rest):
                    if _sizes(rhs, rhs_contracting) == contracted_sizes:
                        yield Dot(swapped, lhs_contracting, rhs_contracting, lhs_batch, rhs_batch)
                        break  # the pairing of equal sizes changes no feature


def _assign_axes(shape: Shape, batch: Shape, free: Shape) -> Iterator[tuple[Axes, Axes]]:
    """Yield an operand's possible batch axes, each with the axes that are then contracted."""
    for free_axes in combinations(range(len(shape)), len(free)):
        if _sizes(shape, free_axes) != free:
            continue
        other_axes = [axis for axis in range(len(shape)) if axis not in free_axes]
        for batch_axes in combinations(other_axes, len(batch)):
            contracted = tuple(axis for axis in other_axes if axis not in batch_axes)
            orders = (order for order in permutations(batch_axes) if _sizes(shape, order) == batch)
            # Six equal sizes have 720 orders. A second is enough to show the ambiguity.
            for order in islice(orders, 2):
                yield order, contracted


def convolution_fits(feat: Sequence[int], image: Shape, kernel: Shape, output: Shape) -> bool:
    """Return whether the node with these features can take `image` first and `kernel` second."""
    window_rank = feat[columns.WINDOW_REVERSED] + feat[columns.WINDOW_NOT_REVERSED]
    spatial_axes = feat[columns.KERNEL_SPATIAL][:window_rank]
    window = tuple(feat[columns.WINDOW_SIZE][: len(spatial_axes)])
    try:
        input_features = kernel[feat[columns.KERNEL_INPUT]] * feat[columns.FEATURE_GROUPS]
        input_batch = output[feat[columns.OUTPUT_BATCH]] * feat[columns.BATCH_GROUPS]
        return (
            _sizes(kernel, spatial_axes) == window
            and kernel[feat[columns.KERNEL_OUTPUT]] == output[feat[columns.OUTPUT_FEATURE]]
            and image[feat[columns.INPUT_FEATURE]] == input_features
            and image[feat[columns.INPUT_BATCH]] == input_batch
        )
    except IndexError:
        return False


def _sizes(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(map(shape.__getitem__, axes))  # faster than a comprehension, in the innermost loop
