"""Fit a model's pair classifier, with its tower held still."""

import logging

import numpy as np
import torch

from dedup.models.distilled import DistilledModel
from dedup.models.sides import Side
from dedup.progress import progress
from dedup.training.distilled.near_misses import Lessons

log = logging.getLogger(__name__)

BATCH = 512
EPOCHS = 2
FEWEST_STEPS = 200
RATE = 3e-3


def fit_classifier(model: DistilledModel, lessons: Lessons, seed: int) -> None:
    rng = np.random.default_rng(seed)
    per_epoch = -(-len(lessons.pairs) // BATCH)
    epochs = max(EPOCHS, -(-FEWEST_STEPS // per_epoch))
    batches = [
        batch
        for _ in range(epochs)
        for batch in np.array_split(rng.permutation(lessons.pairs), per_epoch)
    ]
    optimiser = torch.optim.AdamW(model.classifier.parameters(), RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, len(batches), pct_start=0.1)
    losses = []
    for batch in progress("Classifier", batches, unit="batches"):
        one, other = (Side.of(lessons.records[rows], model.device) for rows in batch.T[:2])
        labels = torch.from_numpy(batch[:, 2]).to(model.words)
        loss = model.classifier.loss(one, other, model.words, labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        losses.append(loss.item())
    log.info("Classifier, on %d pairs: loss %.4f", len(lessons.pairs), np.mean(losses[-100:]))
