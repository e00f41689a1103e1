"""Finds duplicate questions in forum databases, dumps and DataFrames."""

from dedup.api.functions import find_duplicates, open_store, run, score_pairs
from dedup.api.results import Results
from dedup.errors import DedupError, InputError, StoreBusyError
from dedup.records import Summary

__version__ = "0.3.0"

__all__ = [
    "DedupError",
    "InputError",
    "Results",
    "StoreBusyError",
    "Summary",
    "find_duplicates",
    "open_store",
    "run",
    "score_pairs",
]
