"""Finds duplicate questions in forum databases and dumps."""

import os

from dedup.errors import DedupError, InputError, StoreBusyError
from dedup.records import Summary

__all__ = ["DedupError", "InputError", "StoreBusyError", "Summary", "run"]


def run(
    source: str | os.PathLike[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    store: str | os.PathLike[str] | None = None,
    model: str | os.PathLike[str] | None = None,
    device: str | None = None,
    threshold: float | None = None,
    precision: float | None = None,
    engine: str | None = None,
    full: bool = False,
    same_forum: bool = False,
) -> Summary:
    """Do the job of `dedup run`, whose flags these are. Raises DedupError where that would fail."""
    from dedup.config import load_config
    from dedup.pipeline import run_job

    flags = {"threshold": threshold, "precision": precision, "device": device, "engine": engine}
    settings = load_config(config, source=source, store=store, model=model, **flags)
    return run_job(settings, full=full, same_forum=same_forum)
