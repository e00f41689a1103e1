"""What is learned from a whole forum: how rare each word is, and which phrases are boilerplate.

It holds digests and counts, so no post's text lives on in it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self, TypeVar
from zlib import crc32

import numpy as np
import safetensors.numpy
import Stemmer

from dedup.records import Text
from dedup.text.boilerplate import common_phrases, without_boilerplate

BODY_READ = 1500  # characters
MOST_TERMS = 100_000
SAMPLE = 50_000  # posts are enough to learn from
# Dotted numbers stay whole, as do C++ and C#. Scripts without spaces go a character at a time.
WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|\d+(?:[.:/-]\d+)+|[^\W_]+(?:\+\+|#)?")
LONGEST_STEMMED = 24
RUNS_KEPT = 150_000

Post = TypeVar("Post")

_stemmer = Stemmer.Stemmer("english", 0)


def _term(word: str) -> int:
    stem = _stemmer.stemWord(word) if word.isalpha() and len(word) <= LONGEST_STEMMED else word
    return (crc32(stem.encode()) | 2) & ~1 | any(map(str.isdigit, word))


class _KnownRuns(dict[str, tuple[int, ...]]):
    """The terms of each run of characters between spaces. Most runs come again and again."""

    def __missing__(self, run: str) -> tuple[int, ...]:
        found = tuple(map(_term, WORD.findall(run)))
        if len(self) >= RUNS_KEPT:
            self.clear()
        if len(run) <= LONGEST_STEMMED:
            self[run] = found
        return found


_known = _KnownRuns()


def terms(text: str) -> list[int]:
    """A 32-bit digest of each word's stem. It is never zero, and odd if the word has a digit."""
    return list(chain.from_iterable(map(_known.__getitem__, text[:BODY_READ].lower().split())))


def sampled(posts: Sequence[Post]) -> Sequence[Post]:
    return posts[:: len(posts) // SAMPLE + 1]


@dataclass(frozen=True)
class Lexicon:
    posts: int
    terms: np.ndarray  # sorted
    counts: np.ndarray  # of the posts that use each term
    boilerplate: frozenset[int]

    @classmethod
    def learn(cls, texts: Sequence[Text], most_terms: int = MOST_TERMS) -> Self:
        boilerplate = common_phrases(texts)
        counts: Counter[int] = Counter()
        for text in texts:
            title, body = without_boilerplate(text, boilerplate)
            counts.update({*terms(title), *terms(body)})
        kept = sorted(counts.most_common(most_terms))
        table = np.array([(0, 0), *kept], dtype=np.uint32)
        return cls(len(texts), table[:, 0].copy(), table[:, 1].copy(), boilerplate)

    def count(self, terms: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.terms, terms, side="right") - 1
        return np.where(self.terms[places] == terms, self.counts[places], 0)

    def to_bytes(self) -> bytes:
        boilerplate = np.array(sorted(self.boilerplate), dtype=np.uint32)
        arrays = {"terms": self.terms, "counts": self.counts, "boilerplate": boilerplate}
        return safetensors.numpy.save({"posts": np.array([self.posts]), **arrays})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        saved = safetensors.numpy.load(data)
        boilerplate = frozenset(saved["boilerplate"].tolist())
        return cls(int(saved["posts"][0]), saved["terms"], saved["counts"], boilerplate)
