"""The classifier's training examples: the job's own candidates, with their features."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from random import Random

import numpy as np
import torch

from dedup.evaluation.backtest import encode_all
from dedup.models.base import CandidateLists
from dedup.models.distilled import DistilledModel
from dedup.models.encoder import FOREIGN, or_lexical
from dedup.models.features import CANDIDATES
from dedup.models.lexical import Post
from dedup.models.transformer import as_passage, with_cosines
from dedup.records import Text
from dedup.retrieval.candidates import NO_ROW, Candidates, merged, nearest_older
from dedup.retrieval.flat import FlatIndex
from dedup.text.tfidf import CorpusStats
from dedup.training.contrasts import Antonyms
from dedup.training.forums import NO_AUTHOR, POSTS_PER_FLOOD, LabelledForum
from dedup.training.teacher import Teacher

MIN_LINKS_FOR_VARIANTS = 250
SMALL_SAMPLES, CIPHER_POSTS, MINORITY_POSTS = 8, 2400, 100
FLOOD_REPEATS, NEAREST_KNOWN = 40, 2
POSTS_PER_CONTRAST, MAX_CONTRASTS_PER_RULE = 60, 300
UNLINKED_QUESTIONS = 1200  # at least about so many are kept of each forum, or one for each link
SHORT_LIST_SHARE = 0.3
# The teacher is slow. Of a large forum it reads the judged questions, so many characters of linked
# ones, and half as many of those made by rule, each with a few of its nearest older questions.
TEACHER_CHARACTERS, TEACHER_NEIGHBOURS = 36_000, 4
WHOLE_FORUM_SHARE = 0.3  # once those are this much of a forum, it reads the rest too
UNKNOWN = -1


@dataclass(frozen=True)
class Examples:
    """Each array has a row for each question, and most have a column for each candidate."""

    forum: str
    kind: str
    is_unlabelled: bool
    lacks_bodies: bool  # which the forum has
    is_whole: bool  # if not, the candidates come from a part of the forum
    names: list[str]
    features: torch.Tensor
    exists: np.ndarray
    is_linked: np.ndarray
    made_labels: np.ndarray  # 1 or 0 where a rule made one of the two from the other, or UNKNOWN
    verdicts: np.ndarray  # 1, 0 or UNKNOWN
    is_real: np.ndarray  # whether a person wrote the question
    weights: np.ndarray  # how many of the forum's questions this one stands for
    share: float  # of the training, beside other examples with as many links


@dataclass(frozen=True)
class Variant:
    forum: LabelledForum
    stats: CorpusStats
    share: float = 1
    plain_texts: list[Text] | None = None  # for the teacher, if the forum's are in a cipher
    lacks_bodies: bool = False
    has_all_links: bool = False  # as it is so small a sample that hardly a duplicate is unlinked


def variants(forum: LabelledForum, antonyms: Antonyms, seed: int) -> Iterator[Variant]:
    """The forum, as it is and as titles; with many links, also young and in a foreign language."""
    rng = np.random.default_rng(seed)

    def with_contrasts(real: LabelledForum, share: float = 1) -> Variant:
        count = min(rng.poisson(len(real.texts) / POSTS_PER_CONTRAST), MAX_CONTRASTS_PER_RULE)
        # With bodies only the rules for series and reposts apply, and fewer of those suffice.
        count = min(count, MAX_CONTRASTS_PER_RULE // 5) if real.has_bodies else count
        augmented = real.with_contrasts(antonyms, count, Random(int(rng.integers(2**32))))
        lacks_bodies = forum.has_bodies and not real.has_bodies
        return Variant(augmented, CorpusStats.fit(real.texts), share, lacks_bodies=lacks_bodies)

    has_many_links = forum.is_duplicate.sum() >= MIN_LINKS_FOR_VARIANTS
    forms = [forum]
    if forum.has_bodies and (has_many_links or forum.is_unlabelled):
        forms.append(forum.without_bodies())
    yield from map(with_contrasts, forms)
    if not has_many_links:
        return
    for form in forms:
        for sample in form.small_samples(SMALL_SAMPLES, rng):
            yield with_contrasts(sample, 0.1)
    # The tower cannot read ROT13. The teacher reads the plain text, as a multilingual model would.
    sample = forum.linked_sample(CIPHER_POSTS, rng)
    texts = list(map(_enciphered, sample.texts))
    yield Variant(replace(sample, texts=texts), CorpusStats.fit(texts), 0.25, sample.texts)
    yield from _unusual_variants(forms, antonyms, rng)


def _unusual_variants(
    forms: Sequence[LabelledForum], antonyms: Antonyms, rng: np.random.Generator
) -> Iterator[Variant]:
    # Where few posts are in a language, even its commonest words look rare, and so telling.
    for form in forms:
        short = np.argsort([len(text.title) for text in form.texts], kind="stable")
        rows = rng.permutation(short[: len(short) // 3])[:MINORITY_POSTS]
        sample = form.subset(np.sort(rows))
        is_foreign = rng.random(len(rows)) < 0.6
        texts = [_enciphered(t) if is_foreign[n] else t for n, t in enumerate(sample.texts)]
        stats = CorpusStats.fit(sample.texts)
        yield Variant(replace(sample, texts=texts), stats, 0.25, has_all_links=True)

    # Crowded lists are a series if names and codes differ, and a cluster if only fillers do.
    sample = forms[-1].linked_sample(3 * MINORITY_POSTS, rng)
    seed = int(rng.integers(2**32))
    flooded = sample.with_contrasts(antonyms, 3 * POSTS_PER_FLOOD, Random(seed), only_floods=True)
    # The flood came after the statistics were fitted, or else its words are the forum's commonest.
    crowd = [flooded.texts[row] for row, source in flooded.made_from.items() if source % 2]
    yield Variant(flooded, CorpusStats.fit(sample.texts + crowd * FLOOD_REPEATS), 0.25)


def _enciphered(text: Text) -> Text:
    return Text(*(codecs.encode(part, "rot13") for part in text))


def mine(
    model: DistilledModel, variant: Variant, teacher: Teacher | None, seed: int
) -> tuple[Examples, Examples | None]:
    """Examples of the tower's candidates, and of their union with the teacher's."""
    rng, forum, stats = np.random.default_rng(seed), variant.forum, variant.stats
    records = encode_all(model, forum.texts, stats)
    first_row = {text: row for row, text in reversed(list(enumerate(forum.texts)))}
    distinct = np.sort(list(first_row.values()))  # the job does not score exact duplicates
    vectors = model.search_vectors(records)
    nearest = _search(vectors, distinct, distinct[1:])
    sample, weights = _sample_questions(forum, nearest, rng)
    plain = _examples(model, variant, _lists(variant, records, _cut(forum, [sample], rng)), weights)
    if not teacher:
        return plain, None

    questions, read = _choose_for_teacher(variant, nearest, np.random.default_rng(seed))
    if is_whole := len(read) >= WHOLE_FORUM_SHARE * len(distinct) and variant.share == 1:
        read = distinct
    else:
        # The share of these questions that have a link says nothing of the forum.
        sample, weights = _search(vectors, read, questions), np.zeros(len(questions))
    if not len(sample.rows):
        return plain, None
    texts = variant.plain_texts or forum.texts
    found = teacher.encode([as_passage(Post.of(texts[row], stats).text) for row in read])
    if variant.plain_texts is None:
        found = torch.nn.functional.normalize(or_lexical(found, records[read]))
    embeddings = np.zeros((len(records), found.shape[1]), np.float32)
    embeddings[read] = found.numpy()
    both = _cut(forum, [sample, _search(embeddings, read, sample.rows)], rng)
    lists = with_cosines(_lists(variant, records, both), embeddings, teacher.settings)
    return plain, replace(_examples(model, variant, lists, weights), is_whole=is_whole)


def _search(vectors: np.ndarray, among: np.ndarray, rows: np.ndarray) -> Candidates:
    """The nearest older rows of those `among`, which include the `rows`."""
    vectors, queries = vectors[among], among.searchsorted(rows)
    similarities, nearest = nearest_older(
        vectors, FlatIndex(vectors), queries, np.zeros_like(queries), CANDIDATES
    )
    return Candidates(rows, among[nearest], similarities, np.full(len(rows), NO_ROW))


def _sample_questions(
    forum: LabelledForum, nearest: Candidates, rng: np.random.Generator
) -> tuple[Candidates, np.ndarray]:
    """Every labelled question, and of the others mostly those that have a near candidate.

    Each has a weight: how many of the forum's questions it stands for.
    """
    rows, is_labelled = nearest.rows, forum.is_duplicate | ~forum.is_real | forum.is_judged
    quantiles = nearest.similarities[:, 0].argsort().argsort() / len(rows)
    wanted = max(UNLINKED_QUESTIONS * (1 + forum.is_unlabelled), forum.is_duplicate.sum())
    chances = wanted / len(rows) * (0.4 + 6 * quantiles**9)
    chances = np.where(is_labelled[rows], 1, chances.clip(max=1))
    kept = rng.random(len(rows)) < chances
    return nearest.take(kept), 1 / chances[kept]


def _choose_for_teacher(
    variant: Variant, nearest: Candidates, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The questions to learn from with the teacher, and the posts that it must read for them."""
    forum, rows = variant.forum, nearest.rows
    length = np.mean([len(as_passage(text)) for text in forum.texts])
    count = int(TEACHER_CHARACTERS * variant.share**1.5 / length)
    order = rng.permutation(rows)
    linked = order[(forum.is_duplicate & forum.is_real)[order]][:count]
    made = order[~forum.is_real[order]][: count // 2]
    questions = np.unique(np.r_[rows[forum.is_judged[rows]], linked, made])
    own = nearest.take(rows.searchsorted(questions))
    is_near = np.arange(CANDIDATES) < TEACHER_NEIGHBOURS
    # A linked question's original may be one that the tower misses.
    originals = np.unique(forum.groups, return_index=True)[1][
        np.unique(forum.groups, return_inverse=True)[1][questions]
    ]
    judged = [older for _, older in forum.judged]
    read = np.unique(np.r_[questions, own.older[own.exists & is_near], originals, judged])
    return questions, np.intersect1d(read, np.r_[0, rows]).astype(int)


def _cut(forum: LabelledForum, found: Sequence[Candidates], rng: np.random.Generator) -> Candidates:
    """The retrievers' union. Some lists are short, as a config or a file of pairs may ask for."""
    rows = found[0].rows
    is_short = (rng.random(len(rows)) < SHORT_LIST_SHARE) & ~forum.is_judged[rows]
    lengths = np.where(is_short, rng.choice([1, 2, 5, 10, 10], len(rows)), CANDIDATES)
    is_kept = np.arange(CANDIDATES) < lengths[:, None]
    cut = (one._replace(similarities=np.where(is_kept, one.similarities, -np.inf)) for one in found)
    return reduce(merged, cut)


def _lists(variant: Variant, records: np.ndarray, candidates: Candidates) -> CandidateLists:
    rows, older, authors = candidates.rows, candidates.older_or_own, variant.forum.authors
    return CandidateLists(
        records,
        rows,
        older,
        candidates.exists,
        variant.stats.log_odds_at(rows[:, None] - older),
        same_author=(authors[rows, None] == authors[older]) & (authors[older] != NO_AUTHOR),
    )


@torch.no_grad()
def _examples(
    model: DistilledModel, variant: Variant, lists: CandidateLists, weights: np.ndarray
) -> Examples:
    forum, rows, older = variant.forum, lists.questions[:, None], lists.candidates
    batches = []
    for features in model.features(lists):
        batches.append(torch.stack([values.half() for values in features.values()], dim=2).cpu())
    is_linked = (forum.groups[rows] == forum.groups[older]) & lists.exists
    sources = forum.groups[forum.sources]
    is_made = (sources[rows] == sources[older]) & ~(forum.is_real[rows] & forum.is_real[older])
    if variant.has_all_links:
        is_foreign = lists.records["known_share"] < 255 * FOREIGN
        is_nearest = np.arange(older.shape[1]) % CANDIDATES < NEAREST_KNOWN
        is_made = ~is_linked & is_nearest & is_foreign[rows] & is_foreign[older]
    verdicts = np.full(older.shape, UNKNOWN)
    for (newer, original), is_duplicate in forum.judged.items():
        verdicts[(rows == newer) & (older == original) & lists.exists] = is_duplicate
    return Examples(
        forum=forum.name,
        kind=forum.kind,
        is_unlabelled=forum.is_unlabelled,
        lacks_bodies=variant.lacks_bodies,
        is_whole=True,
        names=list(features),
        features=torch.cat(batches),
        exists=lists.exists,
        is_linked=is_linked,
        made_labels=np.where(is_made & lists.exists, is_linked, UNKNOWN),
        verdicts=verdicts,
        is_real=forum.is_real[lists.questions],
        weights=weights,
        share=variant.share,
    )
