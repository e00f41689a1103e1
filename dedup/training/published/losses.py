"""What a published network is trained to lower."""

import torch
from torch.nn import functional

from dedup.models.published.network import PairNetwork

TEMPERATURE = 0.05


def pair_loss(
    network: PairNetwork,
    one: torch.Tensor,
    other: torch.Tensor,
    labels: torch.Tensor,
    similarity_weight: float,
) -> torch.Tensor:
    first, second = network(one, other)
    loss = functional.binary_cross_entropy_with_logits(network.compare(first, second), labels)
    if similarity_weight:
        vectors = network.vectors(torch.cat([first.features, second.features]))
        loss = loss + similarity_weight * _similarity_loss(vectors.float(), labels)
    return loss + network.penalty()


def _similarity_loss(vectors: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Ask of the tower what the search will: that a duplicate be the nearest of all in the batch.

    The vectors are each pair's first question, and then each pair's second.
    """
    rows = torch.arange(len(vectors), device=vectors.device)
    likeness = (vectors @ vectors.T / TEMPERATURE).masked_fill(rows[:, None] == rows, -1e4)
    misses = functional.cross_entropy(likeness, rows.roll(len(labels)), reduction="none")
    return (misses * labels.repeat(2)).sum() / (2 * labels.sum()).clamp(min=1)
