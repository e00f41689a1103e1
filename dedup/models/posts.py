"""Whole posts through a tower that learned from single sentences, and so reads one at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import torch
from tokenizers import Tokenizer
from torch.nn import functional

from dedup.models.tokens import Tokens
from dedup.models.towers import Reading

SENTENCE_TOKENS = 48  # of a title or a sentence are read
BODY_READ, MOST_SENTENCES = 800, 24  # characters and sentences
FADING = 0.2  # early sentences count more
TINY = 1e-6


class PostReading(NamedTuple):
    vectors: torch.Tensor
    titles: Reading
    bodies: torch.Tensor  # zero for a post without one


@dataclass(frozen=True)
class Posts:
    titles: Tokens
    sentences: Tokens
    bodies: Tokens  # whose ids are rows of `sentences`

    @classmethod
    def of(cls, texts: Sequence[tuple[str, str]], tokenizer: Tokenizer) -> Self:
        """Each body has one sentence to a line."""
        lines = [body[:BODY_READ].splitlines()[:MOST_SENTENCES] for _, body in texts]
        counts = torch.tensor([len(some) for some in lines], dtype=torch.int64)
        return cls(
            Tokens.of([title for title, _ in texts], tokenizer, SENTENCE_TOKENS),
            Tokens.of(list(chain(*lines)), tokenizer, SENTENCE_TOKENS),
            Tokens(torch.arange(int(counts.sum())), counts),
        )

    def select(self, rows: torch.Tensor) -> "Posts":
        bodies = self.bodies.select(rows)
        renumbered = Tokens(torch.arange(len(bodies.ids)), bodies.lengths)
        return Posts(self.titles.select(rows), self.sentences.select(bodies.ids), renumbered)

    def read(self, tower: Callable[[Tokens], Reading]) -> PostReading:
        titles = tower(self.titles)
        if not len(self.sentences.ids):
            return PostReading(titles.vectors, titles, torch.zeros_like(titles.vectors))
        sentences = tower(self.sentences)
        substance = self.sentences.total(sentences.attention)
        weights = substance.clamp(min=TINY).sqrt() / (1 + FADING * self.bodies.positions)
        bodies = functional.normalize(self.bodies.total(sentences.vectors * weights[:, None]))
        # A body counts as much as its title, unless it says less.
        worth = self.bodies.total(substance) / self.titles.total(titles.attention).clamp(min=TINY)
        vectors = titles.vectors + bodies * worth.clamp(max=1)[:, None]
        return PostReading(functional.normalize(vectors), titles, bodies)
