"""The pair classifier's inputs, for a batch of questions and a list of candidates for each.

A question's tensors have the shape (question, 1, ...), and its candidates' (question, candidate,
...). Short fields, such as those with a value for each word of the title, have the word first:
(word, question, candidate). A CPU reduces them several times as fast that way. A feature that is
taken of each of the two posts in turn is listed for both.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dedup.models.device import device_batch_size, to_device
from dedup.models.lexical import MAX_TITLE_TERMS, WordClass

Features = Iterator[tuple[str, Tensor]]

CANDIDATES, RERANKED_CANDIDATES = 20, 40  # the longest lists that the classifiers learn from
EPSILON = 1e-6
ALIGNED_PAIRS_PER_BATCH = 256  # whose tokens' keys fit in a CPU's cache
NEIGHBOUR_SHARPNESS = 20  # of the softmax that weights a question's other candidates
TORCH_TYPES = {"i1": torch.int8, "u1": torch.uint8, "i2": torch.int16, "i4": torch.int32}
BODY_FIELDS = "body_terms", "body", "errors", "minhash"
PREPOSITIONS = WordClass.TO, WordClass.FROM, WordClass.RELATION, WordClass.COORDINATOR
# These are also given relative to the question's other candidates.
COMPARED = "post_cosine", "title_cosine", "tfidf_cosine", "title_alignment", "transformer_cosine"


class Posts:
    """Records as a tensor of bytes, from which each field is a view."""

    def __init__(self, data: Tensor, dtype: np.dtype, has_bodies: bool) -> None:
        self._data, self._dtype, self.has_bodies = data, dtype, has_bodies

    @classmethod
    def of(cls, batches: Iterable[np.ndarray], dtype: np.dtype, device: torch.device) -> Self:
        parts, has_bodies = [], False
        for records in map(np.ascontiguousarray, batches):
            parts.append(to_device(records.view(np.uint8).reshape(-1, dtype.itemsize), device))
            has_bodies = has_bodies or any(records[name].any() for name in BODY_FIELDS)
        return cls(parts[0] if len(parts) == 1 else torch.cat(parts), dtype, has_bodies)

    def __getitem__(self, name: str) -> Tensor:
        assert self._dtype.fields
        kind, start = self._dtype.fields[name][:2]
        values = self._data[..., start : start + kind.itemsize].view(TORCH_TYPES[kind.base.str[1:]])
        return values if kind.shape else values[..., 0]

    def take(self, rows: Tensor) -> "Posts":
        data = self._data.index_select(0, rows.flatten()).view(*rows.shape, -1)
        return Posts(data, self._dtype, self.has_bodies)

    def terms(self, name: str) -> Tensor:
        """A field with a column for each term, without the columns that only bodies need."""
        return self[name] if self.has_bodies else self[name][..., :MAX_TITLE_TERMS]

    def by_word(self, name: str) -> Tensor:
        """Return a field, or its title's part, with the word as the first dimension."""
        return _word_first(self[name])

    @cached_property
    def title_terms(self) -> Tensor:
        return self["title_terms"].contiguous()

    @cached_property
    def title_idf(self) -> Tensor:
        """The idf of each word of the title, from 0 to 255, indexed by word first."""
        words = torch.arange(MAX_TITLE_TERMS, device=self._data.device, dtype=torch.uint8)
        return self.by_word("idf") * (words[:, None, None] < self.title_terms)

    @cached_property
    def total_idf(self) -> Tensor:
        return _sum(self.title_idf)

    @cached_property
    def word_class(self) -> Tensor:
        return self.by_word("word_class")

    @cached_property
    def tfidf(self) -> Tensor:
        return _unit(self.terms("tfidf"))

    @cached_property
    def attention(self) -> Tensor:
        return functional.normalize(self["attention"].float(), p=1, dim=-1)


def pair_features(
    question: Posts,
    candidates: Posts,
    exists: Tensor,
    token_keys: Tensor,
    given: dict[str, Tensor],
) -> dict[str, Tensor]:
    """Each feature by name, with a row for each question and a column for each candidate.

    `token_keys` are short unit embeddings of the vocabulary. `given` are the features that records
    do not hold.
    """
    features = dict(given)
    features.update(_embedding_features(question, candidates, exists))
    features.update(_alignment_features(question, candidates, token_keys))
    features.update(_term_features(question, candidates))
    features.update(_sketch_features(question, candidates))
    for side, posts in (("question", question), ("candidate", candidates)):
        features.update((f"{side}_{name}", values) for name, values in _post_features(posts))
    for name in COMPARED:
        if name in features:
            compared = _relative_to_others(features[name], exists)
            features.update((f"{name}_{kind}", values) for kind, values in compared)
    if (cosines := features.get("transformer_cosine")) is not None:
        is_nearer = (cosines[:, None] > cosines[..., None]) & exists[:, None]
        features["transformer_rank"] = is_nearer.sum(2).log1p()
    features["candidates"] = exists.sum(1, keepdim=True).clamp(max=RERANKED_CANDIDATES).log1p()
    return {name: values.expand(exists.shape) for name, values in features.items()}


def _embedding_features(question: Posts, candidates: Posts, exists: Tensor) -> Features:
    title, titles = _unit(question["title"]), _unit(candidates["title"])
    post, posts = title, titles
    title_cosine = cosine = _dot(title, titles)
    across = dict.fromkeys(("body", "title_body", "body_title"), torch.zeros_like(cosine))
    if question.has_bodies:
        body, bodies = _unit(question["body"]), _unit(candidates["body"])
        post = _unit(title.addcmul(body, question["body_weight"][..., None] / 255))
        posts = _unit(titles.addcmul(bodies, candidates["body_weight"][..., None] / 255))
        cosine = _dot(post, posts)
        across = {
            "body": _dot(body, bodies),
            "title_body": _dot(title, bodies),
            "body_title": _dot(body, titles),
        }
    yield "post_cosine", cosine
    yield "title_cosine", title_cosine
    yield from ((f"{name}_cosine", values) for name, values in across.items())

    # A hub, or a post of a series, is as near to the other candidates as to the question.
    is_self = torch.eye(exists.shape[1], dtype=torch.bool, device=exists.device)
    is_other = exists[:, None] & ~is_self
    among = (posts @ posts.mT) * is_other
    weights = (NEIGHBOUR_SHARPNESS * cosine).exp()[:, None] * is_other
    yield "mean_among_candidates", among.sum(2) / is_other.sum(2).clamp(min=1)
    yield "max_among_candidates", among.amax(2)
    yield "near_best_candidates", (among * weights).sum(2) / weights.sum(2).clamp(min=EPSILON)
    yield "rank", ((cosine[:, None] > cosine[..., None]) & is_other).sum(2).log1p()


def _alignment_features(question: Posts, candidates: Posts, token_keys: Tensor) -> Features:
    """Align each token of a title with its nearest in the other, and pool what is unmatched."""
    tokens, their_tokens = (
        posts["tokens"].int().where(posts["attention"] > 0, len(token_keys) - 1)
        for posts in (question, candidates)
    )
    keys = functional.embedding(tokens[:, 0], token_keys)
    size = device_batch_size(ALIGNED_PAIRS_PER_BATCH, keys.device) // their_tokens.shape[1] + 1
    batches = zip(keys.split(size), their_tokens.split(size), strict=True)
    parts = [_nearest_tokens(own, functional.embedding(ids, token_keys)) for own, ids in batches]
    ours, theirs = map(torch.cat, zip(*parts, strict=True))
    sides = {"question": (ours, question.attention), "candidate": (theirs, candidates.attention)}
    aligned, unmatched_of = [], {}
    for side, (nearest, attention) in sides.items():
        unmatched = unmatched_of[side] = attention * (1 - nearest)
        aligned.append(1 - unmatched.sum(2))
        yield f"{side}_aligned", aligned[-1]
        yield f"{side}_worst_aligned", unmatched.amax(2)
        yield f"{side}_closely_aligned", (attention * nearest.square().square()).sum(2)
    yield "title_alignment", torch.minimum(*aligned)

    # What each title has left may still say the same in other words.
    rest = unmatched_of["question"] @ keys
    weights = unmatched_of["candidate"].flatten(0, 1)
    their_rest = functional.embedding_bag(
        their_tokens.flatten(0, 1), token_keys, mode="sum", per_sample_weights=weights
    ).view_as(rest)
    yield "unmatched_cosine", functional.cosine_similarity(rest, their_rest, dim=2, eps=0.01)


def _nearest_tokens(keys: Tensor, their_keys: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's highest similarity in the other title: the question's, then the candidates'."""
    similarity = keys @ their_keys.flatten(1, 2).mT
    ours = functional.max_pool1d(similarity, their_keys.shape[2]).mT
    return ours, similarity.amax(1).view(their_keys.shape[:3])


def _term_features(question: Posts, candidates: Posts) -> Features:
    ours, order = question.terms("terms")[:, 0].sort()
    theirs = candidates.terms("terms").contiguous()
    found = torch.searchsorted(ours, theirs.flatten(1)).clamp_(max=ours.shape[1] - 1)
    is_shared = (ours.gather(1, found).view_as(theirs) == theirs) & (theirs != 0)
    # For each candidate's term, its place among the question's; and the other way round.
    width = ours.shape[1]
    places = order.gather(1, found).view_as(theirs).where(is_shared, width)
    columns = torch.arange(width, device=places.device).expand_as(places)
    their_places = places.new_full((*places.shape[:2], width + 1), width).scatter_(
        2, places, columns
    )
    their_places = their_places[..., :width]

    our_tfidf = _at(question.tfidf, places)
    shared_idf = candidates.terms("idf") * is_shared / 255
    yield "tfidf_cosine", (our_tfidf * candidates.tfidf).sum(2)
    yield "question_covered", our_tfidf.square().sum(2)
    yield "candidate_covered", (candidates.tfidf.square() * is_shared).sum(2)
    yield "shared_rare_terms", shared_idf.square().square().sum(2).log1p()
    yield "rarest_shared_term", shared_idf.amax(2)

    places, their_places = _word_first(places.byte()), _word_first(their_places.byte())
    for side, posts, other, at in (
        ("question", question, candidates, their_places),
        ("candidate", candidates, question, places),
    ):
        for name, values in _title_coverage(posts, at < width, at < other.title_terms):
            yield f"{side}_{name}", values
    is_common = (places < question.title_terms) & (candidates.title_idf > 0)
    yield from _word_order_features(question, candidates, places, is_common)


def _title_coverage(posts: Posts, in_post: Tensor, in_title: Tensor) -> Features:
    """Measure how much of this post's title is missing from the other post, and from its title."""
    idf, classes, total = posts.title_idf, posts.word_class, posts.total_idf.clamp(min=EPSILON)
    missing, absent = idf * ~in_title, idf * ~in_post
    missing_idf = _sum(missing)
    yield "title_missing", missing_idf / total
    yield "title_absent", _sum(absent) / total
    yield "missing_idf", missing_idf.log1p()
    yield "rarest_missing", _max(missing)
    yield "rarest_absent", _max(absent)
    is_number, is_name = _is(classes, WordClass.NUMBER), _is(classes, WordClass.NAME)
    yield "missing_number", _max(missing * is_number).sign()
    yield "missing_name", _max(missing * is_name)
    yield "shared_names", _sum((idf - missing) * (is_number | is_name)).log1p()


def _word_order_features(
    question: Posts, candidates: Posts, places: Tensor, is_common: Tensor
) -> Features:
    """Compare the words that both titles have, given their `places` in the question's."""
    idf, places = candidates.title_idf * is_common, places * is_common
    indices = places.long()
    previous, before = (
        question.by_word(name).expand_as(places).gather(0, indices)
        for name in ("previous", "previous_class")
    )
    same_previous = previous == candidates.by_word("previous")
    yield "shared_bigrams", _sum(idf * same_previous) / _sum(idf).clamp(min=EPSILON)
    is_inverted = (places < places.cummax(0).values) & is_common
    yield "inversions", (is_inverted & ~same_previous).sum(0, dtype=torch.uint8).clamp(max=3)
    yield "inverted_idf", _max(idf * is_inverted)

    # In "PDF to Word" and "Word to PDF", each title has a word after "to" that the other moved.
    their_before, moved = candidates.by_word("previous_class"), idf * ~same_previous
    for kind in PREPOSITIONS:
        ours, theirs = _is(before, kind), _is(their_before, kind)
        if kind != WordClass.RELATION:  # whose words do not mean the same
            ours, theirs = ours & ~theirs, theirs & ~ours
        lost, gained = _max(moved * ours), _max(moved * theirs)
        yield f"exchanged_after_{kind.name.lower()}", torch.minimum(lost, gained)
        yield f"moved_after_{kind.name.lower()}", torch.maximum(lost, gained)
    is_reversed = _is(before, WordClass.TO) & _is(their_before, WordClass.FROM)
    is_reversed |= _is(before, WordClass.FROM) & _is(their_before, WordClass.TO)
    yield "to_and_from", _max(idf * is_reversed)


def _sketch_features(question: Posts, candidates: Posts) -> Features:
    theirs = candidates.by_word("antonyms")
    ours = question.by_word("antonyms").expand_as(theirs).contiguous()[:, None]
    # A title that has both sides of a group, as "pros and cons" does, takes neither.
    is_same = ours == theirs
    is_opposed = (ours == -theirs) & (ours != 0) & ~_any(is_same, 0) & ~_any(is_same, 1)[:, None]
    has_antonyms = _any(is_opposed.flatten(0, 1), 0)
    negated, they_negate = (
        _any(_is(posts.word_class, WordClass.NEGATION), 0) for posts in (question, candidates)
    )
    yield "antonyms", has_antonyms
    yield "one_negated", negated ^ they_negate
    yield "both_negated", negated & they_negate
    yield "opposed", has_antonyms ^ negated ^ they_negate

    if not question.has_bodies:
        names = "shared_error", "both_have_errors", "body_bigram_jaccard"
        yield from dict.fromkeys(names, torch.zeros_like(has_antonyms)).items()
        return
    errors, their_errors = question.by_word("errors"), candidates.by_word("errors")
    is_shared = (errors[:, None] == their_errors) & (their_errors != 0)
    yield "shared_error", _any(is_shared.flatten(0, 1), 0)
    yield "both_have_errors", (errors[0] != 0) & (their_errors[0] != 0)
    bins, their_bins = question["minhash"], candidates["minhash"]
    used = ((bins | their_bins) != 0).sum(2).clamp(min=1)
    yield "body_bigram_jaccard", (((bins == their_bins) & (bins != 0)).sum(2) / used).sqrt()


def _post_features(posts: Posts) -> Features:
    yield "title_idf", posts.total_idf.log1p()
    yield "title_terms", posts.title_terms.float().log1p()
    yield "body_terms", posts["body_terms"].float().log1p()
    yield "body_weight", posts["body_weight"] / 255
    yield "code_share", posts["code_share"] / 255
    yield "known_share", posts["known_share"] / 255


def _relative_to_others(values: Tensor, exists: Tensor) -> Features:
    values = values * exists
    yield "below_best", values.amax(1, keepdim=True) - values
    yield (
        "above_mean",
        values - values.sum(1, keepdim=True) / exists.sum(1, keepdim=True).clamp(min=1),
    )
    second = functional.pad(values, (0, 1)).topk(2).values[:, 1:]
    yield "above_second", (values - second).relu() * (exists.sum(1, keepdim=True) > 1)


def _at(values: Tensor, places: Tensor) -> Tensor:
    """The question's values at these places, and zero for the place after the last."""
    return functional.pad(values[:, 0], (0, 1)).gather(1, places.flatten(1)).view_as(places)


def _word_first(values: Tensor) -> Tensor:
    return values[..., :MAX_TITLE_TERMS].movedim(-1, 0).contiguous()


def _is(classes: Tensor, kind: WordClass) -> Tensor:
    """Compare as bytes, since a comparison that yields bools is not vectorized on a CPU."""
    return classes.clone().eq_(kind)


def _sum(idf: Tensor) -> Tensor:
    """Sum idf bytes over the words, on a scale on which the rarest word has 1."""
    return idf.sum(0, dtype=torch.int16) / 255


def _max(idf: Tensor) -> Tensor:
    return idf.amax(0) / 255


def _any(values: Tensor, dim: int) -> Tensor:
    """Do as Tensor.any, which is not vectorized on a CPU."""
    return values.view(torch.uint8).amax(dim).view(torch.bool)


def _unit(vectors: Tensor) -> Tensor:
    vectors = vectors.float()  # a copy, or else a tensor that the caller has just made
    return vectors.div_(torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp(min=1e-12))


def _dot(vector: Tensor, others: Tensor) -> Tensor:
    return (others @ vector.mT)[..., 0]
