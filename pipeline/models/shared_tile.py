"""The tile network of `model=shared`: the graph runs once per kernel, and configs join late."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from pipeline.features.example import Example
from pipeline.graph.neighbours import ROLES
from pipeline.models.collator import Collator
from pipeline.models.device import indices
from pipeline.models.footprint import Footprint
from pipeline.models.layers import mlp
from pipeline.models.network import Inputs
from pipeline.models.shared_blocks import Settings, SharedTrunk, States
from pipeline.models.sparse import SparseMatrix
from pipeline.models.whole import Kernels, collate_kernels, joined_edges

_RULE = "rule_over_bytes"


@dataclass(frozen=True)
class TileBatch:
    kernels: Kernels
    layers: Sequence[States]


class SharedTile(SharedTrunk):
    """score = head(h + mlp(h)), where h = gelu(config * (1 + scale(kernel)) + shift(kernel)).

    The kernel scales the config's vector, since what a tile size costs depends on the operation.
    With `readout=excess` this is added to the untrained rule.
    """

    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(options, inputs, attention=False)
        width = options.width
        self.kernel = nn.Linear(2 * width, 2 * width)
        self.config = mlp(len(inputs.config_columns), width, width)
        self.mixer = mlp(width, width, width)
        self.head = nn.Linear(width, 1)
        self.rule = None  # the column that an untrained network ranks by
        if options.readout == "excess" and _RULE in inputs.config_columns:
            self.rule = inputs.config_columns.index(_RULE)
            nn.init.zeros_(self.head.weight)

    def forward(self, batch: TileBatch) -> Tensor:
        kernels, graphs = batch.kernels, batch.kernels.graphs
        x = self.embed_nodes(graphs.opcode, graphs.node_columns, graphs.node_layout)
        for block, states in zip(self.blocks, batch.layers, strict=True):
            x = self.run(block, x, states)
        x = self.norm(x)
        pooled = self.kernel(torch.cat([graphs.mean(x), graphs.max(x)], dim=-1))
        scale, shift = pooled.index_select(0, kernels.kernel).chunk(2, dim=-1)  # (configs, width)
        config = self.config(self.config_scaler(kernels.config_columns))
        joined = gelu(torch.addcmul(shift, config, 1 + scale))
        scores: Tensor = self.head(joined + self.mixer(joined)).squeeze(-1)
        return scores if self.rule is None else scores + kernels.config_columns[:, self.rule]

    def collator(self) -> "TileCollator":
        footprint = Footprint(8 * self.options.width + 3 * len(self.inputs.config_columns))
        return TileCollator(self.inputs.features, self.device, footprint, self.options.rounds)


@dataclass(frozen=True)
class TileCollator(Collator[TileBatch]):
    rounds: int

    def collate(self, examples: Sequence[Example], memory: float) -> TileBatch:
        edges = joined_edges(examples)
        nodes = np.arange(sum(len(example.opcode) for example in examples))
        heard = [np.stack([nodes, nodes]), edges.T, edges.T[::-1]]  # by role: (listener, speaker)
        messages = SparseMatrix.from_entries(
            np.concatenate([listener for listener, _ in heard]),
            np.concatenate([speaker * ROLES + role for role, (_, speaker) in enumerate(heard)]),
            np.concatenate([1 / np.bincount(listener)[listener] for listener, _ in heard]),
            (len(nodes), len(nodes) * ROLES),
            self.device,
        )
        family = indices(nodes, self.device)
        rounds = [States(family, None, None, messages)] * self.rounds
        return TileBatch(
            collate_kernels(self, examples), [States(family, None, None, None), *rounds]
        )
