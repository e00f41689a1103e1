"""The suggestion score: a linear softmax over a question's candidates and "none of them".

Its shipped weights were fitted to the pointers of three forums. A forum with enough pointers of its
own gets weights of its own.
"""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

SHIPPED_WEIGHTS = Path(__file__).with_suffix(".json")
# docs/suggestions.md defines them.
FEATURES = (
    *("meaning", "pointed_meaning", "centrality"),
    *("reranked_meaning", "reranked_pointed_meaning", "reranked_centrality"),
    *("replaced_meaning", "replaced_pointed_meaning", "replaced_centrality"),
    *("wording", "thread_wording", "thread_title_wording", "reply_wording", "reply_title_wording"),
    *("replies", "recent_pointers", "lasting_pointers", "posts_apart", "posts_since_reply"),
    *("same_author", "bias"),
)
WEIGHT_DECIMALS = 4
MAX_LOGIT = 100  # whose exponential is far from overflowing
L2 = 15  # on each weight's distance from its prior, in standard deviations of its feature
TOLERANCE = 1e-6  # of the loss, relative; finer changes no ranking
NO_ANSWER_FACTOR = 0.5
FIRST_REFIT, REFIT_GROWTH = 60, 1.3  # labelled questions
HELD_OUT_SHARE = 1 / 3  # the newest of them

Weights = dict[str, float]  # by feature name


class Example(NamedTuple):
    """A question that was pointed to a topic, which may be none of its candidates."""

    features: np.ndarray  # a line for each candidate
    is_target: np.ndarray


class Fit(BaseModel):
    """An attempt to refit the weights, and the questions for which its outcome holds."""

    labels: int  # how many labelled questions the forum had then
    first_question: tuple[str, datetime | None]
    weights: Weights | None  # None if the shipped ones did better


@cache
def shipped_weights() -> Weights:
    return dict(json.loads(SHIPPED_WEIGHTS.read_bytes()))


def probabilities(weights: Weights, features: np.ndarray) -> np.ndarray:
    """The probability of each of one question's candidates. They add up to less than 1."""
    odds = np.exp((features @ _vector(weights)).clip(max=MAX_LOGIT))
    return np.asarray(odds / (1 + odds.sum()))


def scores(weights: Weights, features: np.ndarray) -> np.ndarray:
    """The probabilities, lowered if the likeliest topic had no reply or is the asker's own.

    Helpers do point to such topics, so the order stays. But they seldom answer the question: one
    has no answer, and the other has one that the asker has already read.
    """
    if not len(features):
        return np.empty(0)
    chances = probabilities(weights, features)
    best = dict(zip(FEATURES, features[chances.argmax()].tolist(), strict=True))
    return chances * NO_ANSWER_FACTOR if best["same_author"] or not best["replies"] else chances


def refit_sizes(labels: int) -> Iterator[int]:
    """The numbers of labelled questions at which the weights are refitted, up to this one."""
    size = FIRST_REFIT
    while size <= labels:
        yield size
        size = round(size * REFIT_GROWTH)


def refit(examples: Sequence[Example]) -> Weights | None:
    """Weights fitted to these examples, oldest first, or None if that does not beat the shipped.

    To tell, weights are first fitted to the older examples, and tried on the newer ones.
    """
    shipped, split = shipped_weights(), round(len(examples) * (1 - HELD_OUT_SHARE))
    trial, later = fit(examples[:split], shipped), examples[split:]
    is_better = mean_reciprocal_rank(trial, later) > mean_reciprocal_rank(shipped, later)
    return fit(examples, shipped) if is_better else None


def mean_reciprocal_rank(weights: Weights, examples: Sequence[Example]) -> float:
    vector, total = _vector(weights), 0.0
    for features, is_target in examples:
        if is_target.any():
            logits = features @ vector
            total += 1 / np.count_nonzero(logits >= logits[is_target].max())
    return total / max(len(examples), 1)


def fit(examples: Sequence[Example], prior: Weights) -> Weights:
    """Maximize the probability of each example's targets, with an L2 penalty towards `prior`."""
    from scipy.optimize import minimize

    if not (examples := [example for example in examples if len(example.is_target)]):
        return prior
    features, is_target = map(np.concatenate, zip(*examples, strict=True))
    counts = np.array([len(example.is_target) for example in examples])
    starts, start = counts.cumsum() - counts, _vector(prior)
    has_target = np.logical_or.reduceat(is_target, starts)
    # The solver moves in standardized features. One that never varies here keeps its prior weight.
    is_bias = np.array(FEATURES) == "bias"
    mean, spread = features.mean(axis=0, dtype=float) * ~is_bias, features.std(axis=0, dtype=float)
    scale = np.divide(1, spread, out=is_bias.astype(float), where=spread > 1e-6)
    inputs, prior_logits = (features - mean) * scale, features @ start

    def loss_and_gradient(step: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp((prior_logits + inputs @ step).clip(-MAX_LOGIT, MAX_LOGIT))
        total = 1 + np.add.reduceat(odds, starts)
        right = np.where(has_target, np.add.reduceat(odds * is_target, starts), 1)
        errors = odds / total.repeat(counts) - odds * is_target / right.repeat(counts)
        penalty = L2 * step * ~is_bias
        return float(np.log(total / right).sum() + penalty @ step / 2), errors @ inputs + penalty

    solved = minimize(
        loss_and_gradient, np.zeros(len(start)), method="L-BFGS-B", jac=True, tol=TOLERANCE
    )
    change = solved.x * scale
    fitted = start + change - is_bias * (change @ mean)
    return dict(zip(FEATURES, fitted.round(WEIGHT_DECIMALS).tolist(), strict=True))


def _vector(weights: Weights) -> np.ndarray:
    return np.array([weights.get(name, 0) for name in FEATURES], float)
