"""From vectors to candidates. Rows are in order of age, so "older" means "a lower row"."""

from dedup.search.inverted import InvertedIndex
from dedup.search.older import displaced, nearest_older

__all__ = ["InvertedIndex", "displaced", "nearest_older"]
