"""Counting the memory that a plan will take, while it is being made."""

import math
from dataclasses import dataclass

BYTES_PER_MESSAGE = 64  # an entry of a round's sparse matrix, and the arrays that build it

_BYTES_PER_LABEL = 32  # a config's part in one partition, and the readout's index and value
_BYTES_PER_CHOICE = 2048  # the columns of a site or a link in one state, and the arrays behind them


class OverBudgetError(Exception):
    """The plan would take more memory than it may. The caller plans fewer nodes or configs."""


@dataclass
class Budget:
    """The bytes that a plan, and the network that runs on it, may take."""

    limit: float = math.inf
    bytes_per_state: int = 0
    keeps_messages: bool = True  # scoring can make them a few at a time instead
    spent: float = 0

    def spend(
        self, *, states: int = 0, choices: int = 0, messages: int = 0, labels: int = 0
    ) -> None:
        self.spent += states * self.bytes_per_state + choices * _BYTES_PER_CHOICE
        self.spent += self.keeps_messages * messages * BYTES_PER_MESSAGE + labels * _BYTES_PER_LABEL
        if self.spent > self.limit:
            raise OverBudgetError
