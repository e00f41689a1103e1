"""Logistic regression on a few features."""

import numpy as np
import torch
from torch.nn import functional


def fit_logistic(features: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The weights, and last the bias. They leave `prior` only as far as the labels demand.

    Every feature is evidence for a duplicate, so one that a quirk of the sample would count
    against it gets no weight.
    """
    weights = _fit(features, labels, prior)
    if (weights[:-1] >= 0).all():
        return weights
    worst = int(weights[:-1].argmin())
    rest = fit_logistic(np.delete(features, worst, axis=1), labels, np.delete(prior, worst))
    return np.insert(rest, worst, 0)


def _fit(features: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    inputs = torch.tensor(np.column_stack([features, np.ones(len(features))]))
    targets, start = torch.tensor(labels).double(), torch.tensor(prior).double()
    weights = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        misfit = functional.binary_cross_entropy_with_logits(inputs @ weights, targets)
        total = misfit + (weights - start).square().sum() / (2 * len(targets))
        total.backward()
        return total

    optimiser.step(loss)
    return weights.detach().numpy()
