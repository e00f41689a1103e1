import numpy as np
import pytest

from dedup.scoring.suggestion_weights import (
    FEATURES,
    Example,
    fit,
    probabilities,
    refit,
    scores,
    shipped_weights,
)
from dedup.store.suggestions import STRONG


def examples(weights, count, seed=0):
    """Questions whose helpers choose among eight candidates as these weights would."""
    draw, made = np.random.default_rng(seed), []
    for _ in range(count):
        features = draw.normal(size=(8, len(FEATURES)))
        features[:, FEATURES.index("bias")] = 1
        chances = probabilities(weights, features)
        choice = draw.choice(9, p=[*chances, max(1 - chances.sum(), 0)])
        made.append(Example(features, np.arange(8) == choice))
    return made


def test_every_feature_has_a_shipped_weight():
    assert tuple(shipped_weights()) == FEATURES


def test_an_unanswered_or_own_topic_keeps_its_rank_but_is_never_strong():
    features = np.zeros((2, len(FEATURES)))
    features[0, FEATURES.index("meaning")] = 1
    best, other = scores({"meaning": 9}, features)
    assert other < best < STRONG
    features[0, FEATURES.index("replies")] = 1
    assert scores({"meaning": 9}, features)[0] > STRONG
    features[0, FEATURES.index("same_author")] = 1
    assert scores({"meaning": 9}, features)[0] == best


def test_fitting_recovers_the_weights():
    true = dict.fromkeys(FEATURES, 0) | {"meaning": 2, "replies": -1, "bias": -3}
    assert fit(examples(true, 2000), {}) == pytest.approx(true, abs=0.25)


def test_a_refit_is_kept_only_if_it_wins_on_the_later_examples():
    habit = {"posts_apart": 8, "meaning": -8}
    assert refit(examples(habit, 90))["posts_apart"] > shipped_weights()["posts_apart"] + 1
    usual = shipped_weights() | {"bias": 0}
    assert refit(examples(habit, 60) + examples(usual, 30)) is None
