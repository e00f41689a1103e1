"""Texts as token ids, packed end to end so that no work is spent on padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import torch
from tokenizers import Tokenizer

from dedup.models.cuda import to_device

CHARACTERS_PER_TOKEN = 8  # a generous bound, which spares tokenising text that would be cut


@dataclass(frozen=True)
class Tokens:
    ids: torch.Tensor
    lengths: torch.Tensor

    @classmethod
    def of(cls, texts: Sequence[str], tokenizer: Tokenizer, limit: int) -> Self:
        """The first `limit` tokens of each text. Unknown ones are dropped: they all look alike."""
        unknown = tokenizer.token_to_id(tokenizer.model.unk_token)
        heads = [text[: limit * CHARACTERS_PER_TOKEN] for text in texts]
        rows = [
            [token for token in row.ids[:limit] if token != unknown]
            for row in tokenizer.encode_batch_fast(heads, add_special_tokens=False)
        ]
        ids = torch.from_numpy(np.fromiter(chain.from_iterable(rows), np.int64))
        return cls(ids, torch.tensor([len(row) for row in rows], dtype=torch.int64))

    @property
    def starts(self) -> torch.Tensor:
        return self.lengths.cumsum(0) - self.lengths

    @property
    def owners(self) -> torch.Tensor:
        """For each token, the number of its text."""
        return torch.repeat_interleave(self.lengths)

    @property
    def positions(self) -> torch.Tensor:
        """For each token, its place in its text."""
        return torch.arange(len(self.ids), device=self.ids.device) - self.starts[self.owners]

    def total(self, values: torch.Tensor) -> torch.Tensor:
        """For each text, the sum of its tokens' values."""
        blank = values.new_zeros(len(self.lengths), *values.shape[1:])
        return blank.index_add(0, self.owners, values)

    def select(self, rows: torch.Tensor) -> "Tokens":
        lengths = self.lengths[rows]
        shifts = self.starts[rows] - (lengths.cumsum(0) - lengths)
        places = torch.arange(int(lengths.sum())) + shifts.repeat_interleave(lengths)
        return Tokens(self.ids[places], lengths)

    def split(self, size: int) -> list["Tokens"]:
        """Runs of whole texts, each of about `size` tokens."""
        counts = (self.starts // size).unique_consecutive(return_counts=True)[1]
        lengths = self.lengths.split(counts.tolist())
        ids = self.ids.split([int(part.sum()) for part in lengths])
        return list(map(Tokens, ids, lengths))

    def to(self, device: torch.device) -> "Tokens":
        return Tokens(to_device(self.ids, device), to_device(self.lengths, device))
