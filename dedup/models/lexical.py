"""The lexical part of a record: a post's terms, and the title's words that decide its meaning.

A dense embedding blurs rare terms, names and numbers, and hardly notices word order or negation.
"""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self
from zlib import crc32

import numpy as np
import safetensors.numpy

from dedup.io.batches import sliced
from dedup.records import Text
from dedup.text.boilerplate import bare_title, without_boilerplate
from dedup.text.logs import MAX_ERRORS, error_key, split_sections
from dedup.text.tfidf import CorpusStats, hash_features, split_keys, term_keys

MAX_TERMS, MAX_TITLE_TERMS, MAX_ANTONYMS = 64, 20, 6
MINHASH_BINS = 32
UNTITLED_OPENING = 200  # characters of the body that stand in for a missing title
TITLE_BOOST = 2  # a word in the title counts as this many in the body
PRIOR_POSTS = 1000  # the weight of the model's prior beside the forum's own statistics
MIN_FREQUENCY = 1 / 3000  # rarer terms share one idf, so the forum's size hardly matters
MIN_KNOWN_FREQUENCY = 5e-5  # in the prior, for a word to count as one that the tower has learned
FULL_BODY_TERMS = 20
HASH_BUCKETS, LEXICAL_WEIGHT = 128, 0.45
HASH_MULTIPLIERS = np.array([1, 0x2C1B3C6D, 0x297A2D39], np.int32)  # a term marks three buckets
BATCH_SIZE = 4096

CONTRACTION = re.compile(r"\b(?:(ca)|(wo)|(\w+?))n['\u2019]t\b", re.IGNORECASE)
# A word with a capital inside it, or at its start unless a sentence starts there.
CAPITALIZED = re.compile(r"\W((?<=[^.?!:] )[A-Z]\w+|\w[^\WA-Z]*+[A-Z]\w*)")
MAX_CAPITALIZED_SHARE = 0.6  # beyond it, a title is in title case, and capitals mark no names

LEXICAL_FIELDS = [
    ("terms", "<i4", MAX_TERMS),  # the title's in their order, then the body's by falling weight
    ("errors", "<i4", MAX_ERRORS),  # hashes of the error lines
    ("minhash", "<i2", MINHASH_BINS),  # of the body's bigrams
    ("antonyms", "<i2", MAX_ANTONYMS),  # the title's; opposites have opposite signs
    ("previous", "<i2", MAX_TITLE_TERMS),  # a hash of the word before each of the title's
    ("previous_class", "u1", MAX_TITLE_TERMS),
    ("word_class", "u1", MAX_TITLE_TERMS),
    ("idf", "u1", MAX_TERMS),
    ("tfidf", "u1", MAX_TERMS),
    ("title_terms", "u1"),
    ("body_terms", "u1"),
    ("code_share", "u1"),  # of the body's lines
    ("known_share", "u1"),  # of the words
]


class WordClass(IntEnum):
    OTHER = 0
    SKIPPED = 1
    NEGATION = 2
    TO = 3
    FROM = 4
    RELATION = 5
    COORDINATOR = 6
    NUMBER = 7
    NAME = 8


class Lexicon(NamedTuple):
    """Word classes and antonyms, each as rows of a term and a value, sorted by term."""

    classes: np.ndarray
    antonyms: np.ndarray  # a term may have several rows

    def class_of(self, hashes: np.ndarray) -> np.ndarray:
        places = self.classes[:, 0].searchsorted(hashes).clip(max=len(self.classes) - 1)
        listed = np.where(self.classes[places, 0] == hashes, self.classes[places, 1], 0)
        return np.where(hashes % 2, WordClass.NUMBER, listed)

    def antonyms_of(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions in `hashes` that have antonyms, ascending, and each one's group."""
        listed = self.antonyms[:, 0]
        found = np.flatnonzero(_may_be_among(hashes, listed))
        first, last = (listed.searchsorted(hashes[found], side) for side in ("left", "right"))
        hits = np.repeat(np.arange(len(found)), last - first)
        return found[hits], self.antonyms[first[hits] + _ranks(hits), 1]

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self._asdict())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**safetensors.numpy.load(data))


class Post(NamedTuple):
    """A text as the models read it."""

    title: str
    body: str  # one sentence to a line: prose, then error lines, then code
    errors: Sequence[str]
    code_share: float

    @classmethod
    def of(cls, text: Text, stats: CorpusStats) -> Self:
        if not text.body:
            return cls(bare_title(text.title), "", (), 0)
        prose, errors, code = split_sections(text.body)
        lines = [*prose, *errors, *code]
        title, body = without_boilerplate(Text(text.title, "\n".join(lines)), stats.boilerplate)
        title = title or (body or text.body)[:UNTITLED_OPENING]
        return cls(title, body, errors, 1 - len(prose) / len(lines) if lines else 0)

    @property
    def text(self) -> Text:
        return Text(self.title, self.body)


def fill_lexical(
    records: np.ndarray,
    posts: Sequence[Post],
    stats: CorpusStats,
    prior: CorpusStats,
    lexicon: Lexicon,
) -> None:
    """Fill in LEXICAL_FIELDS. The idf comes from the forum's statistics, smoothed by the prior."""
    words = term_keys(_expand_contractions(post.title) for post in posts)
    titles = _fill_title_words(records, words, term_keys(map(_names, posts)), lexicon)
    bodies = term_keys(post.body for post in posts)
    _fill_minhash(records, bodies)
    for row, post in enumerate(posts):
        if post.errors:
            errors = {crc32(error_key(line).encode()) >> 1 for line in post.errors}
            records["errors"][row, : len(errors)] = sorted(errors)
    records["code_share"] = [round(255 * post.code_share) for post in posts]

    keys, first, tf = np.unique(np.r_[titles, bodies], True, return_counts=True)
    rows, hashes = split_keys(keys)
    is_title = first < len(titles)
    tf += is_title * (TITLE_BOOST - 1)
    distinct, places = np.unique(hashes, return_inverse=True)
    prior_share = prior.document_frequency(distinct) / prior.posts
    count = stats.document_frequency(distinct) + PRIOR_POSTS * prior_share
    share = count / (stats.posts + PRIOR_POSTS)
    idf = (np.log(share + MIN_FREQUENCY) / np.log(MIN_FREQUENCY)).clip(1 / 255, 1)[places]
    weights = idf * (1 + np.log(tf))

    order = np.lexsort((np.where(is_title, first, -weights), ~is_title, rows))
    ranks = _ranks(rows)
    kept, cells = order[ranks < MAX_TERMS], (rows[ranks < MAX_TERMS], ranks[ranks < MAX_TERMS])
    largest = np.zeros(len(records))
    np.maximum.at(largest, cells[0], weights[kept])
    records["tfidf"][cells] = np.ceil(254 * weights[kept] / largest[cells[0]])
    records["terms"][cells] = hashes[kept].astype(np.int32)
    records["idf"][cells] = (idf[kept] * 255).round()
    records["body_terms"] = np.bincount(rows, ~is_title, len(records)).clip(max=255)

    is_word = hashes % 2 == 0  # numbers belong to every language
    known, words = (
        np.bincount(rows, is_counted, len(records)) + 1
        for is_counted in (is_word & (prior_share >= MIN_KNOWN_FREQUENCY)[places], is_word)
    )
    records["known_share"] = (255 * known / words).round()


def _fill_title_words(
    records: np.ndarray, titles: np.ndarray, names: np.ndarray, lexicon: Lexicon
) -> np.ndarray:
    """Fill in the title's words, and return the keys of each title's first distinct terms."""
    classes = lexicon.class_of(split_keys(titles)[1])
    names = np.sort(np.r_[0, names])
    is_name = names[names.searchsorted(titles, "right") - 1] == titles
    classes[(classes == WordClass.OTHER) & is_name] = WordClass.NAME
    rows, hashes = split_keys(titles)
    # The word before each, passing over articles: "to" for "file" in "to a file".
    places = np.arange(len(rows))
    before = np.roll(np.maximum.accumulate(places * (classes != WordClass.SKIPPED)), 1)
    follows = (before < places) & (rows[before] == rows)

    first = np.sort(np.unique(titles, return_index=True)[1])
    first = first[_ranks(rows[first]) < MAX_TITLE_TERMS]
    cells = rows[first], _ranks(rows[first])
    records["word_class"][cells] = classes[first]
    records["previous_class"][cells] = (classes[before] * follows)[first]
    records["previous"][cells] = ((hashes[before] >> 17) * follows)[first]
    records["title_terms"] = np.bincount(rows[first], minlength=len(records))

    positions, groups = lexicon.antonyms_of(hashes[first])
    owners = rows[first][positions]
    fits = _ranks(owners) < MAX_ANTONYMS
    records["antonyms"][owners[fits], _ranks(owners)[fits]] = groups[fits]
    return np.asarray(titles[first])


def _fill_minhash(records: np.ndarray, bodies: np.ndarray) -> None:
    """One-permutation MinHash. Each bin keeps its largest hash, so that zero can mean empty."""
    rows, hashes = split_keys(bodies)
    is_bigram = rows[1:] == rows[:-1]
    bigrams = ((hashes[:-1] * 31 + hashes[1:] >> 2) * 0x5BD1E995 >> 20)[is_bigram]
    signature = np.zeros(len(records) * MINHASH_BINS, np.int64)
    bins = rows[1:][is_bigram] * MINHASH_BINS + bigrams % MINHASH_BINS
    np.maximum.at(signature, bins, bigrams // MINHASH_BINS % 2**15)
    records["minhash"] = signature.reshape(-1, MINHASH_BINS)


def _expand_contractions(title: str) -> str:
    def expand(word: re.Match[str]) -> str:
        return f"{'can' if word[1] else 'will' if word[2] else word[3]} not"

    return CONTRACTION.sub(expand, title) if "'t" in title or "\u2019t" in title else title


def _names(post: Post) -> str:
    found = CAPITALIZED.findall(" " + post.title)
    is_title_case = len(found) > MAX_CAPITALIZED_SHARE * post.title.count(" ") + 1
    return "" if is_title_case else " ".join(found)


def _may_be_among(hashes: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """A Bloom filter on the upper bits, which spares most of the hashes a binary search."""
    is_set = np.zeros(2**16, bool)
    is_set[listed >> 16] = True
    return np.asarray(is_set[hashes >> 16])


def _ranks(rows: np.ndarray) -> np.ndarray:
    """Each item's position among those of its row. The rows ascend."""
    counts = np.bincount(rows)
    return np.asarray(np.arange(len(rows)) - (counts.cumsum() - counts)[rows])


def hash_terms(records: np.ndarray, weights: np.ndarray, size: int = HASH_BUCKETS) -> np.ndarray:
    """Unit vectors whose inner products approximate the cosines of these weights of the terms."""
    hashes = records["terms"][:, :, None] * HASH_MULTIPLIERS >> 16
    return hash_features((hashes >> 1) % size, ((hashes & 1) * 2 - 1) * weights[:, :, None], size)


def hashed_tfidf(records: np.ndarray) -> np.ndarray:
    """The lexical columns of the search vectors, scaled by the size of the body.

    Titles alone gain nothing from them, and get zeros. If no post has a body, there are no columns.
    """
    norms = np.sqrt(LEXICAL_WEIGHT * (records["body_terms"] / FULL_BODY_TERMS).clip(max=1))
    vectors = np.zeros((len(records), HASH_BUCKETS * bool(norms.any())), np.float32)
    for rows in sliced(np.flatnonzero(norms), BATCH_SIZE):
        vectors[rows] = hash_terms(records[rows], records["tfidf"][rows]) * norms[rows, None]
    return vectors
