"""Towers, pair classifiers, and the folder in which a trained pair of them is kept."""

from dedup.models.bundle import DEFAULT_MODEL, load_model, load_ranker
from dedup.models.model import Model

__all__ = ["DEFAULT_MODEL", "Model", "load_model", "load_ranker"]
