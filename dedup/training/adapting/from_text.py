"""Teach a tower a forum's language with no labels: by a teacher, and by titles and their bodies."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn import functional

from dedup.models.distilled import DistilledModel
from dedup.models.posts import PostReading, Posts
from dedup.models.sentence_encoder import as_passage
from dedup.records import Text
from dedup.training.adapting.pupils import study
from dedup.training.adapting.trials import Check
from dedup.training.descent import Rates
from dedup.training.distilled.distillation import imitation_loss, topical_batches
from dedup.training.distilled.teacher import Teacher

FEWEST_TEXTS = 300
HELD_OUT, MOST_HELD_OUT = 0.05, 1000
TEACHER_TOKENS = 600_000  # all that it is asked to read, whatever the forum's size
TEACHER_EPOCHS, TEACHER_RATES = 7, Rates(1e-3, 2e-3)
PAIRING_POSTS, PAIRING_BATCH = 20_000, 256
PAIRING_EPOCHS, PAIRING_RATES = 2, Rates(3e-4, 2e-3)
PAIRING_BESIDE_TEACHER = 0.1  # its weight in the loss
TEMPERATURE = 0.05
NEIGHBOURS = 10
AT_ONCE = 1024


def learn_from_text(
    model: DistilledModel,
    bare: Sequence[Text],
    teacher: Teacher | None,
    epochs: int | None,
    seed: int,
) -> Check | None:
    """Train the tower in place. None if there was too little to learn from."""
    distinct = sorted(set(bare))
    texts = [distinct[row] for row in np.random.default_rng(seed).permutation(len(distinct))]
    random = torch.Generator().manual_seed(seed)
    if teacher:
        return _imitate(model, texts, teacher, epochs or TEACHER_EPOCHS, random)
    whole = [text for text in texts if text.body][:PAIRING_POSTS]
    return (
        _pair(model, whole, epochs or PAIRING_EPOCHS, random)
        if len(whole) >= FEWEST_TEXTS
        else None
    )


def _imitate(
    model: DistilledModel, texts: list[Text], teacher: Teacher, epochs: int, random: torch.Generator
) -> Check:
    held = _held_out(len(texts))
    lessons = texts[:held] + _within_budget(texts[held:], teacher)
    read = _reader(model, lessons)

    @torch.no_grad()
    def vectors() -> torch.Tensor:
        return torch.cat([read(rows).vectors for rows in torch.arange(len(lessons)).split(AT_ONCE)])

    before, taught = vectors(), teacher.encode(list(map(as_passage, lessons)))
    # The teacher's space is turned to lie as the tower's does, so any teacher will do.
    left, _, right = torch.linalg.svd(taught.T @ before, full_matrices=False)
    targets = functional.normalize(taught @ left @ right)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        reading = read(rows)
        pairing = PAIRING_BESIDE_TEACHER * _pairing_loss(reading)
        return imitation_loss(reading.vectors, targets[rows]) + pairing

    def agreement(points: torch.Tensor) -> float:
        cosines = (some[:held] @ some[held:].T for some in (points, taught))
        ours, theirs = (some.topk(NEIGHBOURS).indices for some in cosines)
        return float((ours[:, :, None] == theirs[:, None, :]).any(2).float().mean())

    batches = [
        held + rows for _ in range(epochs) for rows in topical_batches(targets[held:], random)
    ]
    study("Learning from the teacher", model.encoder.tower, TEACHER_RATES, batches, loss)
    measure = "nearest neighbours shared with the teacher"
    return Check(measure, held, agreement(before), agreement(vectors()))


def _pair(model: DistilledModel, texts: list[Text], epochs: int, random: torch.Generator) -> Check:
    held, read = _held_out(len(texts)), _reader(model, texts)

    @torch.no_grad()
    def recognition() -> float:
        asked, others = read(torch.arange(held)), read(torch.arange(held, len(texts))[:AT_ONCE])
        cosines = asked.titles.vectors @ torch.cat([asked.bodies, others.bodies]).T
        return float((1 / (cosines >= cosines.diagonal()[:, None]).sum(1)).mean())

    before, count = recognition(), len(texts) - held
    orders = (held + torch.randperm(count, generator=random) for _ in range(epochs))
    batches = [rows for order in orders for rows in order.chunk(-(-count // PAIRING_BATCH))]
    tower = model.encoder.tower
    study(
        "Learning from bodies",
        tower,
        PAIRING_RATES,
        batches,
        lambda rows: _pairing_loss(read(rows)),
    )
    return Check("reciprocal rank of a title's own body", held, before, recognition())


def _held_out(count: int) -> int:
    return min(int(HELD_OUT * count), MOST_HELD_OUT)


def _reader(model: DistilledModel, texts: Sequence[Text]) -> Callable[[torch.Tensor], PostReading]:
    posts = Posts.of(texts, model.encoder.tokenizer)
    return lambda rows: posts.select(rows).read(model.encoder.read)


def _within_budget(texts: list[Text], teacher: Teacher) -> list[Text]:
    """Titles teach the most for their cost, so whole posts get what half the budget leaves."""

    def costs(some: list[Text]) -> np.ndarray:
        return np.asarray(teacher.encoder.lengths(list(map(as_passage, some))).cumsum())

    titles, whole = [Text(text.title) for text in texts], [text for text in texts if text.body]
    for_titles, for_whole = costs(titles), costs(whole)
    left = TEACHER_TOKENS - min(for_titles[-1], TEACHER_TOKENS // 2)
    posts = int(for_whole.searchsorted(left))
    left = TEACHER_TOKENS - (for_whole[posts - 1] if posts else 0)
    return whole[:posts] + titles[: for_titles.searchsorted(left)]


def _pairing_loss(reading: PostReading) -> torch.Tensor:
    """Each title should pick its own body from the batch, and each body its title."""
    has_body = reading.bodies.any(dim=1)
    logits = reading.titles.vectors[has_body] @ reading.bodies[has_body].T / TEMPERATURE
    own = sum(logits.log_softmax(side).diagonal().sum() for side in (0, 1))
    return torch.as_tensor(-own / (2 * len(has_body)))
