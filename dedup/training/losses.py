"""The losses that towers are trained with. All vectors have unit length."""

import torch
from torch.nn import functional

TEMPERATURE = 0.05
RANKING_WEIGHT = 0.5  # beside the cosine distance, in distillation
MASKED = -1e4


def distillation_loss(vectors: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The cosine distance to the teacher's vectors, plus the KL divergence from its rankings."""

    def log_probabilities(points: torch.Tensor) -> torch.Tensor:
        itself = torch.eye(len(points), dtype=torch.bool, device=points.device)
        return (points @ points.T / TEMPERATURE).masked_fill(itself, -30).log_softmax(1)

    distance = 1 - (vectors * targets).sum(1).mean()
    divergence = functional.kl_div(
        log_probabilities(vectors),
        log_probabilities(targets),
        reduction="batchmean",
        log_target=True,
    )
    return distance + RANKING_WEIGHT * divergence


def title_body_loss(titles: torch.Tensor, bodies: torch.Tensor) -> torch.Tensor:
    """Symmetric InfoNCE between each title and its own body. A missing body is a zero vector."""
    has_body = bodies.any(dim=1)
    logits = titles[has_body] @ bodies[has_body].T / TEMPERATURE
    own = sum(logits.log_softmax(side).diagonal().sum() for side in (0, 1))
    return torch.as_tensor(-own / (2 * len(has_body)))


def info_nce(cosines: torch.Tensor, positives: torch.Tensor, ignored: torch.Tensor) -> torch.Tensor:
    """For each row, the cross-entropy of its positive's column among those not `ignored`."""
    logits = (cosines / TEMPERATURE).masked_fill(ignored, MASKED)
    return functional.cross_entropy(logits, positives, reduction="none")


def in_batch_negatives_loss(
    cosines: torch.Tensor, is_same: torch.Tensor, labels: torch.Tensor
) -> torch.Tensor:
    """InfoNCE over the duplicate pairs, in which no other known duplicate counts as a negative.

    The two matrices have a row and a column for each pair's first text, then for each second.
    """
    rows = torch.arange(len(cosines), device=cosines.device)
    partners = rows.roll(len(labels))
    losses = info_nce(cosines, partners, is_same & (rows != partners[:, None]))
    return (losses * labels.repeat(2)).sum() / (2 * labels.sum()).clamp(min=1)
