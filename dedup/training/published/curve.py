"""The learning curve, and what follows from it: the best epoch, the rate, and when to stop."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dedup.files import writing

DECAY = 0.1


class Epoch(NamedTuple):
    epoch: int
    learning_rate: float
    train_loss: float
    dev_loss: float
    dev_accuracy: float
    threshold: float
    seconds: float


def best_epoch(curve: Sequence[Epoch]) -> Epoch:
    return max(curve, key=lambda epoch: (epoch.dev_accuracy, -epoch.dev_loss))


def has_stalled(curve: Sequence[Epoch], patience: int) -> bool:
    """Whether that many epochs in a row have brought no better accuracy."""
    accuracies = [epoch.dev_accuracy for epoch in curve]
    return len(curve) > patience and max(accuracies[-patience:]) <= max(accuracies[:-patience])


def next_rate(curve: Sequence[Epoch], first_rate: float, decay_after: int | None) -> float:
    """At every so many epochs, the rate falls if that epoch brought no better loss."""
    losses = [epoch.dev_loss for epoch in curve]
    checked = range(decay_after - 1, len(losses), decay_after) if decay_after else ()
    return first_rate * DECAY ** sum(losses[n] >= min(losses[:n]) for n in checked if n)


def write_curve(curve: Sequence[Epoch], path: Path) -> None:
    with writing(path) as stream:
        rows = ([f"{value:.6g}" for value in epoch] for epoch in curve)
        csv.writer(stream).writerows([Epoch._fields, *rows])
