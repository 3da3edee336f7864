"""Working out from shapes how a dot or a convolution combines its two operands.

The npz files keep neither operand order nor dot dimension numbers.
"""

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
    """The ways that the two shapes can give `output`, the likeliest first."""
    solutions = [
        *(Dot(False, *axes) for axes in _dot_axes(first, second, output)),
        *(Dot(True, *axes) for axes in _dot_axes(second, first, output)),
    ]
    # An outer product is believed only where nothing else fits.
    contracting = [dot for dot in solutions if dot.lhs_contracting]
    return tuple(sorted(contracting or solutions, key=_unlikeliness))


def _unlikeliness(dot: Dot) -> tuple[int, int, int, Dot]:
    # Most dots are [..., m, k] x [..., k, n], with their batch axes leading on both sides.
    late_lhs_early_rhs = sum(dot.rhs_contracting) - sum(dot.lhs_contracting)
    return len(dot.lhs_contracting), sum(dot.lhs_batch + dot.rhs_batch), late_lhs_early_rhs, dot


def _dot_axes(lhs: Shape, rhs: Shape, output: Shape) -> Iterator[tuple[Axes, Axes, Axes, Axes]]:
    """A dot's output has the batch axes, then the free lhs axes, then the free rhs axes."""
    for contracted in range(min(len(lhs), len(rhs)) + 1):
        batch = len(lhs) + len(rhs) - len(output) - 2 * contracted
        split = len(lhs) - contracted
        if not 0 <= batch <= min(split, len(rhs) - contracted):
            continue
        for lhs_batch, lhs_rest in _matches(lhs, output[:batch], output[batch:split]):
            for rhs_batch, rhs_rest in _matches(rhs, output[:batch], output[split:]):
                for paired in permutations(rhs_rest):
                    if _sizes(lhs, lhs_rest) == _sizes(rhs, paired):
                        yield lhs_rest, paired, lhs_batch, rhs_batch
                        break  # the pairing of equal sizes changes no feature


def _matches(shape: Shape, batch: Shape, free: Shape) -> Iterator[tuple[Axes, Axes]]:
    """Choices of batch axes, each with the axes that are then neither batch nor free."""
    for free_axes in combinations(range(len(shape)), len(free)):
        if _sizes(shape, free_axes) == free:
            others = [axis for axis in range(len(shape)) if axis not in free_axes]
            for chosen in combinations(others, len(batch)):
                rest = tuple(axis for axis in others if axis not in chosen)
                orders = (each for each in permutations(chosen) if _sizes(shape, each) == batch)
                # Six equal sizes have 720 orders. A second is enough to show the ambiguity.
                yield from ((order, rest) for order in islice(orders, 2))


def convolution_fits(feat: Sequence[int], image: Shape, kernel: Shape, output: Shape) -> bool:
    """Whether the node with these features can take `image` first and `kernel` second."""
    window = feat[columns.WINDOW_REVERSED] + feat[columns.WINDOW_NOT_REVERSED]
    spatial = feat[columns.KERNEL_SPATIAL][:window]
    try:
        return (
            _sizes(kernel, spatial) == tuple(feat[columns.WINDOW_SIZE][: len(spatial)])
            and kernel[feat[columns.KERNEL_OUTPUT]] == output[feat[columns.OUTPUT_FEATURE]]
            and image[feat[columns.INPUT_FEATURE]]
            == kernel[feat[columns.KERNEL_INPUT]] * feat[columns.FEATURE_GROUPS]
            and image[feat[columns.INPUT_BATCH]]
            == output[feat[columns.OUTPUT_BATCH]] * feat[columns.BATCH_GROUPS]
        )
    except IndexError:
        return False


def _sizes(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(map(shape.__getitem__, axes))
