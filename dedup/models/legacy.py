"""Distilled and transformer models of format 1, whose pair classifier is mostly a formula.

Folders that users trained or adapted in that format must score as they did, so this is frozen.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import nn
from torch.nn import functional

from dedup.io.batches import sliced
from dedup.models.base import Model, ModelConfig, NetworkConfig
from dedup.models.device import to_device
from dedup.models.distilled import TOKENIZER
from dedup.models.encoder import PostBatch, run_tower, to_int8, top_tokens, unit
from dedup.models.towers import TOWERS, Tower
from dedup.models.transformer import SentenceEncoder, TransformerSettings, as_passage
from dedup.records import Text
from dedup.text.boilerplate import without_boilerplate
from dedup.text.tfidf import MAX_CHARACTERS, CorpusStats, hash_features, terms

MAX_TITLE_TOKENS, FILTER_GROUPS, FILTER_AXES = 24, 3, 32
MAX_POST_TERMS, MAX_TITLE_TERMS = 64, 24
TITLE_BOOST = 2  # a word in the title counts as this many in the body
PRIOR_POSTS = 1000  # the weight of the model's prior beside the forum's own statistics
MIN_FREQUENCY = 1 / 3000  # rarer terms share one idf, so the forum's size hardly matters
FULL_BODY_TERMS = 20
# As in readFile, file_name, java.io, utf8, 1.2.3, open() and std::map.
CODE = re.compile(r"[a-z][A-Z]|[A-Za-z](?:[._][A-Za-z]{2}|[A-Za-z]-?\d)|\d\.\d+\.\d|\(\)|::")
MAX_CODE_NAMES = 4
IN_DOMAIN, OUT_OF_DOMAIN = 0.2, 0.6  # a forum's mean log ratio of term frequencies to the prior
HASH_BUCKETS, HASHES_PER_TERM, LEXICAL_WEIGHT = 128, 3, 0.3
BATCH_SIZE = 4096

TFIDF_FIELDS = [
    ("terms", "<i4", MAX_POST_TERMS),  # the title's, then the body's, each by falling weight
    ("idf", "u1", MAX_POST_TERMS),
    ("tf", "u1", MAX_POST_TERMS),
    ("title_terms", "u1"),
    ("code", "u1"),  # the number of code identifiers, up to MAX_CODE_NAMES
    ("in_domain", "u1"),  # how similar the forum is to the model's training texts
]


KEYWORDS = 3
NO_TERM, NO_BIGRAM = 2**31 - 1, 2**62  # which sort last
# The weight of the TF-IDF cosine beside the tower's: in any post, more in bodies, most in code.
TITLE_TFIDF_WEIGHT, BODY_TFIDF_WEIGHT, CODE_TFIDF_WEIGHT = 0.1, 0.4, 0.9
BODY_BASELINE, CODE_BASELINE = 0.15, 0.4  # the TF-IDF cosine of posts that only share a topic
BIGRAM_WEIGHT = 0.08
# How far the title network may move a logit. In a forum like the training data, twice as far.
CORRECTION_WEIGHT, MAX_CORRECTION = 0.3, 3
LOGIT_SCALE = 1.7  # spreads the scores over the whole range

INPUT_SCALE, TYPICAL_SIMILARITY = 20, 0.85  # standardize the linear stage's inputs
OVERLAP_FEATURES, ALIGNED_FEATURES = 7, 5
RARE_IDF = 0.85
EPSILON = 1e-6


class LegacyConfig(ModelConfig):
    tower: NetworkConfig
    classifier: NetworkConfig


class LegacyTransformerConfig(LegacyConfig, TransformerSettings):
    pass


class LegacyModel(Model):
    family = "distilled"
    is_quantized = True

    def __init__(
        self, config: LegacyConfig, tokenizer: Tokenizer, prior: CorpusStats, dimensions: int = 0
    ) -> None:
        super().__init__(config, prior)
        self.encoder = _Encoder(TOWERS[config.tower.kind](**config.tower.sizes), tokenizer)
        self.classifier = ComparingClassifier(**config.classifier.sizes)
        token_type = "<i4" if tokenizer.get_vocab_size() > 2**15 else "<i2"
        self.record_dtype = np.dtype(
            [
                ("vector", "i1", dimensions or self.encoder.tower.embedding.embedding_dim),
                ("filters", "i1", (FILTER_GROUPS, FILTER_AXES)),  # the title's, for each window
                ("tokens", token_type, MAX_TITLE_TOKENS),
                ("attention", "u1", MAX_TITLE_TOKENS),
                *TFIDF_FIELDS,
            ]
        )

    @classmethod
    def from_files(
        cls, manifest: Mapping[str, Any], files: Mapping[str, bytes], prior: CorpusStats
    ) -> Self:
        return cls(LegacyConfig(**manifest), Tokenizer.from_buffer(files[TOKENIZER]), prior)

    def files(self) -> dict[str, bytes]:
        return {TOKENIZER: self.encoder.tokenizer.to_str().encode()}

    @property
    def trainable_tower(self) -> tuple[Tower, Tokenizer] | None:
        return self.encoder.tower, self.encoder.tokenizer

    @torch.no_grad()
    def encode(self, texts: Sequence[Text], stats: CorpusStats) -> np.ndarray:
        records = np.zeros(len(texts), self.record_dtype)
        if texts:
            stripped = (without_boilerplate(text, stats.boilerplate) for text in texts)
            posts = [Text(title or body[:200], body) for title, body in stripped]
            records["vector"] = to_int8(self._embed(records, posts))
            fill_terms(records, posts, stats, self.prior)
        return records

    def _embed(self, records: np.ndarray, posts: Sequence[Text]) -> torch.Tensor:
        return self.encoder.embed(records, posts)

    def vectors(self, records: np.ndarray) -> np.ndarray:
        return unit(records["vector"])

    def search_vectors(self, records: np.ndarray) -> np.ndarray:
        return np.hstack([self.vectors(records), hashed_tfidf(records)])

    @torch.inference_mode()
    def predict(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        outputs, words = np.empty((len(first), 2), np.float32), self.encoder.tower.embedding.weight
        for rows in sliced(np.arange(len(first)), BATCH_SIZE):
            one, other = (PairInput.of(side[rows], self.device) for side in (first, second))
            outputs[rows] = torch.stack(self.classifier(one, other, words), dim=1).cpu().numpy()
        return outputs


class LegacyTransformerModel(LegacyModel):
    family = "transformer"
    config: LegacyTransformerConfig

    def __init__(
        self, config: LegacyTransformerConfig, tokenizer: Tokenizer, prior: CorpusStats
    ) -> None:
        super().__init__(config, tokenizer, prior, config.dimensions)
        self.transformer = SentenceEncoder.restore(config)
        self.adapter = nn.Parameter(torch.zeros(config.dimensions, config.dimensions))

    @classmethod
    def from_files(
        cls, manifest: Mapping[str, Any], files: Mapping[str, bytes], prior: CorpusStats
    ) -> Self:
        tokenizer = Tokenizer.from_buffer(files[TOKENIZER])
        return cls(LegacyTransformerConfig(**manifest), tokenizer, prior)

    def move(self, device: torch.device) -> Self:
        self.transformer.move(device)
        return super().move(device)

    @property
    def trainable_tower(self) -> None:
        return None

    @property
    def is_english(self) -> bool:
        return self.config.is_english

    def _embed(self, records: np.ndarray, posts: Sequence[Text]) -> torch.Tensor:
        self.encoder.embed(records, [Text(post.title) for post in posts])
        vectors = torch.from_numpy(self.transformer.encode(list(map(as_passage, posts)))).float()
        return vectors + vectors @ self.adapter.cpu()


class _Encoder(nn.Module):
    filter_centre: torch.Tensor
    filter_axes: torch.Tensor

    def __init__(self, tower: Tower, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.tower, self.tokenizer = tower, tokenizer
        width = tower.attention.in_features // FILTER_GROUPS
        self.register_buffer("filter_centre", torch.zeros(FILTER_GROUPS, width))
        self.register_buffer("filter_axes", torch.zeros(FILTER_GROUPS, width, FILTER_AXES))

    def embed(self, records: np.ndarray, posts: Sequence[Text]) -> torch.Tensor:
        """Fill in the fields of the titles, and return the embeddings of the posts."""
        batch = PostBatch.of(posts, self.tokenizer)
        output = batch.embed(lambda tokens: run_tower(self.tower, tokens))
        filters = output.titles.filters.unflatten(1, (FILTER_GROUPS, -1))
        centred = functional.normalize(filters, dim=2) - self.filter_centre.cpu()
        records["filters"] = to_int8(torch.einsum("tgf,gfa->tga", centred, self.filter_axes.cpu()))
        records["tokens"], records["attention"] = top_tokens(
            batch.titles, output.titles.attention, MAX_TITLE_TOKENS
        )
        return output.vectors


def fill_terms(
    records: np.ndarray, texts: Sequence[Text], stats: CorpusStats, prior: CorpusStats
) -> None:
    """Fill in TFIDF_FIELDS. The idf comes from the forum's statistics, smoothed by the prior."""
    found: list[tuple[int, int, int, bool]] = []
    code_in = cache(lambda chunk: len(CODE.findall(chunk)))
    for row, text in enumerate(texts):
        title = list(dict.fromkeys(terms(text.title)))[:MAX_TITLE_TERMS]
        body = Counter(terms(text.body))
        found += [(row, term, TITLE_BOOST + body.pop(term, 0), True) for term in title]
        found += [(row, term, tf, False) for term, tf in body.items()]
        records["title_terms"][row] = len(title)
        chunks = f"{text.title} {text.body[:MAX_CHARACTERS]}".split()
        records["code"][row] = min(sum(map(code_in, chunks)), MAX_CODE_NAMES)
    rows, hashes, tf, in_title = np.array(found, np.int64).reshape(-1, 4).T

    prior_share = prior.document_frequency(hashes) / prior.posts
    share = (stats.document_frequency(hashes) + PRIOR_POSTS * prior_share) / (
        stats.posts + PRIOR_POSTS
    )
    idf = (np.log(share + MIN_FREQUENCY) / np.log(MIN_FREQUENCY)).clip(1 / 255, 1)
    order = np.lexsort((-idf * (1 + np.log(tf)), -in_title, rows))
    ranks = np.arange(len(rows)) - rows.searchsorted(rows)
    kept, cells = order[ranks < MAX_POST_TERMS], ranks < MAX_POST_TERMS
    where = rows[cells], ranks[cells]
    records["terms"][where] = hashes[kept].astype(np.int32)
    records["idf"][where] = (idf[kept] * 255).round()
    records["tf"][where] = tf[kept].clip(max=255)
    records["in_domain"] = round(255 * _domain_similarity(stats, prior))


def _domain_similarity(stats: CorpusStats, prior: CorpusStats) -> float:
    if not stats.counts.any():
        return 0
    forum_share, prior_share = (
        stats.counts / stats.posts,
        prior.document_frequency(stats.terms) / prior.posts,
    )
    divergence = np.average(
        np.log((forum_share + MIN_FREQUENCY) / (prior_share + MIN_FREQUENCY)), weights=forum_share
    )
    return float(np.interp(divergence, [IN_DOMAIN, OUT_OF_DOMAIN], [1, 0]))


def hashed_tfidf(records: np.ndarray) -> np.ndarray:
    """Hashed vectors whose inner products approximate the TF-IDF cosine, scaled by body size.

    Titles alone gain nothing from them, and get zeros. If no post has a body, there are no columns.
    """
    body_terms = np.count_nonzero(records["tf"], axis=1) - records["title_terms"]
    norms = np.sqrt(LEXICAL_WEIGHT * (body_terms / FULL_BODY_TERMS).clip(max=1))
    vectors = np.zeros((len(records), HASH_BUCKETS * bool(norms.any())), np.float32)
    with_body = np.flatnonzero(norms)
    for start in range(0, len(with_body), BATCH_SIZE):
        rows = with_body[start : start + BATCH_SIZE]
        vectors[rows] = _hash_terms(records[rows]) * norms[rows, None]
    return vectors


def _hash_terms(records: np.ndarray) -> np.ndarray:
    """Each of the last bytes of a term's hash picks a bucket and a sign."""
    as_bytes = np.ascontiguousarray(records["terms"]).view("u1").reshape(len(records), -1, 4)
    hashes = as_bytes[:, :, -HASHES_PER_TERM:]
    weights = records["idf"] * (1 + np.log(records["tf"].clip(min=1), dtype=np.float32))
    values = np.where(hashes < HASH_BUCKETS, 1, -1) * weights[:, :, None]
    return hash_features(hashes % HASH_BUCKETS, values, HASH_BUCKETS)


class PairInput(NamedTuple):
    """A classifier's input, with a row for each question.

    Columns that are padding in every row are left out.
    """

    vector: torch.Tensor
    filters: torch.Tensor
    body_size: torch.Tensor  # from 0 without a body, to 1 with a full one
    code: torch.Tensor
    in_domain: torch.Tensor

    tokens: torch.Tensor  # of the title
    attention: torch.Tensor
    bigrams: torch.Tensor  # of the title's tokens, sorted

    terms: torch.Tensor  # sorted; the fields below are in the same order
    tfidf: torch.Tensor
    idf: torch.Tensor
    title_idf: torch.Tensor  # zero for a term of the body
    is_keyword: torch.Tensor

    @classmethod
    def of(cls, records: np.ndarray, device: torch.device) -> Self:
        def field(name: str, kind: torch.dtype, width: int | None = None) -> torch.Tensor:
            values = records[name] if width is None else records[name][:, :width]
            return to_device(values.copy(), device).to(kind)

        token_width = max(2, int(records["attention"].any(axis=0).sum()))
        tokens = field("tokens", torch.int64, token_width)
        attention = field("attention", torch.float32, token_width)
        bigrams = (tokens[:, :-1] << 32 | tokens[:, 1:]).where(attention[:, 1:] > 0, NO_BIGRAM)

        term_width = max(1, int(records["tf"].any(axis=0).sum()))
        tf = field("tf", torch.float32, term_width)
        terms, places = field("terms", torch.int32, term_width).where(tf > 0, NO_TERM).sort()
        idf = field("idf", torch.float32, term_width).gather(1, places) / 255
        term_count, title_terms = tf.count_nonzero(1), field("title_terms", torch.int64)
        return cls(
            vector=functional.normalize(field("vector", torch.float32)),
            filters=functional.normalize(field("filters", torch.float32), dim=2),
            body_size=((term_count - title_terms) / FULL_BODY_TERMS).clamp(max=1),
            code=field("code", torch.float32) / MAX_CODE_NAMES,
            in_domain=field("in_domain", torch.float32) / 255,
            tokens=tokens,
            attention=functional.normalize(attention, p=1),
            bigrams=bigrams.sort().values,
            terms=terms,
            tfidf=functional.normalize(idf * (1 + tf.gather(1, places).clamp(min=1).log())),
            idf=idf,
            title_idf=idf * (places < title_terms[:, None]),
            is_keyword=places < KEYWORDS,
        )


class _Overlap(NamedTuple):
    mine: torch.Tensor  # which of one's terms the other has
    theirs: torch.Tensor
    tfidf_cosine: torch.Tensor
    bodies: torch.Tensor  # from 0 if either post has no body, to 1 if both have a full one

    @classmethod
    def of(cls, one: PairInput, other: PairInput) -> Self:
        mine, places = _look_up(one.terms, other.terms)
        theirs = torch.zeros_like(other.idf).scatter_add(1, places, mine.float()) > 0
        tfidf_cosine = (one.tfidf * mine * other.tfidf.gather(1, places)).sum(1)
        bodies = torch.minimum(one.body_size, other.body_size)
        return cls(mine, theirs, tfidf_cosine, bodies)


def _look_up(keys: torch.Tensor, among: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Whether each key is in the same row of `among`, which is sorted, and where."""
    places = torch.searchsorted(among, keys).clamp_(max=among.shape[1] - 1)
    return among.gather(1, places) == keys, places


def _symmetric(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return torch.cat([torch.minimum(one, other), torch.maximum(one, other)], dim=1)


class ComparingClassifier(nn.Module):
    """A linear model of the whole posts' similarities, corrected by a network over the titles.

    The optional arguments suit it to another tower: `unrelated` is that tower's cosine for
    unrelated texts, `body_lift` how far bodies lower its cosines, `body_wording` the weight of the
    bodies' TF-IDF cosine, and `trust` the weight of the title network.
    """

    def __init__(
        self,
        dimensions: int,
        width: int,
        hidden: int,
        unrelated: float = 0,
        body_lift: float = 0,
        body_wording: float = BODY_TFIDF_WEIGHT,
        trust: float = CORRECTION_WEIGHT,
    ) -> None:
        super().__init__()
        self.unrelated, self.body_lift = unrelated, body_lift
        self.body_wording, self.trust = body_wording, trust
        self.project = nn.Linear(dimensions, 2 * width)
        # Linear, so that it stays sound on posts unlike any that it was trained on.
        self.broad = nn.Linear(2, 1)
        self.close = nn.Sequential(
            nn.Linear(
                FILTER_GROUPS + 2 * (OVERLAP_FEATURES + ALIGNED_FEATURES + 2 * width), hidden
            ),
            nn.GELU(),
            nn.Linear(hidden, hidden),
            nn.GELU(),
            nn.Linear(hidden, 1),
        )

    def forward(
        self, one: PairInput, other: PairInput, words: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        overlap = _Overlap.of(one, other)
        logits = self._linear_logits(one, other, overlap) + self._correction(
            one, other, overlap, words
        )
        return LOGIT_SCALE * logits, overlap.tfidf_cosine

    def _linear_logits(self, one: PairInput, other: PairInput, overlap: _Overlap) -> torch.Tensor:
        mine, theirs, tfidf_cosine, bodies = overlap
        cosine = ((one.vector * other.vector).sum(1) - self.unrelated) / (1 - self.unrelated)
        if self.body_lift:
            cosine = cosine + self.body_lift * torch.maximum(one.body_size, other.body_size)
        in_bodies = self.body_wording * (tfidf_cosine - BODY_BASELINE)
        in_code = (
            CODE_TFIDF_WEIGHT * (tfidf_cosine - CODE_BASELINE) * torch.minimum(one.code, other.code)
        )
        lexical = TITLE_TFIDF_WEIGHT * tfidf_cosine + BIGRAM_WEIGHT * _bigram_overlap(one, other)
        lexical = lexical + bodies * (in_bodies + in_code)
        differs_in_numbers = (
            _unmatched_numbers(one, mine) * _unmatched_numbers(other, theirs)
        ).amax(0)
        features = torch.stack([cosine + lexical - TYPICAL_SIMILARITY, differs_in_numbers], dim=1)
        logits: torch.Tensor = self.broad(INPUT_SCALE * features)
        return logits[:, 0]

    def _correction(
        self, one: PairInput, other: PairInput, overlap: _Overlap, words: torch.Tensor
    ) -> torch.Tensor:
        if not self.trust:
            return torch.zeros_like(overlap.tfidf_cosine)
        trust = self.trust * (1 + torch.minimum(one.in_domain, other.in_domain))
        correction = self._title_logits(one, other, overlap, words)
        return trust * correction.clamp(-MAX_CORRECTION, MAX_CORRECTION)

    def _title_logits(
        self, one: PairInput, other: PairInput, overlap: _Overlap, words: torch.Tensor
    ) -> torch.Tensor:
        filters = (one.filters * other.filters).sum(2)
        lexical = _symmetric(
            _overlap_features(one, overlap.mine), _overlap_features(other, overlap.theirs)
        )
        titles = torch.cat([filters, lexical, self._aligned(one, other, words)], dim=1)
        logits: torch.Tensor = self.close(4 * titles - 2)
        return logits[:, 0]

    def _aligned(self, one: PairInput, other: PairInput, words: torch.Tensor) -> torch.Tensor:
        """Align each token with its nearest in the other title, and pool what is unmatched."""
        distinct, places = torch.cat([one.tokens, other.tokens], 1).unique(return_inverse=True)
        keys, values = self._projected(words[distinct])
        mine, theirs = places.split([one.tokens.shape[1], other.tokens.shape[1]], dim=1)

        def keys_of(side: PairInput, tokens: torch.Tensor) -> torch.Tensor:
            return functional.embedding(tokens.where(side.attention > 0, len(keys) - 1), keys)

        # Pairs come last: torch finds a maximum far quicker across rows than within short ones.
        similarity = (keys_of(one, mine) @ keys_of(other, theirs).mT).permute(1, 2, 0)
        similarity = similarity.contiguous().relu()
        bigrams = similarity[1:, 1:] * similarity[:-1, :-1]

        def summarize(side: PairInput, tokens: torch.Tensor, dim: int) -> torch.Tensor:
            nearest, weights = similarity.amax(dim).T, side.attention
            unmatched = weights * (1 - nearest)
            features = [
                unmatched.sum(1),
                unmatched.amax(1),
                (weights * nearest**4).sum(1),
                (weights[:, 1:] * bigrams.amax(dim).T).sum(1),
                weights.square().sum(1),
            ]
            sums = torch.stack([unmatched, weights], dim=1) @ functional.embedding(tokens, values)
            return torch.cat([torch.stack(features, dim=1), sums.flatten(1)], dim=1)

        return _symmetric(summarize(one, mine, 1), summarize(other, theirs, 0))

    def _projected(self, words: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each word's key and value. A last, zero key stands for padding."""
        keys, values = self.project(words * words.shape[1] ** 0.5).chunk(2, dim=1)
        return functional.pad(functional.normalize(keys), (0, 0, 0, 1)), values.sigmoid()


def _bigram_overlap(one: PairInput, other: PairInput) -> torch.Tensor:
    """The cosine of the titles' token bigrams, which tells "from Nice" from "to Nice"."""
    mine, theirs = one.bigrams != NO_BIGRAM, other.bigrams != NO_BIGRAM
    count = torch.minimum(
        (_look_up(one.bigrams, other.bigrams)[0] & mine).sum(1),
        (_look_up(other.bigrams, one.bigrams)[0] & theirs).sum(1),
    )
    return count / (mine.sum(1) * theirs.sum(1)).clamp(min=1).sqrt()


def _unmatched_numbers(side: PairInput, shared: torch.Tensor) -> torch.Tensor:
    """The share of numbers and codes among the unmatched terms: in the title, and overall."""
    unmatched = torch.stack([side.title_idf, side.idf]) * ~shared
    return (unmatched * (side.terms & 1)).sum(2) / (unmatched.sum(2) + EPSILON)


def _overlap_features(side: PairInput, shared: torch.Tensor) -> torch.Tensor:
    """Which of a title's words, keywords, rare words and numbers the other post has."""
    idf = side.title_idf
    matched, unmatched = idf * shared, idf * ~shared
    features = [
        matched.sum(1) / (idf.sum(1) + EPSILON),
        (matched * side.is_keyword).sum(1) / ((idf * side.is_keyword).sum(1) + EPSILON),
        matched.amax(1),
        unmatched.amax(1),
        (matched > RARE_IDF).sum(1).tanh(),
        (unmatched > RARE_IDF).sum(1).tanh(),
        (unmatched * (side.terms & 1)).amax(1),
    ]
    return torch.stack(features, dim=1)
