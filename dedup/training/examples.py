"""The classifier's training examples: the job's own candidates, with their features."""

import codecs
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np
import torch

from dedup.evaluation.backtest import encode_all
from dedup.models.base import CandidateLists
from dedup.models.distilled import DistilledModel
from dedup.models.encoder import or_lexical
from dedup.models.features import CANDIDATES, RERANKED_CANDIDATES
from dedup.models.lexical import Post
from dedup.models.transformer import as_passage, with_cosines
from dedup.records import Text
from dedup.retrieval.candidates import nearest_older
from dedup.retrieval.flat import FlatIndex
from dedup.text.tfidf import CorpusStats
from dedup.training.contrasts import Antonyms
from dedup.training.forums import LabelledForum
from dedup.training.teacher import Teacher

log = logging.getLogger(__name__)

MIN_LINKS_FOR_VARIANTS = 250
SMALL_SAMPLES, CIPHER_POSTS = 8, 2400
POSTS_PER_CONTRAST, MAX_CONTRASTS_PER_RULE = 60, 300
UNLINKED_QUESTIONS = 1200  # at least about so many are kept of each forum, or one for each link
SHORT_LIST_SHARE = 0.3
LABELLED_CHARACTERS, UNLABELLED_CHARACTERS = 1_600_000, 2_000_000  # the most that the teacher reads
UNKNOWN = -1


@dataclass(frozen=True)
class Examples:
    """Each array has a row for each question, and most have a column for each candidate."""

    forum: str
    kind: str
    is_unlabelled: bool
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


def variants(forum: LabelledForum, antonyms: Antonyms, seed: int) -> Iterator[Variant]:
    """The forum, as it is and as titles; with many links, also young and in a foreign language."""
    rng = np.random.default_rng(seed)

    def with_contrasts(real: LabelledForum, share: float = 1) -> Variant:
        count = min(rng.poisson(len(real.texts) / POSTS_PER_CONTRAST), MAX_CONTRASTS_PER_RULE)
        # With bodies only the rules for series and reposts apply, and fewer of those suffice.
        count = min(count, MAX_CONTRASTS_PER_RULE // 5) if real.has_bodies else count
        augmented = real.with_contrasts(antonyms, count, Random(int(rng.integers(2**32))))
        return Variant(augmented, CorpusStats.fit(real.texts), share)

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
    texts = [Text(*(codecs.encode(part, "rot13") for part in text)) for text in sample.texts]
    yield Variant(replace(sample, texts=texts), CorpusStats.fit(texts), 0.25, sample.texts)


def mine(
    model: DistilledModel, variant: Variant, teacher: Teacher, seed: int
) -> tuple[Examples, Examples | None]:
    """Examples without the teacher's cosine, and with it if the teacher can afford the forum."""
    rng, forum, stats = np.random.default_rng(seed), variant.forum, variant.stats
    records = encode_all(model, forum.texts, stats)
    lists, weights = _sample_lists(model, forum, records, stats, rng)
    plain = _examples(model, variant, _cut(lists, [CANDIDATES], forum, rng), weights)

    texts = variant.plain_texts or forum.texts
    costs = np.cumsum([len(as_passage(text)) for text in texts])
    if forum.is_unlabelled:
        texts = texts[: costs.searchsorted(UNLABELLED_CHARACTERS)]
    elif costs[-1] > LABELLED_CHARACTERS:
        log.info("%s is too long for the teacher: only the plain classifier reads it.", forum.name)
        return plain, None
    vectors = teacher.encode([as_passage(Post.of(text, stats).text) for text in texts])
    if variant.plain_texts is None:
        vectors = torch.nn.functional.normalize(or_lexical(vectors, records[: len(texts)]))
    if len(texts) < len(records):  # the oldest posts are a forum in themselves
        lists, weights = _sample_lists(model, forum, records[: len(texts)], stats, rng)
    lists = _cut(lists, [CANDIDATES, RERANKED_CANDIDATES], forum, rng)
    lists = with_cosines(lists, vectors.numpy(), teacher.settings)
    return plain, _examples(model, variant, lists, weights)


def _sample_lists(
    model: DistilledModel,
    forum: LabelledForum,
    records: np.ndarray,
    stats: CorpusStats,
    rng: np.random.Generator,
) -> tuple[CandidateLists, np.ndarray]:
    """Every labelled question, and of the others mostly those that have a near candidate."""
    first_row = {text: row for row, text in reversed(list(enumerate(forum.texts[: len(records)])))}
    distinct = np.sort(list(first_row.values()))  # the job does not score exact duplicates
    vectors, queries = model.search_vectors(records[distinct]), np.arange(1, len(distinct))
    similarities, nearest = nearest_older(
        vectors, FlatIndex(vectors), queries, np.zeros_like(queries), RERANKED_CANDIDATES
    )
    rows, is_labelled = distinct[1:], forum.is_duplicate | ~forum.is_real
    is_labelled[[newer for newer, _ in forum.judged]] = True
    quantiles = similarities[:, 0].argsort().argsort() / len(rows)
    wanted = max(UNLINKED_QUESTIONS * (1 + forum.is_unlabelled), forum.is_duplicate.sum()) / len(
        rows
    )
    chances = np.where(is_labelled[rows], 1, (wanted * (0.4 + 6 * quantiles**9)).clip(max=1))
    kept = rng.random(len(rows)) < chances
    rows, older, exists = rows[kept], distinct[nearest[kept]], np.isfinite(similarities[kept])
    odds = stats.log_odds_at(rows[:, None] - older)
    return CandidateLists(records, rows, older, exists, odds), 1 / chances[kept]


def _cut(
    lists: CandidateLists, counts: Sequence[int], forum: LabelledForum, rng: np.random.Generator
) -> CandidateLists:
    """Lists of these lengths, and some shorter, as a config or a file of pairs may ask for."""
    size, width = len(lists.questions), max(counts)
    is_short = rng.random(size) < SHORT_LIST_SHARE
    is_short &= ~np.isin(lists.questions, [newer for newer, _ in forum.judged])
    lengths = np.where(is_short, rng.choice([1, 2, 5, 10, 10], size), rng.choice(counts, size))
    return lists._replace(
        candidates=lists.candidates[:, :width],
        exists=lists.exists[:, :width] & (np.arange(width) < lengths[:, None]),
        gap_log_odds=lists.gap_log_odds[:, :width],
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
    verdicts = np.full(older.shape, UNKNOWN)
    for (newer, original), is_duplicate in forum.judged.items():
        verdicts[(rows == newer) & (older == original) & lists.exists] = is_duplicate
    return Examples(
        forum=forum.name,
        kind=forum.kind,
        is_unlabelled=forum.is_unlabelled,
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
