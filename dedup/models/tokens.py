"""Texts as token ids, packed end to end so that no work is spent on padding."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import torch
from tokenizers import Tokenizer
from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer
from torch.nn import functional

from dedup.models.device import to_device
from dedup.text.word_cache import WordCache

CHARACTERS_PER_TOKEN = 8  # a generous bound, to avoid tokenizing text that is then cut
ASCII_PIECE = re.compile(r"[a-z0-9]+|.")  # as BERT's pre-tokenizer splits a word


@dataclass(frozen=True)
class PackedTokens:
    """Many texts' tokens, end to end.

    Sizes are kept on the host, so only `select` waits for a GPU.
    """

    ids: torch.Tensor
    lengths: torch.Tensor
    host_lengths: torch.Tensor | None = None  # a copy, where `lengths` is on a GPU

    @classmethod
    def of(cls, texts: Sequence[str], tokenizer: Tokenizer, limit: int) -> Self:
        """Take each text's first `limit` tokens, but for unknown ones, which all look alike."""
        prefixes = [text[: limit * CHARACTERS_PER_TOKEN] for text in texts]
        if isinstance(tokenizer.pre_tokenizer, BertPreTokenizer):  # never looks across a space
            ids, lengths = _word_cache(tokenizer).convert_batch(prefixes)
        else:
            rows = [t.ids for t in tokenizer.encode_batch_fast(prefixes, add_special_tokens=False)]
            ids = np.array([token for row in rows for token in row], np.int64)
            lengths = np.array(list(map(len, rows)), np.int64)

        whole = cls(torch.from_numpy(ids), torch.from_numpy(lengths))
        unknown = tokenizer.token_to_id(tokenizer.model.unk_token)
        kept = (whole.positions < limit) & (whole.ids != (-1 if unknown is None else unknown))
        return cls(whole.ids[kept], whole.sum_per_text(kept.long()))

    @property
    def lengths_on_host(self) -> torch.Tensor:
        return self.lengths.cpu() if self.host_lengths is None else self.host_lengths

    @cached_property
    def starts(self) -> torch.Tensor:
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def text_index(self) -> torch.Tensor:
        """For each token, the index of its text."""
        return torch.repeat_interleave(self.lengths, output_size=len(self.ids))

    @property
    def positions(self) -> torch.Tensor:
        """For each token, its position in its text."""
        return torch.arange(len(self.ids), device=self.ids.device) - self.starts[self.text_index]

    def sum_per_text(self, values: torch.Tensor) -> torch.Tensor:
        """For each text, the sum of its tokens' values."""
        zeros = values.new_zeros(len(self.lengths), *values.shape[1:])
        return zeros.index_add(0, self.text_index, values)

    def max_per_text(self, values: torch.Tensor) -> torch.Tensor:
        """For each text, the maximum of its tokens' rows; or zeros, if it has no tokens."""
        if values.requires_grad:  # three times as slow, but its backward pass repays that
            rows = torch.arange(len(values), device=values.device)
            return functional.embedding_bag(rows, values, self.starts, mode="max")
        zeros = values.new_zeros(len(self.lengths), values.shape[1])
        text_index = self.text_index[:, None].expand_as(values)
        return zeros.scatter_reduce_(0, text_index, values, "amax", include_self=False)

    def select(self, rows: torch.Tensor) -> "PackedTokens":
        lengths = self.lengths[rows]
        shifts = self.starts[rows] - (lengths.cumsum(0) - lengths)
        indices = torch.arange(int(lengths.sum())) + shifts.repeat_interleave(lengths)
        return PackedTokens(self.ids[indices], lengths)

    def split(self, size: int) -> list["PackedTokens"]:
        """Batches of whole texts, each of about `size` tokens."""
        if len(self.ids) <= size:
            return [self]
        lengths = self.lengths_on_host
        starts = lengths.cumsum(0) - lengths
        counts = (starts // size).unique_consecutive(return_counts=True)[1].tolist()
        ids = self.ids.split([int(part.sum()) for part in lengths.split(counts)])
        return list(map(PackedTokens, ids, self.lengths.split(counts), lengths.split(counts)))

    def to(self, device: torch.device) -> "PackedTokens":
        if self.ids.device == device:
            return self
        ids, lengths = to_device(self.ids, device), to_device(self.lengths, device)
        return PackedTokens(ids, lengths, self.lengths_on_host)


@lru_cache(maxsize=2)
def _word_cache(tokenizer: Tokenizer) -> WordCache:
    """Cache a BERT tokenizer's words. Plain ASCII skips its normalizer, which is the slow part."""
    model, normalizer, vocabulary = tokenizer.model, tokenizer.normalizer, tokenizer.get_vocab()
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    is_uncased = isinstance(normalizer, BertNormalizer) and normalizer.lowercase
    has_shortcut = is_uncased and all("[" in token for token in added)

    def tokenize(word: str) -> list[int]:
        if not (has_shortcut and word.isascii() and word.isprintable() and "[" not in word):
            return list(tokenizer.encode(word, add_special_tokens=False).ids)
        ids, word = [], word.lower()
        for piece in (word,) if word.isalnum() else ASCII_PIECE.findall(word):
            if piece in vocabulary:
                ids.append(vocabulary[piece])
            else:
                ids += [token.id for token in model.tokenize(piece)]
        return ids

    return WordCache(tokenize, " ")
