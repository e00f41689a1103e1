"""Recipes: whole trainings, from files to a model's folder."""

import logging
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import pandas as pd
import torch
from torch.nn import functional

from dedup.config import TrainConfig
from dedup.errors import InputError
from dedup.models.bundle import MANIFEST, choose_device, save_model
from dedup.models.model import Blueprint, Model, Part
from dedup.models.tokens import Tokens
from dedup.records import Text
from dedup.text.lexicon import Lexicon
from dedup.training import near_misses
from dedup.training.corpus import distillation_corpus
from dedup.training.data import read_pairs, read_titles
from dedup.training.distillation import distil, principal_axes, start_from
from dedup.training.reranking import fit_classifier
from dedup.training.teacher import Teacher

log = logging.getLogger(__name__)

DIMENSIONS = 256
EPOCHS = 6
LONGEST_TEXT = 128  # tokens
THRESHOLD = 0.8
FEWEST_OF_EACH = 10
PRIOR_TERMS = 10_000
SAMPLE = 100_000  # texts from which word counts and filter axes are learned


def train_cnn(
    pair_files: Sequence[Path],
    text_files: Sequence[Path],
    out: Path,
    config: TrainConfig,
    device: str,
) -> None:
    """Distil a CNN tower from the teacher, then fit a classifier on what that tower retrieves."""
    if out.exists() and any(out.iterdir()) and not (out / MANIFEST).exists():
        raise InputError(f"{out} holds other files. Name a new folder with --out.")
    chosen = choose_device(device)
    files = [read_pairs(path) for path in pair_files]
    titles = [title for path in text_files for title in read_titles(path)]
    pairs = _enough(pd.concat(files))
    work = out.resolve().with_name(f"{out.resolve().name}.work")
    work.mkdir(parents=True, exist_ok=True)
    log.info("Checkpoints go to %s. Run the same command again to resume.", work)

    teacher = Teacher(config.teacher, work, chosen)
    questions = [*pairs["one"], *pairs["other"]]
    corpus = distillation_corpus(questions, titles, teacher.tokenizer.get_vocab(), config.seed)
    targets = teacher.encode(corpus)
    axes = principal_axes(targets, DIMENSIONS)
    targets = functional.normalize(targets @ axes)

    torch.manual_seed(config.seed)
    prior = Lexicon.learn([Text(text) for text in corpus[:SAMPLE]], PRIOR_TERMS)
    blueprint = _cnn(teacher.tokenizer.get_vocab_size(), axes.shape[1])
    model = Model(blueprint, teacher.tokenizer, prior).to(chosen)
    tokens = Tokens.of(corpus, teacher.tokenizer, LONGEST_TEXT)
    start_from(model.encoder.tower, teacher.token_vectors() @ axes, tokens)
    epochs = config.epochs or EPOCHS
    inputs = sha256("\n".join([config.teacher, str(epochs), *corpus]).encode()).hexdigest()
    checkpoint = work / f"tower-{inputs[:16]}.pt"
    distil(model.encoder.tower, tokens, targets, epochs, config.seed, checkpoint)

    model.encoder.fit_filter_axes(corpus[: SAMPLE // 10])
    lessons = near_misses.gather(model, [f for f in files if len(f)], titles, config.seed)
    fit_classifier(model, lessons, config.seed)
    save_model(model, out)


def _enough(pairs: pd.DataFrame) -> pd.DataFrame:
    duplicates = int(pairs["is_duplicate"].sum())
    if min(duplicates, len(pairs) - duplicates) < FEWEST_OF_EACH:
        raise InputError(
            f"The pairs hold {duplicates} duplicates and {len(pairs) - duplicates} others. "
            f"Give at least {FEWEST_OF_EACH} of each; a good model takes tens of thousands."
        )
    return pairs


def _cnn(vocabulary: int, dimensions: int) -> Blueprint:
    tower = {"dimensions": dimensions, "windows": [1, 2, 3], "filters": 192, "hidden": 512}
    classifier = {"dimensions": dimensions, "width": 32, "hidden": 96}
    return Blueprint(
        tower=Part(kind="cnn", sizes={"vocabulary": vocabulary, **tower}),
        classifier=Part(kind="comparing", sizes=classifier),
        threshold=THRESHOLD,
    )
