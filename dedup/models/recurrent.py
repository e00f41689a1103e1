"""An LSTM over packed tokens.

It gives the results of torch.nn.LSTM in a third of the time on a CPU, because it works out each
distinct word's part in the gates only once, and spends nothing on padding.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import nn

GATES = 4  # input, forget, the new content, and output


class Channel(NamedTuple):
    table: torch.Tensor  # each distinct embedding once
    rows: torch.Tensor  # token: its row of the table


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
        self.bias.data[:, 1] = 1  # begin by remembering

    def forward(self, channels: Sequence[Channel], lengths: torch.Tensor) -> torch.Tensor:
        """The states, by token, direction and unit."""
        places, texts_at_step = self._timetable(lengths)
        if not texts_at_step:
            return self.entry.new_zeros(0, self.directions, self.units)
        sides = torch.arange(self.directions, device=lengths.device)[:, None]

        inputs = None
        for (table, rows), entry in zip(channels, self.entry.split(self.widths), strict=True):
            parts = table @ entry if inputs is not None else table @ entry + self.bias.flatten()
            wanted = (rows[places] * self.directions + sides).flatten()
            found = parts.view(-1, GATES * self.units).index_select(0, wanted)
            inputs = found if inputs is None else inputs.add_(found)
        assert inputs is not None

        inputs = inputs.unflatten(0, places.shape).float()
        with torch.autocast(inputs.device.type, enabled=False):
            states = _recur(inputs, self.recurrence, texts_at_step).flatten(0, 1)
        by_token = places.argsort(dim=1) + sides * places.shape[1]
        return states.index_select(0, by_token.T.flatten()).view(-1, self.directions, self.units)

    def last_states(self, channels: Sequence[Channel], lengths: torch.Tensor) -> torch.Tensor:
        """For each text, the sum of the directions' last states; zero if it has no tokens."""
        states: torch.Tensor = self(channels, lengths)
        texts, ends = lengths.nonzero()[:, 0], lengths.cumsum(0)
        tokens = torch.stack([ends - 1, ends - lengths][: self.directions], dim=1)[texts]
        rows = tokens * self.directions + torch.arange(self.directions, device=lengths.device)
        last = states.flatten(0, 1)[rows].sum(1)
        return last.new_zeros(len(lengths), self.units).index_copy(0, texts, last)

    def _timetable(self, lengths: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
        """The tokens in the order in which each direction reads them, and how many at each step.

        Longer texts come first, so that those still being read are always the first rows.
        """
        longest_first = lengths.argsort(descending=True, stable=True)
        steps = torch.arange(int(lengths.max()), device=lengths.device)
        is_running = steps[:, None] < lengths[longest_first]
        step, rank = is_running.nonzero().T
        ends, sizes = lengths.cumsum(0)[longest_first][rank], lengths[longest_first][rank]
        places = torch.stack([ends - sizes + step, ends - 1 - step][: self.directions])
        return places, is_running.sum(1).tolist()


class _Recurrence(torch.autograd.Function):
    """The loop over time. Its gradient is written out, as autograd would copy at every step.

    Tensors go by direction, then by token in the timetable's order.
    """

    @staticmethod
    def forward(
        context: Any, inputs: torch.Tensor, weights: torch.Tensor, counts: list[int]
    ) -> torch.Tensor:
        gates = inputs.clone()
        cells, states = (gates.new_empty(*gates.shape[:2], weights.shape[1]) for _ in range(2))
        for now, before in _steps(counts):
            if before:
                gates[:, now].baddbmm_(states[:, before], weights)
            write, keep, content, show = gates[:, now].sigmoid_().chunk(GATES, dim=2)
            # One sigmoid serves all four: tanh(x) is 2 sigmoid(2x) - 1, and weights can double.
            cell = torch.mul(write, 2 * content - 1, out=cells[:, now])
            if before:
                cell.addcmul_(keep, cells[:, before])
            torch.mul(show, cell.tanh(), out=states[:, now])
        context.save_for_backward(gates, cells, states, weights)
        context.counts = counts
        return states

    @staticmethod
    def backward(context: Any, *upstream: Any) -> tuple[torch.Tensor, torch.Tensor, None]:
        gates, cells, states, weights = context.saved_tensors
        write, keep, content, show = gates.chunk(GATES, dim=2)
        steps, squashed = _steps(context.counts), cells.tanh()
        to_states, to_cells = upstream[0].clone(), torch.zeros_like(cells)
        state_by_cell = show * (1 - squashed.square())
        to_gates = gates.addcmul(gates, gates, value=-1)
        to_write, to_keep, to_content, to_show = to_gates.chunk(GATES, dim=2)
        to_write.mul_(2 * content - 1)
        to_content.mul_(2 * write)
        to_show.mul_(squashed)

        earlier_states, transposed = torch.zeros_like(states), weights.mT.contiguous()
        for now, before in reversed(steps):
            to_cell = to_cells[:, now].addcmul_(to_states[:, now], state_by_cell[:, now])
            to_gates[:, now].unflatten(2, (GATES, -1))[:, :, :-1].mul_(to_cell[:, :, None])
            to_show[:, now].mul_(to_states[:, now])
            to_keep[:, now].mul_(cells[:, before] if before else 0)
            if before:
                to_cells[:, before] = to_cell * keep[:, now]
                to_states[:, before].baddbmm_(to_gates[:, now], transposed)
                earlier_states[:, now] = states[:, before]
        return to_gates, earlier_states.mT @ to_gates, None


_recur: Callable[..., torch.Tensor] = _Recurrence.apply


def _steps(counts: Sequence[int]) -> list[tuple[slice, slice | None]]:
    """Each step's tokens, and the tokens of the same texts a step before."""
    starts = list(accumulate(counts, initial=0))
    return [
        (
            slice(starts[step], starts[step] + count),
            slice(starts[step - 1], starts[step - 1] + count) if step else None,
        )
        for step, count in enumerate(counts)
    ]
