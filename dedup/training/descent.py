"""Gradient descent for a tower, whose large tables change a few rows at a time."""

from typing import Any, NamedTuple

import torch
from torch import nn

WARM_UP = 0.02


class Rates(NamedTuple):
    network: float
    tables: float


class Descent:
    def __init__(self, module: nn.Module, rates: Rates) -> None:
        tables = [part.weight for part in module.modules() if isinstance(part, nn.Embedding)]
        rest = [weight for weight in module.parameters() if all(weight is not t for t in tables)]
        self._optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(rest, rates.network, betas=(0.9, 0.99), weight_decay=0.02, fused=True)
        ]
        if tables:
            self._optimisers.append(torch.optim.SparseAdam(tables, rates.tables, betas=(0.8, 0.99)))

    def step(self, loss: torch.Tensor, elapsed: float) -> None:
        """`elapsed` runs from 0 to 1 over the whole training."""
        loss.backward()
        for optimiser in self._optimisers:
            pace = min(elapsed / WARM_UP, 1, 1.5 * (1 - elapsed))
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * pace
            optimiser.step()
            optimiser.zero_grad()

    def state(self) -> list[dict[str, Any]]:
        return [optimiser.state_dict() for optimiser in self._optimisers]

    def resume(self, states: list[dict[str, Any]]) -> None:
        for optimiser, state in zip(self._optimisers, states, strict=True):
            optimiser.load_state_dict(state)
