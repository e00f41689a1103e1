"""Distil a tower from the teacher, then fit a classifier on what that tower retrieves."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
import torch
from torch.nn import functional

from dedup.config import TrainConfig
from dedup.models.distilled import DistilledBlueprint, DistilledModel
from dedup.models.model import Part
from dedup.models.tokens import Tokens
from dedup.training.data import learn_prior
from dedup.training.distilled import near_misses
from dedup.training.distilled.corpus import distillation_corpus
from dedup.training.distilled.distillation import distil, principal_axes, start_from
from dedup.training.distilled.reranking import fit_classifier
from dedup.training.distilled.teacher import Teacher
from dedup.training.workshop import Workshop

THRESHOLD = 0.6
FILTER_SAMPLE = 10_000  # texts from which the filter axes are learned


class TowerPlan(NamedTuple):
    kind: str
    dimensions: int
    sizes: dict[str, object]
    epochs: int
    longest_text: int  # tokens


TOWERS = {
    "cnn": TowerPlan("cnn", 256, {"windows": [1, 2, 3], "filters": 192, "hidden": 512}, 11, 128),
    "distilled-blstm": TowerPlan("blstm", 224, {"units": 96, "hidden": 384}, 3, 48),
}


def train_distilled(
    recipe: str,
    files: Sequence[pd.DataFrame],
    titles: Sequence[str],
    config: TrainConfig,
    workshop: Workshop,
    device: torch.device,
) -> DistilledModel:
    plan, teacher = TOWERS[recipe], Teacher(config.teacher, workshop.folder, device)
    questions = [text for pairs in files for side in ("one", "other") for text in pairs[side]]
    corpus = distillation_corpus(questions, titles, teacher.tokenizer.get_vocab(), config.seed)
    targets = teacher.encode(corpus)
    axes = principal_axes(targets, plan.dimensions)
    targets = functional.normalize(targets @ axes)

    torch.manual_seed(config.seed)
    blueprint = _blueprint(plan, teacher.tokenizer.get_vocab_size(), axes.shape[1])
    model = DistilledModel(blueprint, teacher.tokenizer, learn_prior(corpus)).to(device)
    tokens = Tokens.of(corpus, teacher.tokenizer, plan.longest_text)
    start_from(model.encoder.tower, teacher.token_vectors() @ axes, tokens)
    epochs = config.epochs or plan.epochs
    checkpoint = workshop.place("tower", [blueprint.tower, config.teacher, epochs, *corpus])
    distil(model.encoder.tower, tokens, targets, epochs, config.seed, checkpoint)

    model.encoder.fit_filter_axes(corpus[:FILTER_SAMPLE])
    fit_classifier(model, near_misses.gather(model, files, titles, config.seed), config.seed)
    return model


def _blueprint(plan: TowerPlan, vocabulary: int, dimensions: int) -> DistilledBlueprint:
    tower = {"vocabulary": vocabulary, "dimensions": dimensions, **plan.sizes}
    classifier = {"dimensions": dimensions, "width": 32, "hidden": 96}
    return DistilledBlueprint(
        tower=Part(kind=plan.kind, sizes=tower),
        classifier=Part(kind="comparing", sizes=classifier),
        threshold=THRESHOLD,
    )
