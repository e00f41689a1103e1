"""The default head of the published networks, which aligns the two questions word by word."""

import torch
from torch import nn
from torch.nn import functional

from dedup.models.device import padded_matmul
from dedup.models.published.network import (
    LEXICAL_FEATURES,
    PAD,
    TYPICAL_IDF,
    EncodedBatch,
    PairNetwork,
    is_unshared,
    lexical_features,
)
from dedup.models.tokens import PackedTokens

WIDTH, HIDDEN = 128, 256
WINDOW = 3  # words
SHARPNESS = 10  # of the attention, at first
MASKED = -1e4


class AlignmentHead(nn.Module):
    """Compares each word with what it attends to in the other question, as RE2 does.

    A tower embeds one question without the other, so it cannot know which of its words decide.
    The logit is the same for either order of the two.
    """

    def __init__(self, dimensions: int, tower_size: int, cosines: int, dropout: float) -> None:
        super().__init__()
        self.project = _Dense(dimensions, WIDTH)
        self.context = _Dense(WINDOW * WIDTH, WIDTH)
        self.sharpness = nn.Parameter(torch.ones(()))
        self.fuse, self.flags = _Dense(3 * WIDTH, WIDTH), nn.Linear(3, WIDTH)
        self.aggregate = _Dense(WINDOW * WIDTH, WIDTH)
        self.tower = nn.Linear(tower_size, WIDTH)
        self.layers = nn.Sequential(
            nn.Dropout(dropout),
            nn.Linear(3 * 3 * WIDTH + cosines + LEXICAL_FEATURES, HIDDEN),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(HIDDEN, 1),
        )

    def forward(
        self, network: PairNetwork, one: EncodedBatch, other: EncodedBatch, cosines: torch.Tensor
    ) -> torch.Tensor:
        """Each pair's logit. `cosines` are the tower's own comparisons of the two."""
        words = torch.cat([one.words, other.words])
        vectors = network.vectors(torch.cat([one.features, other.features]))
        tower = self.tower(vectors * vectors.shape[1] ** 0.5).float()
        a, b = torch.cat([self._align(network, words), tower], dim=1).chunk(2)
        summary = torch.cat([cosines, lexical_features(one.words, other.words, network.idf)], dim=1)
        inputs = torch.cat([a + b, (a - b).abs(), a * b, 4 * summary - 2], dim=1)
        logits: torch.Tensor = self.layers(inputs)
        return logits[:, 0].float()

    def _align(self, network: PairNetwork, words: torch.Tensor) -> torch.Tensor:
        """Align each text's words with its counterpart's, and pool the comparisons.

        Each text in the first half of the batch is paired with the same row of the second half.
        """
        is_word, half = words != PAD, len(words) // 2
        places = is_word.flatten().nonzero()[:, 0]
        tokens = PackedTokens(words.flatten()[places], is_word.sum(1))
        distinct, rows = tokens.ids.unique(return_inverse=True)
        embedded = functional.layer_norm(network.embedding(distinct), [len(self.project.weight)])
        states = self.project(embedded).index_select(0, rows)
        states = states + self.context(_windows(states, tokens)).relu()

        keys = functional.normalize(states)
        padded = keys.new_zeros(words.numel(), WIDTH).index_copy(0, places, keys)
        ours, theirs = padded.unflatten(0, (2, half, -1))
        with torch.autocast(words.device.type, enabled=False):
            cosines = ours @ theirs.mT
            cosines = torch.cat([cosines, cosines.mT]).flatten(0, 1).index_select(0, places)
            is_theirs = is_word.roll(half, 0)[tokens.text_index]
            logits = (cosines * (SHARPNESS * self.sharpness)).where(is_theirs, MASKED)
        # Each token sums its counterpart's tokens, so no work goes to padding.
        token, position = is_theirs.nonzero().T
        starts, lengths = (
            values.roll(half)[tokens.text_index] for values in (tokens.starts, tokens.lengths)
        )
        aligned = functional.embedding_bag(
            starts[token] + position,
            states,
            lengths.cumsum(0) - lengths,
            mode="sum",
            per_sample_weights=logits.softmax(1)[token, position],
        )

        flags = [
            is_unshared(words, words.roll(half, 0)).flatten()[places],
            network.idf[tokens.ids] / TYPICAL_IDF,
            (cosines * is_theirs).amax(1),
        ]
        compared = self.fuse(torch.cat([states, states - aligned, states * aligned], dim=1))
        compared = (compared + self.flags(torch.stack(flags, dim=1))).relu()
        compared = compared + self.aggregate(_windows(compared, tokens)).relu()
        mean = tokens.sum_per_text(compared) / tokens.lengths.clamp(min=1)[:, None]
        return torch.cat([tokens.max_per_text(compared), mean], dim=1)


class _Dense(nn.Module):
    """A linear layer for inputs whose number of rows changes with every batch."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) / (2 * inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return padded_matmul(rows, self.weight) + self.bias


def _windows(states: torch.Tensor, tokens: PackedTokens) -> torch.Tensor:
    """Each token's state between those of its neighbours, which are zero beyond its text."""
    is_joined = (tokens.positions > 0)[:, None]  # to the token before
    before, after = states.roll(1, 0) * is_joined, (states * is_joined).roll(-1, 0)
    return torch.cat([before, states, after], dim=1)
