"""One input of the multi-input CNN: batch norm, convolutions and three kinds of pooling."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import nn
from torch.nn import functional

from dedup.models.tokens import Tokens

Chunking = Literal["filters", "positions"]
CHUNKS = 4
MOMENTUM = 0.3  # the paper's 0.7, which Keras counts from the other end
EPSILON = 1e-4  # min-pooling leaves many vectors at zero


def direction(vectors: torch.Tensor) -> torch.Tensor:
    return vectors * (vectors.square().sum(-1, keepdim=True) + EPSILON).rsqrt()


class PooledConvolutions(nn.Module):
    def __init__(
        self,
        dimensions: int,
        windows: Sequence[int],
        filters: int,
        chunks: Chunking,
        dropout: float,
    ) -> None:
        super().__init__()
        self.chunks, self.dropout = chunks, dropout
        self.norm = nn.BatchNorm1d(dimensions, eps=1e-3, momentum=MOMENTUM)
        self.kernels = nn.ParameterList(torch.empty(size, dimensions, filters) for size in windows)
        self.biases = nn.Parameter(torch.zeros(len(windows), filters))
        for kernel in self.kernels:
            bound = (6 / (len(kernel) * (dimensions + filters))) ** 0.5  # Xavier's
            nn.init.uniform_(kernel, -bound, bound)

    def forward(self, embedding: nn.Embedding, tokens: Tokens) -> torch.Tensor:
        """Directions by text, window, pooling and filter.

        The poolings are max, min and, where the positions are chunked, each chunk's max.
        """
        distinct, rows = tokens.ids.unique(return_inverse=True)
        words, tokens = self._normalised(embedding(distinct), rows), Tokens(rows, tokens.lengths)
        pooled = []
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            # A text shorter than the window is padded to fill one.
            counts = (tokens.lengths - len(kernel) + 1).clamp(min=1)
            windows = Tokens(torch.arange(int(counts.sum()), device=rows.device), counts)
            pooled.append(self._pool(_convolve(words, tokens, windows, kernel), bias, windows))
        return direction(torch.stack(pooled, dim=1))

    def _normalised(self, words: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """The distinct words, normalised by the statistics of all the tokens."""
        self.norm.train(self.training and len(rows) > 1)
        places = torch.arange(len(rows), device=rows.device)
        one_of_each = rows.new_zeros(len(words)).scatter_reduce(0, rows, places, "amax")
        normalised: torch.Tensor = self.norm(words.index_select(0, rows))
        return normalised.index_select(0, one_of_each)

    def _pool(self, sums: torch.Tensor, bias: torch.Tensor, windows: Tokens) -> torch.Tensor:
        """ReLU, dropout and pooling. Only the responses that win need a gradient."""
        with torch.no_grad():
            responses = (sums + bias).relu_()
            if self.training:
                # Survivors are not scaled up, since only directions are compared.
                responses.mul_(_random_bytes(responses) >= round(256 * self.dropout))
            best = [_argmax(sign, windows.ids, windows.starts) for sign in (responses, -responses)]
            if self.chunks == "positions":
                quarters = torch.arange(CHUNKS, device=sums.device)
                starts = windows.starts[:, None] + windows.lengths[:, None] * quarters // CHUNKS
                found = _argmax(responses, windows.ids, starts.flatten())
                best += found.unflatten(0, starts.shape).unbind(1)
            places = torch.stack(best, dim=1).flatten(0, 1)
            is_active = responses.gather(0, places).sign_()
        return ((sums.gather(0, places) + bias) * is_active).view(-1, len(best), len(bias))


def _random_bytes(like: torch.Tensor) -> torch.Tensor:
    """Drawn eight at a time, since the draws are what dropout costs."""
    draws = torch.empty(like.numel() // 8 + 1, dtype=torch.int64, device=like.device)
    return draws.random_(-(2**63), None).view(torch.uint8)[: like.numel()].view(like.shape)


def _argmax(values: torch.Tensor, rows: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    """For each run of rows, the row in which each column is greatest; an empty run's first row."""
    max_mode = 2
    found = torch.embedding_bag(values, rows, starts, False, max_mode)[3]
    return found.maximum(starts[:, None])


def _convolve(
    words: torch.Tensor, tokens: Tokens, windows: Tokens, kernel: torch.Tensor
) -> torch.Tensor:
    """Each window's responses.

    A convolution is linear, so a word's part at a place in the window is worked out only once,
    and only if some window has it there. That halves the arithmetic of a batch.
    """
    size, owners = len(kernel), windows.owners
    wanted = windows.positions[:, None] + torch.arange(size, device=words.device)
    window, offset = (wanted < tokens.lengths[owners, None]).nonzero().T
    cells = offset * len(words) + tokens.ids[(tokens.starts[owners, None] + wanted)[window, offset]]

    is_needed = cells.new_zeros(size * len(words)).index_fill(0, cells, 1)
    needed = is_needed.view(size, len(words))
    inputs = words.index_select(0, needed.nonzero()[:, 1])
    if torch.is_autocast_enabled(words.device.type):
        half = torch.get_autocast_dtype(words.device.type)
        inputs, kernel = inputs.to(half), kernel.to(half)
    parts = _multiply(inputs, kernel, needed.sum(1).tolist()).float()
    starts = torch.searchsorted(window.contiguous(), windows.ids)
    return functional.embedding_bag(is_needed.cumsum(0)[cells] - 1, parts, starts, mode="sum")


class _Products(torch.autograd.Function):
    """Each run of rows times its own matrix, with none of the copies that split and cat make."""

    @staticmethod
    def forward(
        context: Any, rows: torch.Tensor, matrices: torch.Tensor, runs: list[int]
    ) -> torch.Tensor:
        context.save_for_backward(rows, matrices)
        context.runs = runs
        products = rows.new_empty(len(rows), matrices.shape[2])
        for run, matrix, out in zip(rows.split(runs), matrices, products.split(runs), strict=True):
            torch.mm(run, matrix, out=out)
        return products

    @staticmethod
    def backward(context: Any, *upstream: Any) -> tuple[torch.Tensor, torch.Tensor, None]:
        rows, matrices = context.saved_tensors
        to_rows, to_matrices = torch.empty_like(rows), torch.empty_like(matrices)
        runs = (whole.split(context.runs) for whole in (rows, upstream[0], to_rows))
        for number, (run, to_product, to_run) in enumerate(zip(*runs, strict=True)):
            torch.mm(to_product, matrices[number].T, out=to_run)
            torch.mm(run.T, to_product, out=to_matrices[number])
        return to_rows, to_matrices, None


_multiply: Callable[..., torch.Tensor] = _Products.apply
