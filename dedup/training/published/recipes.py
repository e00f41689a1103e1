"""Train a published model, from labelled pairs to a network that is ready to save."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256

import pandas as pd
import torch

from dedup.models.published.model import PublishedBlueprint, PublishedModel
from dedup.training.data import learn_prior
from dedup.training.published.curve import Epoch, best_epoch
from dedup.training.published.embeddings import embed
from dedup.training.published.fitting import Examples, Trainer
from dedup.training.published.rehearsal import rehearse
from dedup.training.published.sentences import label_all, split_all
from dedup.training.published.settings import Settings
from dedup.training.workshop import Workshop

log = logging.getLogger(__name__)


def train_published(
    train: pd.DataFrame,
    dev: pd.DataFrame,
    titles: Sequence[str],
    settings: Settings,
    workshop: Workshop,
    device: torch.device,
) -> tuple[PublishedModel, list[Epoch]]:
    log.info("Learning from %s pairs, and choosing on %s.", f"{len(train):,}", f"{len(dev):,}")
    torch.manual_seed(settings.seed)
    texts = [text for part in (train, dev) for side in ("one", "other") for text in part[side]]
    embeddings = embed(split_all([*texts, *titles]), settings, workshop)

    sentences = list(embeddings.sentences.values())
    channels = {name: label_all(name, sentences, workshop) for name in settings.channels}
    labels = {name: sorted(set().union(*found)) for name, found in channels.items()}
    blueprint = PublishedBlueprint(
        network=settings.network(embeddings.vectors.shape[1]), threshold=0.5
    )
    prior = learn_prior(list(embeddings.sentences))
    model = PublishedModel(blueprint, embeddings.vocabulary(labels, settings), prior)
    model.network.start_from(embeddings.vectors, embeddings.rarity)

    sheet = torch.from_numpy(model.reader.number(sentences, list(channels.values())))
    row_of = {text: row for row, text in enumerate(embeddings.sentences)}
    examples = [_examples(sheet, row_of, part) for part in (train, dev)]
    # A finished training can be taken further with more epochs or patience.
    essence = replace(settings, epochs=0, patience=0, vector_workers=0)
    data = sheet, embeddings.vectors, *(part.pairs for part in examples)
    digests = [sha256(part.numpy().tobytes()).hexdigest() for part in data]
    checkpoint = workshop.place("network", [essence, *digests])

    curve = Trainer(model.to(device).network, settings, checkpoint).fit(*examples)
    blueprint.classifying_threshold = best_epoch(curve).threshold
    if model.eval().can_rank:
        rehearse(model, train, dev)
    return model, curve


def _examples(sheet: torch.Tensor, row_of: dict[str, int], pairs: pd.DataFrame) -> Examples:
    rows = pairs[["one", "other", "is_duplicate"]].itertuples(index=False)
    return Examples(sheet, torch.tensor([(row_of[a], row_of[b], int(y)) for a, b, y in rows]))
