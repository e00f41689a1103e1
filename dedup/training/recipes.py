"""A whole training, from files to a model's folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dedup.config import TrainConfig
from dedup.models.bundle import check_vacant, choose_device, save_model
from dedup.training.data import hold_out, read_pairs, read_titles, require_both_kinds
from dedup.training.distilled.recipes import TOWERS, train_distilled
from dedup.training.published.curve import best_epoch, write_curve
from dedup.training.published.recipes import train_published
from dedup.training.published.settings import choose_settings
from dedup.training.workshop import Workshop

CURVE = "learning-curve.csv"
FEWEST_OF_EACH = 10


@dataclass(frozen=True)
class Order:
    """What to train, on which files, and where to put it."""

    recipe: str
    out: Path
    pairs: Sequence[Path]
    texts: Sequence[Path] = ()
    dev: Path | None = None
    as_published: bool = False


def train(order: Order, config: TrainConfig, device: str) -> dict[str, Any]:
    """Write the model, and return what is known of it."""
    out = order.out
    check_vacant(out)
    chosen = choose_device(device)
    files = [pairs for path in order.pairs if len(pairs := read_pairs(path))]
    titles = [title for path in order.texts for title in read_titles(path)]
    pairs = pd.concat(files, ignore_index=True) if files else read_pairs(order.pairs[0])
    require_both_kinds(pairs, "The pairs", FEWEST_OF_EACH, "; a good model takes tens of thousands")
    facts: dict[str, Any] = {"model": out, "recipe": order.recipe, "device": chosen.type}

    if order.recipe in TOWERS:
        workshop = Workshop.beside(out, config)
        save_model(train_distilled(order.recipe, files, titles, config, workshop, chosen), out)
        (out / CURVE).unlink(missing_ok=True)
        return facts | {"can_rank": True}

    settings = choose_settings(order.recipe, config, order.as_published)
    parts = (pairs, read_pairs(order.dev)) if order.dev else hold_out(pairs, config.seed)
    require_both_kinds(parts[1], "The dev pairs", 1)
    model, curve = train_published(*parts, titles, settings, Workshop.beside(out, config), chosen)
    save_model(model, out)
    write_curve(curve, out / CURVE)
    best = best_epoch(curve)
    return facts | {
        "can_rank": model.can_rank,
        "train_pairs": len(parts[0]),
        "dev_pairs": len(parts[1]),
        "epochs": len(curve),
        "best_epoch": best.epoch,
        "dev_accuracy": best.dev_accuracy,
        "dev_threshold": best.threshold,
        "curve": out / CURVE,
    }
