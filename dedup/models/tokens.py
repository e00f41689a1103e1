"""Texts as token ids, packed end to end so that no work is spent on padding."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Self

import numpy as np
import torch
from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import BertPreTokenizer
from torch.nn import functional

from dedup.models.cuda import to_device

CHARACTERS_PER_TOKEN = 8  # a generous bound, which spares tokenising text that would be cut


@dataclass(frozen=True)
class Tokens:
    ids: torch.Tensor
    lengths: torch.Tensor

    @classmethod
    def of(cls, texts: Sequence[str], tokenizer: Tokenizer, limit: int) -> Self:
        """The first `limit` tokens of each text. Unknown ones are dropped: they all look alike."""
        # BERT's tokenisers never look across a space, so each distinct word is worked out once.
        splits = -1 if isinstance(tokenizer.pre_tokenizer, BertPreTokenizer) else 0
        heads = [text[: limit * CHARACTERS_PER_TOKEN].split(" ", splits) for text in texts]
        numbers: dict[str, int] = defaultdict(count().__next__)
        words = cls._packed([list(map(numbers.__getitem__, head)) for head in heads])
        encoded = tokenizer.encode_batch_fast(list(numbers), add_special_tokens=False)
        pieces = cls._packed([word.ids for word in encoded]).select(words.ids)

        whole = cls(pieces.ids, words.total(pieces.lengths))
        unknown = tokenizer.token_to_id(tokenizer.model.unk_token)
        kept = (whole.positions < limit) & (whole.ids != (-1 if unknown is None else unknown))
        return cls(whole.ids[kept], whole.total(kept.long()))

    @classmethod
    def _packed(cls, rows: Sequence[Sequence[int]]) -> Self:
        parts = chain.from_iterable(rows), map(len, rows)
        return cls(*(torch.from_numpy(np.fromiter(part, np.int64)) for part in parts))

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

    def greatest(self, values: torch.Tensor) -> torch.Tensor:
        """For each text, the maximum of its tokens' rows; or zeros, if it has no tokens."""
        if values.requires_grad:  # three times as slow, but its gradient more than repays that
            rows = torch.arange(len(values), device=values.device)
            return functional.embedding_bag(rows, values, self.starts, mode="max")
        blank = values.new_zeros(len(self.lengths), values.shape[1])
        owners = self.owners[:, None].expand_as(values)
        return blank.scatter_reduce_(0, owners, values, "amax", include_self=False)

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
