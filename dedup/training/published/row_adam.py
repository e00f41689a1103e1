"""Adam for an embedding table, of which a batch uses a few rows."""

from typing import Any

import torch

DECAY, EPSILON = 0.999, 1e-8


class RowAdam(torch.optim.Optimizer):
    """Moves each word as far as plain Adam would, while touching only the batch's rows.

    Plain Adam, which the papers use, goes on moving a word after its batch, and forgets the size
    of its gradients in between. torch's SparseAdam does neither, so a rare word learns a tenth as
    fast. Here the forgetting is caught up on, and momentum's whole push is given at once.
    """

    def __init__(self, table: torch.Tensor, rate: float) -> None:
        super().__init__([table], {"lr": rate, "steps": 0})
        self.state[table] = {
            "squares": torch.zeros_like(table),
            "last_seen": table.new_zeros(len(table), 1),
        }

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        (table,) = group["params"]
        group["steps"] = now = group["steps"] + 1
        if table.grad is None:
            return
        sparse, state = table.grad.coalesce(), self.state[table]
        rows, gradients = sparse.indices()[0], sparse.values()
        squares = state["squares"].index_select(0, rows) * DECAY ** (now - state["last_seen"][rows])
        squares.addcmul_(gradients, gradients, value=1 - DECAY)
        state["squares"].index_copy_(0, rows, squares)
        state["last_seen"][rows] = now
        sizes = squares.div_(1 - DECAY**now).sqrt_().add_(EPSILON)
        table.index_add_(0, rows, gradients / sizes, alpha=-group["lr"])
