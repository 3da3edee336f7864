"""Muon (Jordan et al., 2024): a hidden matrix moves along its orthogonalised momentum.

Cost terms differ in size ten thousandfold, so a few directions rule each gradient. Giving every
direction the same step lets the small effects, which decide tau, be learnt beside the large ones.
torch's own Muon computes in bfloat16, a matrix at a time, which on a CPU costs as much as the step.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5  # their Newton-Schulz iteration
_NARROWEST = 16  # a matrix with fewer rows is a head's, which must start gently from 0
_RMS = 0.4  # of an update's entries, in learning rates; AdamW's is about 0.2


class Muon(torch.optim.AdamW):
    """Heads, embeddings, norms and biases are left to AdamW."""

    def __init__(self, network: nn.Module, rate: float, weight_decay: float) -> None:
        super().__init__(network.parameters(), rate, weight_decay=weight_decay, fused=True)
        self._by_shape = defaultdict(list)
        for layer in network.modules():
            if isinstance(layer, nn.Linear) and min(layer.weight.shape) >= _NARROWEST:
                # Under quantisation-aware training, `weight` is computed from the parameter.
                (matrix,) = (each for each in layer.parameters() if each.ndim == 2)
                self._by_shape[matrix.shape].append(matrix)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        rate, decay = (self.param_groups[0][key] for key in ("lr", "weight_decay"))
        for shape, alike in self._by_shape.items():
            if matrices := [each for each in alike if each.grad is not None]:
                updates = orthogonalised(torch.stack([self._ahead(each) for each in matrices]))
                for matrix, update in zip(matrices, updates, strict=True):
                    size = rate * _RMS * max(shape) ** 0.5
                    matrix.mul_(1 - rate * decay).sub_(update, alpha=size)
                    matrix.grad = None  # so that AdamW passes it over
        return super().step(closure)

    def _ahead(self, matrix: Tensor) -> Tensor:
        """Its gradient with Nesterov's momentum. AdamW loads a state only if that has a `step`."""
        assert matrix.grad is not None
        if not (state := self.state[matrix]):
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(matrix))
        return matrix.grad.lerp(state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM)


def orthogonalised(x: Tensor) -> Tensor:
    """(matrices, rows, columns) with their singular values brought near 1."""
    if x.shape[1] > x.shape[2]:
        return orthogonalised(x.mT).mT
    a, b, c = _QUINTIC
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
