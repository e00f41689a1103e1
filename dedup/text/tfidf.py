"""Terms, the corpus statistics that weight them, and feature hashing."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self
from zlib import crc32

import numpy as np
import safetensors.numpy
import Stemmer

from dedup.io.batches import Item, batched
from dedup.records import Text
from dedup.text.boilerplate import common_phrases, without_boilerplate
from dedup.text.word_cache import WordCache

MAX_CHARACTERS = 1500
MAX_TERMS = 100_000
SAMPLE_SIZE, BATCH_SIZE = 50_000, 2048  # posts
# Dotted numbers stay whole, as do C++ and C#. A Chinese character is a word, and so is a run of
# either Japanese syllabary: any two Japanese posts share most of its single signs.
WORD = re.compile(
    r"[\u4e00-\u9fff]|[\u3040-\u309f]+|[\u30a1-\u30fa\u30fc]+"
    r"|\d+(?:[.:/-]\d+)+|[^\W_\u3040-\u30ff\u4e00-\u9fff]+(?:\+\+|#)?"
)
MAX_STEMMED_LENGTH = 24
GAP_SMOOTHING = 5  # pairs of posts


MAX_FOREIGN_SHARE = 0.25  # of a forum's posts, for an English model to serve it
LANGUAGE_SAMPLE = 500
MIN_LANGUAGE_WORDS = 4
COMMON_WORD_SHARE = 3e-4  # a word is common if this share of the training texts use it
MIN_COMMON_SHARE = 0.6  # of a post's words, for it to count as in the model's language

_stemmer = Stemmer.Stemmer("english", 0)


def _term(word: str) -> int:
    if word.isalpha():
        stem = _stemmer.stemWord(word) if len(word) <= MAX_STEMMED_LENGTH else word
        return (crc32(stem.encode()) | 2) & ~1
    return (crc32(word.encode()) | 2) & ~1 | any(map(str.isdigit, word))


def _chunk_terms(chunk: str) -> list[int]:
    """The terms of a piece of text without white space."""
    if chunk.isascii() and chunk.isalpha():
        return [_term(chunk)]
    return list(map(_term, WORD.findall(chunk)))


_term_cache = WordCache(_chunk_terms)


def terms(text: str) -> list[int]:
    """A 32-bit hash of each word's stem. It is never zero, and odd if the word has a digit."""
    return _term_cache.convert(text[:MAX_CHARACTERS].lower())


def term_keys(texts: Iterable[str]) -> np.ndarray:
    """Every text's `terms` end to end, each with its text's row in the upper half of an integer."""
    hashes, counts = _term_cache.convert_batch([text[:MAX_CHARACTERS].lower() for text in texts])
    return np.asarray(np.repeat(np.arange(len(counts)) << 32, counts) | hashes)


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split the keys of `term_keys` into their rows and their terms."""
    return keys >> 32, keys & 0xFFFFFFFF


def sample_evenly(items: Sequence[Item], limit: int = SAMPLE_SIZE) -> Sequence[Item]:
    """At most `limit` evenly spaced items."""
    return items[:: len(items) // limit + 1]


@dataclass(frozen=True)
class CorpusStats:
    """A forum's document frequencies and boilerplate. It holds hashes, and no post's text."""

    posts: int
    terms: np.ndarray  # sorted
    counts: np.ndarray  # document frequencies
    boilerplate: frozenset[int]
    # For posts 1, 2-3, 4-7... apart: how much likelier than chance they are related, as a log.
    gap_log_odds: np.ndarray = field(default_factory=lambda: np.zeros(1))

    @classmethod
    def fit(cls, texts: Sequence[Text], max_terms: int = MAX_TERMS, stride: int = 1) -> Self:
        """Count the statistics of these texts, which are every `stride`-th post, oldest first."""
        boilerplate = common_phrases(texts)
        keys = [np.empty(0, np.int64)]
        for number, batch in enumerate(batched(texts, BATCH_SIZE)):
            titles, bodies = zip(*(without_boilerplate(t, boilerplate) for t in batch), strict=True)
            found = np.sort(np.r_[term_keys(titles), term_keys(bodies)])
            keys.append(found[np.diff(found, prepend=0) > 0] + (number * BATCH_SIZE << 32))
        rows, used = split_keys(np.concatenate(keys))
        distinct, first, counts = np.unique(used, return_index=True, return_counts=True)
        kept = np.sort(np.lexsort((first, -counts))[:max_terms])
        table = np.r_[[(0, 0)], np.c_[distinct, counts][kept]].astype(np.uint32)
        odds = _gap_log_odds(rows, used, len(texts), stride)
        return cls(len(texts), table[:, 0].copy(), table[:, 1].copy(), boilerplate, odds)

    @classmethod
    def fit_titles(
        cls, titles: Sequence[str], max_posts: int = SAMPLE_SIZE, max_terms: int = MAX_TERMS
    ) -> Self:
        """Count the statistics of a sample of texts that have no bodies."""
        return cls.fit([Text(title) for title in sample_evenly(titles, max_posts)], max_terms)

    def document_frequency(self, terms: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.terms, terms, side="right") - 1
        return np.where(self.terms[places] == terms, self.counts[places], 0)

    def log_odds_at(self, gaps: np.ndarray) -> np.ndarray:
        """Look up `gap_log_odds` for pairs that are so many posts apart."""
        odds = self.gap_log_odds
        return np.asarray(np.interp(np.log2(gaps.clip(1)) - 0.5, range(len(odds)), odds))

    def to_bytes(self) -> bytes:
        boilerplate = np.array(sorted(self.boilerplate), dtype=np.uint32)
        arrays = {"terms": self.terms, "counts": self.counts, "boilerplate": boilerplate}
        arrays |= {"posts": np.array([self.posts]), "gap_log_odds": self.gap_log_odds}
        return safetensors.numpy.save(arrays)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        saved = safetensors.numpy.load(data)
        boilerplate = frozenset(saved["boilerplate"].tolist())
        odds = saved.get("gap_log_odds", np.zeros(1))
        return cls(int(saved["posts"][0]), saved["terms"], saved["counts"], boilerplate, odds)


def _gap_log_odds(rows: np.ndarray, used: np.ndarray, size: int, stride: int) -> np.ndarray:
    """Estimate how much likelier two posts are to be related at each distance.

    It needs no labels: two posts count as related if no other post uses one of their shared terms.

    On a tracker such posts come close together, and so do duplicates. On a Q&A site neither do.
    `used` are the distinct terms of each of `size` posts, whose `rows` ascend.
    """
    if size < 2:
        return np.zeros(1)
    used, rows = np.divmod(np.sort(used * size + rows), size)
    starts = np.flatnonzero(np.diff(used, prepend=0))
    first = starts[np.diff(starts, append=len(used)) == 2]
    older, newer = np.divmod(np.unique(rows[first] * size + rows[first + 1]), size)
    gaps = np.arange(1, size)
    by_chance = np.bincount(np.log2(gaps).astype(int), size - gaps) / (size * (size - 1) / 2)
    seen = np.bincount(np.log2(newer - older).astype(int), minlength=len(by_chance))
    odds = np.log((seen + GAP_SMOOTHING) / (by_chance * len(older) + GAP_SMOOTHING))
    return np.pad(odds, (round(np.log2(stride)), 0), mode="edge")


def hash_features(buckets: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Feature hashing: add each row's signed values into `size` buckets, and normalize.

    Both arrays are indexed by text, term and hash function.
    """
    rows = len(buckets)
    cells = buckets + size * np.arange(rows)[:, None, None]
    sums = np.bincount(cells.ravel(), values.ravel(), rows * size).reshape(rows, size)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1))


def foreign_share(texts: Sequence[Text], known: CorpusStats) -> float:
    """The share of posts that are not in the language of the `known` words."""
    is_foreign = []
    for text in sample_evenly(texts, LANGUAGE_SAMPLE):
        words = np.array(terms(" ".join(text)[:300]), dtype=np.uint32)
        words = words[words % 2 == 0]  # numbers belong to every language
        if len(words) >= MIN_LANGUAGE_WORDS:
            is_foreign.append(
                np.mean(known.document_frequency(words) > COMMON_WORD_SHARE * known.posts)
                < MIN_COMMON_SHARE
            )
    return float(np.mean(is_foreign)) if is_foreign else 0.0
