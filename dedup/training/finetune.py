"""Fine-tuning a tower on one forum: on its text without labels, and on its confirmed duplicates."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import nn
from torch.nn import functional

from dedup.evaluation.backtest import encode_all
from dedup.evaluation.labels import Labels
from dedup.models.base import Model
from dedup.models.encoder import PostBatch, PostOutput, run_tower, to_int8
from dedup.models.lexical import Post
from dedup.models.towers import Tower
from dedup.models.transformer import TransformerModel, as_passage
from dedup.records import Text
from dedup.scoring.matcher import Matches
from dedup.text.tfidf import CorpusStats
from dedup.training.distill import topical_batches
from dedup.training.losses import distillation_loss, info_nce, title_body_loss
from dedup.training.teacher import Teacher
from dedup.training.trainer import LearningRates, Trainer

MIN_TEXTS = 300
HELD_OUT_SHARE, MAX_HELD_OUT = 0.05, 1000
EVAL_BATCH_SIZE, OVERLAP_NEIGHBOURS = 1024, 10

TEACHER_TOKENS = 600_000  # the most that it encodes, whatever the forum's size
TEACHER_EPOCHS, TEACHER_RATES = 7, LearningRates(1e-3, 2e-3)
TITLE_BODY_POSTS, TITLE_BODY_BATCH_SIZE = 20_000, 256
TITLE_BODY_EPOCHS, TITLE_BODY_RATES = 2, LearningRates(3e-4, 2e-3)
TITLE_BODY_WEIGHT = 0.1  # beside the distillation loss

MIN_DUPLICATES, MAX_EXAMPLES = 200, 15_000
LABEL_EPOCHS, LABEL_BATCH_SIZE, LABEL_RATES = 3, 96, LearningRates(2e-4, 1e-3)
HARD_NEGATIVES = 2  # for each example
DRIFT_PENALTY = 10  # keeps the vectors near those that the classifier was trained on
FALSE_NEGATIVE_MARGIN = (
    0.1  # an unjudged pair this much nearer than the original may be a duplicate
)


class Comparison(NamedTuple):
    """A metric on held-out data, before and after a step. Higher is better."""

    measure: str
    held_out: int
    before: float
    after: float
    gain_interval: tuple[float, float] | None = None  # where there are verdicts enough


def finetune_on_text(
    model: Model,
    stripped: Sequence[Text],
    teacher: Teacher | None,
    epochs: int | None,
    seed: int,
) -> Comparison | None:
    """Train the tower in place. Return None if there was too little to learn from."""
    distinct = sorted(set(stripped))
    texts = [distinct[row] for row in np.random.default_rng(seed).permutation(len(distinct))]
    generator = torch.Generator().manual_seed(seed)
    if teacher:
        return _distil(model, texts, teacher, epochs or TEACHER_EPOCHS, generator)
    with_body = [text for text in texts if text.body][:TITLE_BODY_POSTS]
    if len(with_body) < MIN_TEXTS:
        return None
    return _match_titles_to_bodies(model, with_body, epochs or TITLE_BODY_EPOCHS, generator)


def _distil(
    model: Model,
    texts: list[Text],
    teacher: Teacher,
    epochs: int,
    generator: torch.Generator,
) -> Comparison:
    held = _held_out(len(texts))
    examples = texts[:held] + _within_budget(texts[held:], teacher)
    embed = _embedder(model, examples)

    @torch.no_grad()
    def vectors() -> torch.Tensor:
        batches = torch.arange(len(examples)).split(EVAL_BATCH_SIZE)
        return torch.cat([embed(rows).vectors for rows in batches])

    before, teacher_vectors = vectors(), teacher.encode(list(map(as_passage, examples)))
    # Orthogonal Procrustes aligns the teacher's space with the tower's, so any teacher will do.
    left, _, right = torch.linalg.svd(teacher_vectors.T @ before, full_matrices=False)
    targets = functional.normalize(teacher_vectors @ left @ right)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        output = embed(rows)
        contrastive = TITLE_BODY_WEIGHT * title_body_loss(output.titles.vectors, output.bodies)
        return distillation_loss(output.vectors, targets[rows]) + contrastive

    def neighbour_overlap(points: torch.Tensor) -> float:
        cosines = (some[:held] @ some[held:].T for some in (points, teacher_vectors))
        ours, theirs = (some.topk(OVERLAP_NEIGHBOURS).indices for some in cosines)
        return float((ours[:, :, None] == theirs[:, None, :]).any(2).float().mean())

    batches = [
        held + rows for _ in range(epochs) for rows in topical_batches(targets[held:], generator)
    ]
    Trainer.for_tower("Learning from the teacher", _tower_of(model)[0], loss, TEACHER_RATES).fit(
        lambda _: batches
    )
    measure = "nearest neighbours shared with the teacher"
    return Comparison(measure, held, neighbour_overlap(before), neighbour_overlap(vectors()))


def _match_titles_to_bodies(
    model: Model, texts: list[Text], epochs: int, generator: torch.Generator
) -> Comparison:
    held, embed = _held_out(len(texts)), _embedder(model, texts)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        output = embed(rows)
        return title_body_loss(output.titles.vectors, output.bodies)

    @torch.no_grad()
    def mean_reciprocal_rank() -> float:
        queries = embed(torch.arange(held))
        others = embed(torch.arange(held, len(texts))[:EVAL_BATCH_SIZE])
        cosines = queries.titles.vectors @ torch.cat([queries.bodies, others.bodies]).T
        return float((1 / (cosines >= cosines.diagonal()[:, None]).sum(1)).mean())

    before, count = mean_reciprocal_rank(), len(texts) - held
    orders = (held + torch.randperm(count, generator=generator) for _ in range(epochs))
    batches = [rows for order in orders for rows in order.chunk(-(-count // TITLE_BODY_BATCH_SIZE))]
    Trainer.for_tower("Learning from bodies", _tower_of(model)[0], loss, TITLE_BODY_RATES).fit(
        lambda _: batches
    )
    return Comparison("reciprocal rank of a title's own body", held, before, mean_reciprocal_rank())


def _held_out(count: int) -> int:
    return min(int(HELD_OUT_SHARE * count), MAX_HELD_OUT)


def _embedder(model: Model, texts: Sequence[Text]) -> Callable[[torch.Tensor], PostOutput]:
    """A function that embeds some of these texts by row, with gradients."""
    tower, tokenizer = _tower_of(model)
    posts = PostBatch.of(texts, tokenizer)
    return lambda rows: posts.select(rows).embed(partial(run_tower, tower))


def _tower_of(model: Model) -> tuple[Tower, Tokenizer]:
    assert model.trainable_tower
    return model.trainable_tower


def as_read(texts: Sequence[Text], stats: CorpusStats) -> list[Text]:
    """The posts without boilerplate and routine log lines, as the tower reads them."""
    return [Post.of(text, stats).text for text in texts]


def _within_budget(texts: list[Text], teacher: Teacher) -> list[Text]:
    """Choose the texts that the teacher can afford to read.

    Titles teach the most for their cost, so they come first, up to half the budget, and whole posts
    get the rest.
    """

    def costs(some: list[Text]) -> np.ndarray:
        return np.asarray(teacher.encoder.lengths(list(map(as_passage, some))).cumsum())

    titles, whole = [Text(text.title) for text in texts], [text for text in texts if text.body]
    for_titles, for_whole = costs(titles), costs(whole)
    left = TEACHER_TOKENS - min(for_titles[-1], TEACHER_TOKENS // 2)
    posts = int(for_whole.searchsorted(left))
    left = TEACHER_TOKENS - (for_whole[posts - 1] if posts else 0)
    return whole[:posts] + titles[: for_titles.searchsorted(left)]


class Student(NamedTuple):
    """The part of a model that a forum's verdicts may train."""

    module: nn.Module
    vectors: Callable[[torch.Tensor], torch.Tensor]  # of some rows, with gradients
    records: Callable[[], np.ndarray]  # of all rows, as the model now encodes them


def student_of(
    model: Model, texts: Sequence[Text], stats: CorpusStats, records: np.ndarray
) -> Student | None:
    """Return the part that verdicts may train. A published model has none that trains apart."""
    if isinstance(model, TransformerModel):
        # A transformer is too slow to train on a CPU, so a linear adapter after it learns instead.
        frozen = torch.from_numpy(model.vectors(records))

        def adapted_records() -> np.ndarray:
            adapted = records.copy()
            adapted["vector"] = to_int8(model.apply_adapter(frozen).detach())
            return adapted

        adapter = nn.ParameterList([model.adapter])
        return Student(adapter, lambda rows: model.apply_adapter(frozen[rows]), adapted_records)
    if model.trainable_tower:
        embed = _embedder(model, as_read(texts, stats))
        encode = partial(encode_all, model, texts, stats)
        return Student(_tower_of(model)[0], lambda rows: embed(rows).vectors, encode)
    return None


def finetune_on_labels(
    student: Student, before: np.ndarray, matches: Matches, labels: Labels, seed: int
) -> None:
    """Train in place, contrastively. `before` holds every question's current vector."""
    rng = np.random.default_rng(seed)
    epochs = [_contrastive_examples(matches, labels, rng) for _ in range(LABEL_EPOCHS)]
    batches = torch.tensor(np.concatenate(epochs)[:MAX_EXAMPLES]).split(LABEL_BATCH_SIZE)
    initial = torch.from_numpy(before)

    def loss(batch: torch.Tensor) -> torch.Tensor:
        rows, indices = batch.unique(return_inverse=True)
        vectors, anchors, positives = student.vectors(rows), batch[:, 0], indices[:, 1:2]
        cosines = vectors[indices[:, 0]] @ vectors.T
        pairs = anchors.numpy(), np.broadcast_to(rows.numpy(), cosines.shape)
        confirmed, rejected = (
            torch.tensor(labels.is_positive(*pairs)),
            torch.tensor(labels.is_negative(*pairs)),
        )
        initial_cosines = initial[anchors] @ initial[rows].T
        is_suspect = initial_cosines > initial_cosines.gather(1, positives) + FALSE_NEGATIVE_MARGIN
        ignored = (confirmed | (is_suspect & ~rejected)).scatter(1, positives, False)
        drift = 1 - (vectors * initial[rows]).sum(1).mean()
        return DRIFT_PENALTY * drift + info_nce(cosines, positives[:, 0], ignored).mean()

    Trainer.for_tower("Learning from verdicts", student.module, loss, LABEL_RATES).fit(
        lambda _: batches
    )


def _contrastive_examples(matches: Matches, labels: Labels, rng: np.random.Generator) -> np.ndarray:
    """Rows of a duplicate, one of its originals, and hard negatives, the rejected ones first."""
    groups = labels.groups
    indices = rng.permutation(np.flatnonzero(groups[matches.rows] != matches.rows))
    rows, older = matches.rows[indices], matches.older[indices]

    by_group = np.argsort(groups, kind="stable")
    first, own = groups[by_group].searchsorted(groups[rows]), np.argsort(by_group)[rows]
    originals = by_group[rng.integers(first, own)]

    is_usable = matches.exists[indices] & ~labels.is_positive(rows, older)
    order = np.argsort(rng.random(older.shape) - is_usable * (1 + labels.is_negative(rows, older)))
    negatives = np.take_along_axis(older, order[:, :HARD_NEGATIVES], 1)
    return np.column_stack([rows, originals, negatives])
