"""Teach a tower to place texts where a pretrained sentence encoder places them."""

import logging
from pathlib import Path

import torch
from torch.nn import functional

from dedup.models.tokens import Tokens
from dedup.models.towers import Tower
from dedup.progress import progress
from dedup.training.descent import Descent, Rates
from dedup.training.workshop import keep, recall

log = logging.getLogger(__name__)

BATCH = 512
NEIGHBOURHOOD = 16  # texts on one topic that enter a batch together
TEXTS_PER_TOPIC = 128
TEMPERATURE = 0.05
NEIGHBOUR_WEIGHT = 0.5
RATES = Rates(network=2e-3, tables=3e-3)


def principal_axes(vectors: torch.Tensor, dimensions: int) -> torch.Tensor:
    """The projection to fewer dimensions that best keeps the inner products of these vectors."""
    axes: torch.Tensor = torch.linalg.eigh(vectors.T @ vectors).eigenvectors
    return axes.flip(1)[:, :dimensions]


@torch.no_grad()
def start_from(tower: Tower, token_vectors: torch.Tensor, corpus: Tokens) -> None:
    """Make the untrained tower an average of the teacher's token vectors, rare tokens first."""
    counts = torch.bincount(corpus.ids, minlength=len(token_vectors)) + 1
    shares = counts / counts.sum()
    tower.embedding.weight.copy_(functional.normalize(token_vectors - token_vectors.mean(0)))
    tower.salience.weight.copy_((1e-3 / (1e-3 + shares)).expm1().log()[:, None])
    tower.attention.weight.zero_()
    tower.head.get_parameter("2.weight").mul_(0.1)


def distil(
    tower: Tower, corpus: Tokens, targets: torch.Tensor, epochs: int, seed: int, checkpoint: Path
) -> None:
    """Train in place, going on from the checkpoint if there is one."""
    device = tower.embedding.weight.device
    descent, done = Descent(tower, RATES), 0
    if saved := recall(checkpoint):
        done, (weights, *states) = saved
        tower.load_state_dict(weights)
        descent.resume(states)

    for epoch in range(done, epochs):
        batches = topical_batches(targets, torch.Generator().manual_seed(seed + epoch))
        total = 0.0
        for step, rows in enumerate(progress(f"Tower, epoch {epoch + 1}", batches, unit="batches")):
            vectors = tower(corpus.select(rows).to(device)).vectors
            loss = imitation_loss(vectors, targets[rows].to(device))
            descent.step(loss, (epoch + (step + 0.5) / len(batches)) / epochs)
            total += loss.item()
        log.info("Tower, epoch %d of %d: loss %.4f", epoch + 1, epochs, total / len(batches))
        keep((epoch + 1, [tower.state_dict(), *descent.state()]), checkpoint)


def topical_batches(targets: torch.Tensor, random: torch.Generator) -> list[torch.Tensor]:
    """Batches in which each text meets near neighbours, the ones that are hard to rank."""
    shuffled = torch.randperm(len(targets), generator=random)
    centres = targets[shuffled[: len(targets) // TEXTS_PER_TOPIC + 1]]
    topics = torch.cat([(targets[rows] @ centres.T).argmax(1) for rows in shuffled.split(2048)])
    groups = shuffled[topics.argsort(stable=True)].split(NEIGHBOURHOOD)
    order = torch.randperm(len(groups), generator=random).tolist()
    return list(torch.cat([groups[number] for number in order]).split(BATCH))


def imitation_loss(vectors: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Point where the teacher points, and rank the rest of the batch as the teacher does."""

    def preferences(points: torch.Tensor) -> torch.Tensor:
        itself = torch.eye(len(points), dtype=torch.bool, device=points.device)
        return (points @ points.T / TEMPERATURE).masked_fill(itself, -30).log_softmax(1)

    distance = 1 - (vectors * targets).sum(1).mean()
    disorder = functional.kl_div(
        preferences(vectors), preferences(targets), reduction="batchmean", log_target=True
    )
    return distance + NEIGHBOUR_WEIGHT * disorder
