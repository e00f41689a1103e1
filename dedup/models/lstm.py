"""An LSTM over packed tokens.

It gives the results of torch.nn.LSTM in a third of the time on a CPU, because it projects each
distinct word to the gates only once, and spends nothing on padding.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import nn

from dedup.models.device import padded_matmul, to_device

GATES = 4  # input, forget, cell and output


class Channel(NamedTuple):
    table: torch.Tensor  # each distinct embedding once
    rows: torch.Tensor  # each token's row of the table


class Lstm(nn.Module):
    def __init__(self, widths: Sequence[int], units: int, directions: int) -> None:
        super().__init__()
        self.widths, self.units, self.directions = list(widths), units, directions
        self.entry = nn.Parameter(torch.empty(sum(widths), directions * GATES * units))
        self.recurrence = nn.Parameter(torch.empty(directions, units, GATES * units))
        self.bias = nn.Parameter(torch.zeros(directions, GATES, units))
        nn.init.xavier_uniform_(self.entry)
        for weights in self.recurrence.data:
            nn.init.orthogonal_(weights)
        self.bias.data[:, 1] = 1  # the forget gate starts open

    def forward(self, channels: Sequence[Channel], lengths: torch.Tensor) -> torch.Tensor:
        """Return the states by token, direction and unit.

        `lengths` on the host spares a GPU a wait.
        """
        order, batch_sizes = self._step_order(lengths)
        if not batch_sizes:
            return self.entry.new_zeros(0, self.directions, self.units)
        order = to_device(order, self.entry.device)
        directions = torch.arange(self.directions, device=order.device)[:, None]

        inputs = None
        for (table, rows), entry in zip(channels, self.entry.split(self.widths), strict=True):
            parts = padded_matmul(table, entry)
            parts = parts + self.bias.flatten() if inputs is None else parts
            wanted = (rows[order] * self.directions + directions).flatten()
            found = parts.view(-1, GATES * self.units).index_select(0, wanted)
            inputs = found if inputs is None else inputs.add_(found)
        assert inputs is not None

        inputs = inputs.unflatten(0, order.shape)
        with torch.autocast("cuda" if inputs.is_cuda else "cpu", enabled=False):
            states = _recur(inputs, self.recurrence, batch_sizes).flatten(0, 1)
        by_token = order.argsort(dim=1) + directions * order.shape[1]
        return states.index_select(0, by_token.T.flatten()).view(-1, self.directions, self.units)

    def last_states(self, channels: Sequence[Channel], lengths: torch.Tensor) -> torch.Tensor:
        """For each text, the sum of the directions' last states; zero if it has no tokens."""
        states: torch.Tensor = self(channels, lengths)
        texts, ends = lengths.nonzero()[:, 0], lengths.cumsum(0)
        tokens = torch.stack([ends - 1, ends - lengths][: self.directions], dim=1)[texts]
        rows = tokens * self.directions + torch.arange(self.directions, device=lengths.device)
        last = states.flatten(0, 1)[rows].sum(1)
        return last.new_zeros(len(lengths), self.units).index_copy(0, texts, last)

    def _step_order(self, lengths: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
        """The tokens in the order in which each direction reads them, and how many at each step.

        Longer texts come first, so that those still being read are always the first rows.
        """
        longest_first = lengths.argsort(descending=True, stable=True)
        steps = torch.arange(int(lengths.max()), device=lengths.device)
        is_running = steps[:, None] < lengths[longest_first]
        step, rank = is_running.nonzero().T
        ends, sizes = lengths.cumsum(0)[longest_first][rank], lengths[longest_first][rank]
        order = torch.stack([ends - sizes + step, ends - 1 - step][: self.directions])
        return order, is_running.sum(1).tolist()


class _Recurrence(torch.autograd.Function):
    """The loop over time, with a hand-written backward pass, as autograd would copy at each step.

    Tensors are indexed by direction, then by token in the order of `Lstm._step_order`.
    """

    @staticmethod
    def forward(
        context: Any, inputs: torch.Tensor, weights: torch.Tensor, batch_sizes: list[int]
    ) -> torch.Tensor:
        gates = inputs.clone()
        cells, states = (gates.new_empty(*gates.shape[:2], weights.shape[1]) for _ in range(2))
        for now, before in _steps(batch_sizes):
            if before:
                gates[:, now].baddbmm_(states[:, before], weights)
            input_gate, forget_gate, cell_gate, output_gate = (
                gates[:, now].sigmoid_().chunk(GATES, dim=2)
            )
            # One sigmoid serves all four: tanh(x) is 2 sigmoid(2x) - 1, and weights can double.
            cell = torch.mul(input_gate, 2 * cell_gate - 1, out=cells[:, now])
            if before:
                cell.addcmul_(forget_gate, cells[:, before])
            torch.mul(output_gate, cell.tanh(), out=states[:, now])
        context.save_for_backward(gates, cells, states, weights)
        context.batch_sizes = batch_sizes
        return states

    @staticmethod
    def backward(context: Any, *upstream: Any) -> tuple[torch.Tensor, torch.Tensor, None]:
        gates, cells, states, weights = context.saved_tensors
        input_gate, forget_gate, cell_gate, output_gate = gates.chunk(GATES, dim=2)
        steps, cell_tanh = _steps(context.batch_sizes), cells.tanh()
        grad_states, grad_cells = upstream[0].clone(), torch.zeros_like(cells)
        state_by_cell = output_gate * (1 - cell_tanh.square())
        grad_gates = gates.addcmul(gates, gates, value=-1)
        grad_input, grad_forget, grad_cell_gate, grad_output = grad_gates.chunk(GATES, dim=2)
        grad_input.mul_(2 * cell_gate - 1)
        grad_cell_gate.mul_(2 * input_gate)
        grad_output.mul_(cell_tanh)

        earlier_states, transposed = torch.zeros_like(states), weights.mT.contiguous()
        for now, before in reversed(steps):
            grad_cell = grad_cells[:, now].addcmul_(grad_states[:, now], state_by_cell[:, now])
            grad_gates[:, now].unflatten(2, (GATES, -1))[:, :, :-1].mul_(grad_cell[:, :, None])
            grad_output[:, now].mul_(grad_states[:, now])
            grad_forget[:, now].mul_(cells[:, before] if before else 0)
            if before:
                grad_cells[:, before] = grad_cell * forget_gate[:, now]
                grad_states[:, before].baddbmm_(grad_gates[:, now], transposed)
                earlier_states[:, now] = states[:, before]
        return grad_gates, earlier_states.mT @ grad_gates, None


_recur: Callable[..., torch.Tensor] = _Recurrence.apply


def _steps(batch_sizes: Sequence[int]) -> list[tuple[slice, slice | None]]:
    """Each step's tokens, and the tokens of the same texts a step before."""
    starts = list(accumulate(batch_sizes, initial=0))
    return [
        (
            slice(starts[step], starts[step] + count),
            slice(starts[step - 1], starts[step - 1] + count) if step else None,
        )
        for step, count in enumerate(batch_sizes)
    ]
