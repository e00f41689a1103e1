"""Encode a post as one small record, which holds all that retrieval and the classifier need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import nn
from torch.nn import functional

from dedup.models.device import device_batch_size, to_device, to_host
from dedup.models.lexical import LEXICAL_FIELDS, Lexicon, Post, fill_lexical, hash_terms
from dedup.models.tokens import PackedTokens
from dedup.models.towers import EncoderOutput, Tower
from dedup.records import Text
from dedup.text.tfidf import CorpusStats

MAX_SENTENCE_TOKENS = 48  # also of a title
MAX_BODY_CHARACTERS, MAX_SENTENCES = 800, 24
POSITION_DECAY = 0.2  # early sentences count more
EPSILON = 1e-6

MAX_TITLE_TOKENS = 16  # kept for the classifier
TOKENS_PER_BATCH = 4096
FOREIGN, ENGLISH = 0.5, 0.7  # the share of a post's words that the tower knows


class PostOutput(NamedTuple):
    titles: EncoderOutput
    bodies: torch.Tensor  # zero for a post without one
    body_weights: torch.Tensor  # beside the title's weight of 1

    @property
    def vectors(self) -> torch.Tensor:
        return functional.normalize(self.titles.vectors + self.bodies * self.body_weights[:, None])


@dataclass(frozen=True)
class PostBatch:
    """Tokenized posts. The tower was trained on single sentences, so it embeds one at a time."""

    titles: PackedTokens
    sentences: PackedTokens
    bodies: PackedTokens  # whose ids are rows of `sentences`

    @classmethod
    def of(cls, texts: Sequence[Text | Post], tokenizer: Tokenizer) -> Self:
        """Tokenize posts whose bodies have one sentence to a line."""
        lines = [
            post.body[:MAX_BODY_CHARACTERS].splitlines()[:MAX_SENTENCES] if post.body else ()
            for post in texts
        ]
        counts = torch.from_numpy(np.fromiter(map(len, lines), np.int64))
        return cls(
            PackedTokens.of([post.title for post in texts], tokenizer, MAX_SENTENCE_TOKENS),
            PackedTokens.of(list(chain(*lines)), tokenizer, MAX_SENTENCE_TOKENS),
            PackedTokens(torch.arange(int(counts.sum())), counts),
        )

    def select(self, rows: torch.Tensor) -> "PostBatch":
        bodies = self.bodies.select(rows)
        renumbered = PackedTokens(torch.arange(len(bodies.ids)), bodies.lengths)
        return PostBatch(self.titles.select(rows), self.sentences.select(bodies.ids), renumbered)

    def to(self, device: torch.device) -> "PostBatch":
        return PostBatch(self.titles.to(device), self.sentences.to(device), self.bodies.to(device))

    def embed(self, tower: Callable[[PackedTokens], EncoderOutput]) -> PostOutput:
        """Embed the posts. A body's embedding is a weighted mean of its sentences' embeddings."""
        titles = tower(self.titles)
        if not len(self.sentences.ids):
            nothing = torch.zeros_like(titles.vectors)
            return PostOutput(titles, nothing, nothing[:, 0])
        sentences = tower(self.sentences)
        attention = self.sentences.sum_per_text(sentences.attention)
        weights = attention.clamp(min=EPSILON).sqrt() / (1 + POSITION_DECAY * self.bodies.positions)
        bodies = self.bodies.sum_per_text(sentences.vectors * weights[:, None])
        # A body weighs as much as its title, unless it draws less attention.
        title_attention = self.titles.sum_per_text(titles.attention).clamp(min=EPSILON)
        body_weights = (self.bodies.sum_per_text(attention) / title_attention).clamp(max=1)
        return PostOutput(titles, functional.normalize(bodies), body_weights)


@dataclass(frozen=True)
class Preprocessed:
    """Posts after all the work that needs no tower. Their records have the lexical fields only."""

    records: np.ndarray
    tokens: PostBatch

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, rows: slice) -> "Preprocessed":
        return Preprocessed(self.records[rows], self.tokens.select(torch.arange(len(self))[rows]))


@dataclass(frozen=True)
class Preprocessor:
    """The host's part of encoding. It holds no weights, so it is cheap to send to a process."""

    dtype: np.dtype
    tokenizer: Tokenizer
    lexicon: Lexicon
    prior: CorpusStats
    stats: CorpusStats

    def __call__(self, texts: Sequence[Text]) -> Preprocessed:
        return self.of_posts([Post.of(text, self.stats) for text in texts])

    def of_posts(self, posts: Sequence[Post]) -> Preprocessed:
        records = np.zeros(len(posts), self.dtype)
        fill_lexical(records, posts, self.stats, self.prior, self.lexicon)
        return Preprocessed(records, PostBatch.of(posts, self.tokenizer))


class Encoder(nn.Module):
    def __init__(
        self, tower: Tower, tokenizer: Tokenizer, prior: CorpusStats, lexicon: Lexicon
    ) -> None:
        super().__init__()
        self.tower, self.tokenizer, self.prior, self.lexicon = tower, tokenizer, prior, lexicon
        dimensions = tower.embedding.embedding_dim
        self.fields = [
            *LEXICAL_FIELDS,
            ("body_weight", "u1"),
            ("title", "i1", dimensions),
            ("body", "i1", dimensions),
            ("attention", "u1", MAX_TITLE_TOKENS),
            ("tokens", "<i4" if tokenizer.get_vocab_size() > 2**15 else "<i2", MAX_TITLE_TOKENS),
        ]

    def preprocessor(self, dtype: np.dtype, stats: CorpusStats) -> Preprocessor:
        return Preprocessor(dtype, self.tokenizer, self.lexicon, self.prior, stats)

    def forward(self, batch: Preprocessed) -> np.ndarray:
        """Run the tower, and return the batch's records with all their fields filled in."""
        records, device = batch.records.copy(), self.tower.embedding.weight.device
        fields = self.dense_fields(batch.tokens.to(device), records)
        for name, values in zip(fields, to_host(*fields.values()), strict=True):
            records[name] = values
        return records

    @torch.no_grad()
    def dense_fields(self, batch: PostBatch, records: np.ndarray) -> dict[str, torch.Tensor]:
        """Compute the tower's fields on its device. The records' lexical fields must be filled."""
        titles, bodies, body_weights = batch.embed(lambda tokens: run_tower(self.tower, tokens))
        tokens, attention = top_tokens(batch.titles, titles.attention, MAX_TITLE_TOKENS)
        fields = {
            "tokens": tokens.int(),
            "attention": attention,
            "title": _as_int8(or_lexical(titles.vectors, records, is_title=True)),
        }
        if len(batch.sentences.ids):
            fields["body"] = _as_int8(or_lexical(bodies, records) * (body_weights > 0)[:, None])
            fields["body_weight"] = (255 * body_weights).round().byte()
        return fields


def run_tower(tower: Tower, tokens: PackedTokens) -> EncoderOutput:
    """Run the tower on its device, in batches that suit it. The output is where the tokens are."""
    device = tower.embedding.weight.device
    size = device_batch_size(TOKENS_PER_BATCH, device)
    parts = [tower(part.to(device)) for part in tokens.split(size)]
    fields = zip(*parts, strict=True)
    return EncoderOutput(*(torch.cat(field).to(tokens.ids.device) for field in fields))


def or_lexical(vectors: torch.Tensor, records: np.ndarray, is_title: bool = False) -> torch.Tensor:
    """Replace an English model's embeddings by hashed TF-IDF for posts in other languages.

    To such a model all texts of a foreign language look alike.
    """
    foreign = np.interp(records["known_share"] / 255, [FOREIGN, ENGLISH], [1, 0])
    rows = np.flatnonzero(foreign)
    if not len(rows):
        return vectors
    some = records[rows]
    weights = some["tfidf"]
    if is_title:
        weights = weights * (np.arange(weights.shape[1]) < some["title_terms"][:, None])
    hashed, shares, places = (
        to_device(values, vectors.device)
        for values in (hash_terms(some, weights, vectors.shape[1]), foreign[rows, None], rows)
    )
    return vectors.index_copy(0, places, vectors[places].lerp(hashed.float(), shares.float()))


def post_vectors(records: np.ndarray) -> np.ndarray:
    """Each post's embedding: its title's plus its body's, at unit length."""
    vectors = unit(records["title"])
    if records["body_weight"].any():
        vectors += unit(records["body"]) * (records["body_weight"][:, None] / np.float32(255))
        vectors = unit(vectors)
    return vectors


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=EPSILON)[:, None]
    return vectors


def to_int8(vectors: torch.Tensor) -> np.ndarray:
    """Scale each row to int8's full range, as only its direction matters."""
    return _as_int8(vectors).numpy()


def _as_int8(vectors: torch.Tensor) -> torch.Tensor:
    largest = vectors.abs().amax(-1, keepdim=True).clamp(min=1e-12)
    return (vectors / largest).mul_(127).round_().to(torch.int8)


def top_tokens(
    tokens: PackedTokens, attention: torch.Tensor, count: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The tokens with the highest attention, in text order, and their attention."""
    where, shape = (tokens.text_index, tokens.positions), (len(tokens.lengths), MAX_SENTENCE_TOKENS)
    ids = tokens.ids.new_zeros(shape).index_put_(where, tokens.ids)
    weights = attention.new_zeros(shape).index_put_(where, attention.clamp(min=EPSILON))
    best = weights.argsort(dim=1, descending=True, stable=True)[:, :count].sort().values
    scaled = functional.normalize(weights.gather(1, best), p=torch.inf) * 255
    return ids.gather(1, best), scaled.ceil().clamp(max=255).byte()
