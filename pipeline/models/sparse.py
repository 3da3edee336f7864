"""A constant sparse matrix to multiply by, for passing messages and pooling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from pipeline.support.arrays import Floats, Ints, starts


class SparseMatrix:
    """A CSR matrix that keeps its transpose, which torch would rebuild in every backward pass."""

    def __init__(
        self, row_start: Ints, column: Ints, weight: Floats, width: int, device: torch.device
    ) -> None:
        self._arrays = (
            row_start.astype(np.int32),
            column.astype(np.int32),
            weight.astype(np.float32),
        )
        self._tensors = [torch.from_numpy(array).to(device) for array in self._arrays]
        self._height = len(row_start) - 1
        self._width = width
        self._device = device
        self._transpose: Self | None = None
        self.nbytes = 2 * sum(array.nbytes for array in self._arrays)  # with the transpose

    @classmethod
    def from_entries(
        cls, row: Ints, column: Ints, weight: Floats, shape: tuple[int, int], device: torch.device
    ) -> Self:
        height, width = shape
        order = np.argsort(row, kind="stable")
        row_start = starts(np.bincount(row, minlength=height))
        return cls(row_start, column[order], weight[order], width, device)

    @classmethod
    def mean(cls, row: Ints, column: Ints, shape: tuple[int, int], device: torch.device) -> Self:
        """Return the matrix that gives each row the mean of its columns, or 0 if it has none."""
        return cls.from_entries(row, column, 1 / np.bincount(row)[row], shape, device)

    def transpose(self) -> Self:
        """Return the transpose, which is built on the first call."""
        if self._transpose is None:
            from scipy.sparse import csr_array  # slow to import, and scoring does without

            row_start, column, weight = self._arrays
            csc = csr_array((weight, column, row_start), shape=(self._height, self._width)).tocsc()
            self._transpose = type(self)(
                csc.indptr, csc.indices, csc.data, self._height, self._device
            )
        return self._transpose

    def __matmul__(self, x: Tensor) -> Tensor:
        """Multiply `x` (width, ...) into (height, ...), in float32."""
        return self.multiply(x.float())

    def multiply(self, x: Tensor) -> Tensor:
        """Multiply `x` (width, ...) into (height, ...), in the precision of `x`."""
        if x.ndim != 2:
            product = self.multiply(x.reshape(len(x), x.shape[1:].numel()))
            return product.view(len(product), *x.shape[1:])
        if not x.requires_grad:
            return self._multiply_matrix(x)
        return cast("Tensor", _Product.apply(x, self))  # type: ignore[no-untyped-call]

    def _multiply_matrix(self, x: Tensor) -> Tensor:
        # embedding_bag is a CSR product under another name, and the fastest one on a CPU.
        row_start, column, weight = self._tensors
        return torch.nn.functional.embedding_bag(
            column,
            x.contiguous(),
            row_start,
            mode="sum",
            per_sample_weights=weight.to(x.dtype),
            include_last_offset=True,
        )


@dataclass(frozen=True)
class SparseRows:
    """A matrix too large to keep. Each product makes its rows anew, a few at a time."""

    build_rows: Callable[[slice], SparseMatrix]
    blocks: Sequence[slice]

    def __matmul__(self, x: Tensor) -> Tensor:
        return torch.cat([self.build_rows(rows) @ x for rows in self.blocks])


class _Product(torch.autograd.Function):
    """It computes `matrix @ x`, and the gradient as a product with the kept transpose.

    Against autograd's gradient of `embedding_bag`, it saves 27 % of the default model's training
    step on a BERT, and 15 % on efficientnet.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.matrix = matrix
        return matrix._multiply_matrix(x.detach())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.transpose()._multiply_matrix(gradients[0]), None
