"""Everything about one question that the search and the classifier need, as one small record."""

from collections.abc import Sequence

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import nn
from torch.nn import functional

from dedup.models import exact_words
from dedup.models.cuda import at_once
from dedup.models.posts import SENTENCE_TOKENS, Posts
from dedup.models.tokens import Tokens
from dedup.models.towers import Reading, Tower
from dedup.records import Text
from dedup.text.boilerplate import without_boilerplate
from dedup.text.lexicon import Lexicon

TOKENS_KEPT = 24  # of a title, for the classifier
FILTER_GROUPS, FILTER_AXES = 3, 32
TOKENS_AT_ONCE = 4096


def record_type(dimensions: int, tokenizer: Tokenizer) -> np.dtype:
    return np.dtype(
        [
            ("vector", "i1", dimensions),
            ("filters", "i1", (FILTER_GROUPS, FILTER_AXES)),  # the title's, for each window
            ("tokens", "<i4" if tokenizer.get_vocab_size() > 2**15 else "<i2", TOKENS_KEPT),
            ("attention", "u1", TOKENS_KEPT),
            *exact_words.FIELDS,
        ]
    )


def bare_texts(texts: Sequence[Text], lexicon: Lexicon) -> list[Text]:
    """The posts without boilerplate. Where a title is missing, the body's opening stands in."""
    bare = (without_boilerplate(text, lexicon.boilerplate) for text in texts)
    return [Text(title or body[:200], body) for title, body in bare]


class Encoder(nn.Module):
    filter_centre: torch.Tensor
    filter_axes: torch.Tensor

    def __init__(self, tower: Tower, tokenizer: Tokenizer, prior: Lexicon) -> None:
        super().__init__()
        self.tower, self.tokenizer, self.prior = tower, tokenizer, prior
        width = tower.attention.in_features // FILTER_GROUPS
        self.register_buffer("filter_centre", torch.zeros(FILTER_GROUPS, width))
        self.register_buffer("filter_axes", torch.zeros(FILTER_GROUPS, width, FILTER_AXES))
        self.record = record_type(tower.embedding.embedding_dim, tokenizer)

    @torch.no_grad()
    def encode(self, texts: Sequence[Text], lexicon: Lexicon) -> np.ndarray:
        records = np.zeros(len(texts), self.record)
        if texts:
            bare = bare_texts(texts, lexicon)
            posts = Posts.of(bare, self.tokenizer)
            reading = posts.read(self.read)
            records["vector"] = as_bytes(reading.vectors)
            self._fill_titles(records, posts.titles, reading.titles)
            exact_words.fill_terms(records, bare, lexicon, self.prior)
        return records

    def describe(self, records: np.ndarray, bare: Sequence[Text], lexicon: Lexicon) -> None:
        """Fill in all but the vector."""
        titles = Tokens.of([text.title for text in bare], self.tokenizer, SENTENCE_TOKENS)
        self._fill_titles(records, titles, self.read(titles))
        exact_words.fill_terms(records, bare, lexicon, self.prior)

    def _fill_titles(self, records: np.ndarray, titles: Tokens, reading: Reading) -> None:
        centred = self._grouped(reading.filters) - self.filter_centre.cpu()
        records["filters"] = as_bytes(torch.einsum("tgf,gfa->tga", centred, self.filter_axes.cpu()))
        records["tokens"], records["attention"] = _weightiest(titles, reading.attention)

    def read(self, tokens: Tokens) -> Reading:
        """Run the tower on its device, a cacheful of tokens at a time."""
        device = self.filter_axes.device
        size = at_once(TOKENS_AT_ONCE, device)
        parts = [self.tower(part.to(device)) for part in tokens.split(size)]
        return Reading(*(torch.cat(field).cpu() for field in zip(*parts, strict=True)))

    @torch.no_grad()
    def fit_filter_axes(self, titles: Sequence[str]) -> None:
        """Find the few directions in which each window's filter responses vary most."""
        filters = self._grouped(
            self.read(Tokens.of(titles, self.tokenizer, SENTENCE_TOKENS)).filters
        )
        self.filter_centre.copy_(filters.mean(0))
        centred = filters - filters.mean(0)
        axes = torch.linalg.eigh(torch.einsum("tgf,tgh->gfh", centred, centred)).eigenvectors
        self.filter_axes.copy_(axes[:, :, -FILTER_AXES:])

    @staticmethod
    def _grouped(filters: torch.Tensor) -> torch.Tensor:
        return functional.normalize(filters.unflatten(1, (FILTER_GROUPS, -1)), dim=2)


def as_bytes(directions: torch.Tensor) -> np.ndarray:
    """Only a direction matters, so each row is stretched to fill a byte's range."""
    return (functional.normalize(directions, p=torch.inf, dim=-1) * 127).round().numpy()


def _weightiest(tokens: Tokens, attention: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The tokens to which the tower attended most, in their own order, and how much it did."""
    where = tokens.owners, tokens.positions
    ids = torch.zeros(len(tokens.lengths), SENTENCE_TOKENS, dtype=torch.int64).index_put(
        where, tokens.ids
    )
    weights = torch.zeros(ids.shape).index_put(where, attention.clamp(min=1e-6))
    best = weights.argsort(dim=1, descending=True, stable=True)[:, :TOKENS_KEPT].sort().values
    scaled = functional.normalize(weights.gather(1, best), p=torch.inf) * 255
    return ids.gather(1, best).numpy(), scaled.ceil().clamp(max=255).numpy()
