"""`dedup train --recipe`: from files of labelled pairs to a model's folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from dedup.config import TrainConfig
from dedup.errors import InputError
from dedup.evaluation.pairs import read_pairs, require_both_classes
from dedup.models.bundle import check_output_folder, load_model, save_model
from dedup.models.device import choose_device
from dedup.models.distilled import DistilledModel
from dedup.models.info import DEFAULT_MODEL
from dedup.training.baseline import compare
from dedup.training.checkpoints import Checkpoints
from dedup.training.classifier import with_classifiers
from dedup.training.data import hold_out, read_titles, sample_out
from dedup.training.distill import DISTILLED_RECIPES, distil_tower
from dedup.training.forums import LabelledForum
from dedup.training.published.settings import choose_settings
from dedup.training.published.train import best_epoch, train_published, write_curve
from dedup.training.teacher import Teacher

CURVE = "learning-curve.csv"
MIN_PAIRS_PER_CLASS = 10


@dataclass(frozen=True)
class TrainingJob:
    """What to train, on which files, and where to put it."""

    recipe: str
    out: Path
    pairs: Sequence[Path]
    texts: Sequence[Path] = ()
    dev: Path | None = None
    as_published: bool = False
    forums: Sequence[Path] = ()  # each a folder of forums of one kind
    tower: str | None = None  # a model whose tower is kept
    force: bool = False  # write the new model even if it does not beat that one


def train(job: TrainingJob, config: TrainConfig, device: str) -> dict[str, Any]:
    """Write the model, and return what is known of it and of the one that it would replace."""
    out = job.out
    check_output_folder(out)
    chosen = choose_device(device)
    files = [pairs for path in job.pairs if len(pairs := read_pairs(path))]
    titles = [title for path in job.texts for title in read_titles(path)]
    pairs = pd.concat(files, ignore_index=True) if files else read_pairs(job.pairs[0])
    require_both_classes(
        pairs, "The pairs", MIN_PAIRS_PER_CLASS, "; a good model takes tens of thousands"
    )
    facts: dict[str, Any] = {"model": out, "recipe": job.recipe, "device": chosen.type}
    baseline = job.tower or DEFAULT_MODEL

    if job.recipe in DISTILLED_RECIPES:
        files, dev = (files, read_pairs(job.dev)) if job.dev else sample_out(files, config.seed)
        require_both_classes(dev, "The dev pairs", 1)
        distilled = _train_distilled(job, files, titles, config, chosen)
        start = load_model(baseline, chosen.type)
        comparison = compare(distilled, start, dev)
        keeps_start = bool(job.tower and not comparison.is_better and not job.force)
        save_model(start if keeps_start else distilled, out)
        (out / CURVE).unlink(missing_ok=True)
        return facts | comparison._asdict() | {"can_rank": True, "keeps_start": keeps_start}

    settings = choose_settings(job.recipe, config, job.as_published)
    parts = (pairs, read_pairs(job.dev)) if job.dev else hold_out(pairs, config.seed)
    require_both_classes(parts[1], "The dev pairs", 1)
    model, curve = train_published(
        *parts, titles, settings, Checkpoints.beside(out, config), chosen
    )
    save_model(model, out)
    write_curve(curve, out / CURVE)
    best = best_epoch(curve)
    facts |= compare(model, load_model(baseline, chosen.type), parts[1])._asdict()
    return facts | {
        "keeps_start": False,
        "can_rank": model.can_rank,
        "train_pairs": len(parts[0]),
        "dev_pairs": len(parts[1]),
        "epochs": len(curve),
        "best_epoch": best.epoch,
        "dev_accuracy": best.dev_accuracy,
        "dev_threshold": best.threshold,
        "curve": out / CURVE,
    }


def _train_distilled(
    job: TrainingJob,
    files: Sequence[pd.DataFrame],
    titles: Sequence[str],
    config: TrainConfig,
    device: torch.device,
) -> DistilledModel:
    folders = [
        folder for kind in job.forums for folder in sorted(kind.iterdir()) if folder.is_dir()
    ]
    forums = [LabelledForum.read(folder) for folder in folders]
    forums += [LabelledForum.of_pairs(str(n), pairs, config.seed) for n, pairs in enumerate(files)]
    recipe, checkpoints = DISTILLED_RECIPES[job.recipe], Checkpoints.beside(job.out, config)
    teacher = Teacher(config.teacher, checkpoints.folder, device)
    if job.tower:
        kept = load_model(job.tower, device.type)
        network = getattr(kept.config, "tower", None)
        if not (network and network.kind == recipe.kind and kept.trainable_tower):
            raise InputError(
                f"{job.tower} has no {recipe.kind} tower. Name another --model, or none."
            )
        (tower, tokenizer), prior = kept.trainable_tower, kept.prior
    else:
        questions = [text for pairs in files for side in ("one", "other") for text in pairs[side]]
        network, tower, prior = distil_tower(
            recipe, questions, titles, teacher, config, checkpoints, device
        )
        tokenizer = teacher.tokenizer
    return with_classifiers(network, tower, tokenizer, prior, forums, teacher, config.seed)
