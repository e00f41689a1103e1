"""Everything about one question that the search and the classifier need, as one small record."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import nn
from torch.nn import functional

from dedup.models.tokens import Tokens
from dedup.models.towers import Reading, Tower
from dedup.records import Text
from dedup.text.boilerplate import without_boilerplate
from dedup.text.lexicon import Lexicon, terms

SENTENCE_TOKENS = 48  # of a title or a sentence are read by the tower
BODY_READ, MOST_SENTENCES = 800, 24  # characters and sentences
FADING = 0.2
TOKENS_KEPT, TERMS_KEPT, TITLE_TERMS = 24, 64, 24  # kept for the classifier
FILTER_GROUPS, FILTER_AXES = 3, 32
TITLE_EMPHASIS = 2  # a word in the title counts as this many in the body
PRIOR_POSTS = 1000  # the weight of the model's own word counts beside the forum's
RAREST = 1 / 3000  # rarer words all count alike, so that the forum's size hardly matters
TOKENS_AT_ONCE = 8192


class Encoder(nn.Module):
    filter_centre: torch.Tensor
    filter_axes: torch.Tensor

    def __init__(self, tower: Tower, tokenizer: Tokenizer, prior: Lexicon) -> None:
        super().__init__()
        self.tower, self.tokenizer, self.prior = tower, tokenizer, prior
        width = tower.attention.in_features // FILTER_GROUPS
        self.register_buffer("filter_centre", torch.zeros(FILTER_GROUPS, width))
        self.register_buffer("filter_axes", torch.zeros(FILTER_GROUPS, width, FILTER_AXES))
        self.record = np.dtype(
            [
                ("vector", "i1", tower.embedding.embedding_dim),
                ("filters", "i1", (FILTER_GROUPS, FILTER_AXES)),  # the title's, for each window
                ("tokens", "<i4" if tokenizer.get_vocab_size() > 2**15 else "<i2", TOKENS_KEPT),
                ("attention", "u1", TOKENS_KEPT),
                ("terms", "<i4", TERMS_KEPT),  # the title's first, each part's weightiest first
                ("rarity", "u1", TERMS_KEPT),
                ("uses", "u1", TERMS_KEPT),
                ("title_terms", "u1"),
            ]
        )

    @torch.no_grad()
    def encode(self, texts: Sequence[Text], lexicon: Lexicon) -> np.ndarray:
        bare = [without_boilerplate(text, lexicon.boilerplate) for text in texts]
        # Without a title, the body's opening stands in for one.
        bare = [Text(title or body[:200], body) for title, body in bare]
        records = np.zeros(len(bare), self.record)
        if not bare:
            return records

        titles = Tokens.of([text.title for text in bare], self.tokenizer, SENTENCE_TOKENS)
        vectors, filters, attention = self.read(titles)
        if any(text.body for text in bare):
            bodies, substance = self._read_bodies([text.body for text in bare])
            # A body counts as much as its title, unless it says less.
            vectors += (
                bodies * (substance / titles.total(attention).clamp(min=1e-6)).clamp(max=1)[:, None]
            )
        records["vector"] = _as_bytes(vectors)
        centred = self._grouped(filters) - self.filter_centre.cpu()
        records["filters"] = _as_bytes(
            torch.einsum("tgf,gfa->tga", centred, self.filter_axes.cpu())
        )
        records["tokens"], records["attention"] = _weightiest(titles, attention)
        self._fill_terms(records, bare, lexicon)
        return records

    def _read_bodies(self, bodies: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        """Each body's vector, and the attention that it drew.

        The tower learned from single sentences, so it reads one at a time. Early ones count more.
        """
        sentences = [body[:BODY_READ].splitlines()[:MOST_SENTENCES] for body in bodies]
        owners = torch.tensor([row for row, some in enumerate(sentences) for _ in some])
        places = torch.tensor([place for some in sentences for place in range(len(some))])
        tokens = Tokens.of(list(chain(*sentences)), self.tokenizer, SENTENCE_TOKENS)
        reading = self.read(tokens)
        substance = tokens.total(reading.attention)
        weighted = reading.vectors * (substance.sqrt() / (1 + FADING * places))[:, None]
        vectors = torch.zeros(len(bodies), weighted.shape[1]).index_add(0, owners, weighted)
        return functional.normalize(vectors), torch.zeros(len(bodies)).index_add(
            0, owners, substance
        )

    def read(self, tokens: Tokens) -> Reading:
        """Run the tower on its device, a cacheful of tokens at a time."""
        device = self.filter_axes.device
        parts = [self.tower(part.to(device)) for part in tokens.split(TOKENS_AT_ONCE)]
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

    def _fill_terms(self, records: np.ndarray, texts: Sequence[Text], lexicon: Lexicon) -> None:
        found: list[tuple[int, int, int, bool]] = []
        for row, text in enumerate(texts):
            title = list(dict.fromkeys(terms(text.title)))[:TITLE_TERMS]
            body = Counter(terms(text.body))
            found += [(row, term, TITLE_EMPHASIS + body.pop(term, 0), True) for term in title]
            found += [(row, term, uses, False) for term, uses in body.items()]
            records["title_terms"][row] = len(title)
        rows, digests, uses, in_title = np.array(found, np.int64).reshape(-1, 4).T

        usual = self.prior.count(digests) / self.prior.posts
        share = (lexicon.count(digests) + PRIOR_POSTS * usual) / (lexicon.posts + PRIOR_POSTS)
        rarity = (np.log(share + RAREST) / np.log(RAREST)).clip(1 / 255, 1)
        order = np.lexsort((-rarity * (1 + np.log(uses)), -in_title, rows))
        places = np.arange(len(rows)) - rows.searchsorted(rows)
        kept, cells = order[places < TERMS_KEPT], places < TERMS_KEPT
        where = rows[cells], places[cells]
        records["terms"][where] = digests[kept].astype(np.int32)
        records["rarity"][where] = (rarity[kept] * 255).round()
        records["uses"][where] = uses[kept].clip(max=255)


def _as_bytes(directions: torch.Tensor) -> np.ndarray:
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
