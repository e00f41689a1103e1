"""The functions of the Python API."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from dedup.api.results import Results
from dedup.errors import InputError
from dedup.records import Markup, Summary

if TYPE_CHECKING:
    import pandas as pd


def run(
    source: str | os.PathLike[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    store: str | os.PathLike[str] | None = None,
    model: str | os.PathLike[str] | None = None,
    reranker: str | os.PathLike[str] | None = None,
    device: str | None = None,
    threshold: float | None = None,
    precision: float | None = None,
    engine: str | None = None,
    full: bool = False,
    same_forum: bool = False,
) -> Summary:
    """Do the job of `dedup run`, and keep its results in a store.

    A parameter that is None comes from its DEDUP_* variable, or else from the config file.

    Args:
        source: A database URL, or the path of a dump.
        config: The config file. By default dedup.toml, if it exists.
        store: The database for the results. By default the source database, or dedup.db.
        model: cnn, blstm, minilm, a trained model's folder, or a sentence-transformers model.
        reranker: mpnet, minilm or another sentence-transformers model, to read the candidates too.
        device: auto, cpu or cuda.
        threshold: The score from which a pair is flagged.
        precision: Instead of a threshold, the share of flagged pairs that should be duplicates.
        engine: local, or ray for the cluster that the config names.
        full: Redo everything. Verdicts and cluster ids are kept.
        same_forum: Accept a source that has moved or shrunk.

    Raises:
        DedupError: Where the command would fail.
    """
    from dedup.config import load_config
    from dedup.job.pipeline import run_job

    flags = {"threshold": threshold, "precision": precision, "device": device, "engine": engine}
    settings = load_config(
        config, source=source, store=store, model=model, reranker=reranker, **flags
    )
    return run_job(settings, full=full, same_forum=same_forum)


def find_duplicates(
    questions: pd.DataFrame | Iterable[str],
    *,
    threshold: float | None = None,
    model: str | os.PathLike[str] | None = None,
    reranker: str | os.PathLike[str] | None = None,
    device: str = "auto",
    columns: Mapping[str, str] | None = None,
    markup: Markup = "auto",
    day_first: bool | None = None,
    within_category: bool = False,
) -> pd.DataFrame:
    """Find the questions that repeat an older one.

    It reads no config file and no DEDUP_* variable, and leaves no file behind.

    Args:
        questions: A DataFrame with the columns id and title, and optionally body, created_at and
            category. Or texts, whose ids are their positions, or a Series' index labels. A text's
            first line is its title. Without dates, a smaller id is an older question.
        threshold: The lowest score to return. By default the model's own. With 0, every question
            comes with its three best older matches.
        model: cnn (the default), blstm, minilm, a trained model's folder, or a
            sentence-transformers model.
        reranker: mpnet, minilm or another sentence-transformers model, to read the candidates too.
        device: auto, cpu or cuda.
        columns: Your names for the columns, such as {"title": "subject"}.
        markup: The bodies' markup: html, markdown, bbcode, s9e, plain, or auto to tell for each.
        day_first: Whether the text 03/04/2025 is the third of April, if no other date tells.
        within_category: Match a question only with others of its own category.

    Returns:
        The columns question_id, original_id and score, best first. The ids are those given.

    Raises:
        InputError: If the questions or a parameter are wrong.
    """
    from dedup.api import frames
    from dedup.job.pipeline import run_job
    from dedup.store import open_store, views

    if threshold is not None and not (frames.is_number(threshold) and 0 <= threshold <= 1):
        raise InputError(f"threshold must be a number from 0 to 1, not {threshold!r}.")
    with TemporaryDirectory(prefix="dedup-") as folder:
        dump = Path(folder, "questions.jsonl")
        config = frames.checked_config(
            source={"url": str(dump), "markup": markup, "day_first": day_first},
            store={"url": str(Path(folder, "dedup.db"))},
            match={
                "model": model and os.fspath(model),
                "reranker": reranker and os.fspath(reranker),
                "device": device,
            },
            policy={"within_category": within_category},
        )
        ids = frames.write_questions(questions, columns or {}, dump)
        if ids.empty:
            return frames.pairs_with_ids([], ids)
        with frames.naming_questions(dump, ids):
            summary = run_job(config)
        with open_store(config.store_url) as store, store.reading() as db:
            pairs = views.ranked_pairs(db, summary.threshold if threshold is None else threshold)
    for warning in summary.warnings:
        warnings.warn(warning, stacklevel=2)
    return frames.pairs_with_ids(pairs, ids)


def open_store(url: str | os.PathLike[str]) -> Results:
    """Open the results of earlier runs.

    Args:
        url: The store's database URL, or the path of its SQLite file.

    Raises:
        InputError: If no run has written there.
    """
    return Results(os.fspath(url))
