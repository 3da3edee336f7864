"""Muon (Jordan et al., 2024): a hidden matrix moves along its orthogonalised momentum.

Cost terms differ in size ten thousandfold, so a few directions rule each gradient. Giving every
direction the same step lets the small effects, which decide tau, be learnt beside the large ones.
torch's own Muon computes in bfloat16, a matrix at a time, which on a CPU costs as much as the step.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # the authors' quintic
_NEWTON_SCHULZ_STEPS = 5
_MIN_MATRIX_SIDE = 16  # a matrix with fewer rows is a head's, which must start gently from 0
_UPDATE_RMS = 0.4  # of an update's entries, in learning rates; AdamW's is about 0.2


class Muon(torch.optim.AdamW):
    """It updates the hidden matrices, and leaves heads, embeddings, norms and biases to AdamW."""

    def __init__(self, network: nn.Module, rate: float, weight_decay: float) -> None:
        super().__init__(network.parameters(), rate, weight_decay=weight_decay, fused=True)
        self._matrices_by_shape = defaultdict(list)
        for layer in network.modules():
            if isinstance(layer, nn.Linear) and min(layer.weight.shape) >= _MIN_MATRIX_SIDE:
                # Under quantisation-aware training, `weight` is computed from the parameter.
                (matrix,) = (parameter for parameter in layer.parameters() if parameter.ndim == 2)
                self._matrices_by_shape[matrix.shape].append(matrix)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for same_shape in self._matrices_by_shape.values():
            matrices = [matrix for matrix in same_shape if matrix.grad is not None]
            if matrices:
                self._update_matrices(matrices)
        return super().step(closure)

    def _update_matrices(self, matrices: Sequence[Tensor]) -> None:
        """Take a step for matrices of one shape, which are orthogonalised as one batch."""
        rate = self.param_groups[0]["lr"]
        decay = self.param_groups[0]["weight_decay"]
        step_size = rate * _UPDATE_RMS * max(matrices[0].shape) ** 0.5
        gradients = torch.stack([self._add_momentum(matrix) for matrix in matrices])
        for matrix, update in zip(matrices, orthogonalise(gradients), strict=True):
            matrix.mul_(1 - rate * decay).sub_(update, alpha=step_size)
            matrix.grad = None  # so that AdamW passes it over

    def _add_momentum(self, matrix: Tensor) -> Tensor:
        """Update the matrix's momentum, and return its gradient with Nesterov's look-ahead."""
        assert matrix.grad is not None
        state = self.state[matrix]
        if not state:
            state["step"] = torch.zeros(())  # AdamW loads only a state that has this
            state["momentum"] = torch.zeros_like(matrix)
        momentum = state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
        return matrix.grad.lerp(momentum, _MOMENTUM)


def orthogonalise(x: Tensor) -> Tensor:
    """Return the matrices `x` (matrices, rows, columns) with their singular values near 1."""
    if x.shape[1] > x.shape[2]:
        return orthogonalise(x.mT).mT
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        polynomial = gram.baddbmm(gram, gram, beta=b, alpha=c)  # b G + c G G
        x = x.baddbmm(polynomial, x, beta=a)  # a x + (b G + c G G) x
    return x
