"""A post's exact words, weighted by their rarity in the forum. A tower blurs the rare ones."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from dedup.records import Text
from dedup.text.lexicon import BODY_READ, Lexicon, terms

TERMS_KEPT, TITLE_TERMS = 64, 24
TITLE_EMPHASIS = 2  # a word in the title counts as this many in the body
PRIOR_POSTS = 1000  # the weight of the model's own word counts beside the forum's
RAREST = 1 / 3000  # rarer words all count alike, so that the forum's size hardly matters
FULL_BODY = 20  # terms
# As in readFile, file_name, java.io, utf8, 1.2.3, open() and std::map.
CODE = re.compile(r"[a-z][A-Z]|[A-Za-z](?:[._][A-Za-z]{2}|[A-Za-z]-?\d)|\d\.\d+\.\d|\(\)|::")
MUCH_CODE = 4
FAMILIAR, STRANGE = 0.2, 0.6  # a forum's mean log ratio of word frequencies to the model's own
SKETCH_SIZE, SKETCH_MARKS, SKETCH_WEIGHT = 128, 3, 0.3
SKETCHES_AT_ONCE = 4096

FIELDS = [
    ("terms", "<i4", TERMS_KEPT),  # the title's first, each part's weightiest first
    ("rarity", "u1", TERMS_KEPT),
    ("uses", "u1", TERMS_KEPT),
    ("title_terms", "u1"),
    ("code", "u1"),  # how many names from code it has, up to MUCH_CODE
    ("familiarity", "u1"),  # how like the model's training texts its forum is
]


def fill_terms(
    records: np.ndarray, texts: Sequence[Text], lexicon: Lexicon, prior: Lexicon
) -> None:
    found: list[tuple[int, int, int, bool]] = []
    code_in = cache(lambda run: len(CODE.findall(run)))
    for row, text in enumerate(texts):
        title = list(dict.fromkeys(terms(text.title)))[:TITLE_TERMS]
        body = Counter(terms(text.body))
        found += [(row, term, TITLE_EMPHASIS + body.pop(term, 0), True) for term in title]
        found += [(row, term, uses, False) for term, uses in body.items()]
        records["title_terms"][row] = len(title)
        runs = f"{text.title} {text.body[:BODY_READ]}".split()
        records["code"][row] = min(sum(map(code_in, runs)), MUCH_CODE)
    rows, digests, uses, in_title = np.array(found, np.int64).reshape(-1, 4).T

    usual = prior.count(digests) / prior.posts
    share = (lexicon.count(digests) + PRIOR_POSTS * usual) / (lexicon.posts + PRIOR_POSTS)
    rarity = (np.log(share + RAREST) / np.log(RAREST)).clip(1 / 255, 1)
    order = np.lexsort((-rarity * (1 + np.log(uses)), -in_title, rows))
    places = np.arange(len(rows)) - rows.searchsorted(rows)
    kept, cells = order[places < TERMS_KEPT], places < TERMS_KEPT
    where = rows[cells], places[cells]
    records["terms"][where] = digests[kept].astype(np.int32)
    records["rarity"][where] = (rarity[kept] * 255).round()
    records["uses"][where] = uses[kept].clip(max=255)
    records["familiarity"] = round(255 * _familiarity(lexicon, prior))


def _familiarity(lexicon: Lexicon, prior: Lexicon) -> float:
    if not lexicon.counts.any():
        return 0
    here, usual = lexicon.counts / lexicon.posts, prior.count(lexicon.terms) / prior.posts
    divergence = np.average(np.log((here + RAREST) / (usual + RAREST)), weights=here)
    return float(np.interp(divergence, [FAMILIAR, STRANGE], [1, 0]))


def sketch(records: np.ndarray) -> np.ndarray:
    """Short vectors whose inner products follow the TF-IDF cosine of posts that have bodies.

    A title alone gains nothing by one, so its sketch is zero; if all are, they have no columns.
    """
    body_terms = np.count_nonzero(records["uses"], axis=1) - records["title_terms"]
    lengths = np.sqrt(SKETCH_WEIGHT * (body_terms / FULL_BODY).clip(max=1))
    sketches = np.zeros((len(records), SKETCH_SIZE * bool(lengths.any())), np.float32)
    with_body = np.flatnonzero(lengths)
    for start in range(0, len(with_body), SKETCHES_AT_ONCE):
        rows = with_body[start : start + SKETCHES_AT_ONCE]
        sketches[rows] = _directions(records[rows]) * lengths[rows, None]
    return sketches


def _directions(records: np.ndarray) -> np.ndarray:
    """Each byte of a term's digest picks a place to mark, and a sign."""
    digests = np.ascontiguousarray(records["terms"]).view("u1").reshape(len(records), -1, 4)
    marks = digests[:, :, -SKETCH_MARKS:]
    weights = records["rarity"] * (1 + np.log(records["uses"].clip(min=1), dtype=np.float32))
    signed = np.where(marks < SKETCH_SIZE, 1, -1) * weights[:, :, None]
    places = marks % SKETCH_SIZE + SKETCH_SIZE * np.arange(len(records))[:, None, None]
    sums = np.bincount(places.ravel(), signed.ravel(), len(records) * SKETCH_SIZE)
    sums = sums.reshape(-1, SKETCH_SIZE)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1))
