"""The functions of the Python API."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeAlias

from dedup.api.results import MODEL_LOCK, Results
from dedup.errors import InputError
from dedup.records import Markup, Pair, Summary

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from dedup.api.frame_source import FrameSource
    from dedup.config import Config
    from dedup.sources import Source

    Replies: TypeAlias = pd.DataFrame | str | os.PathLike[str] | None


def run(
    source: pd.DataFrame | str | os.PathLike[str] | None = None,
    *,
    replies: Replies = None,
    config: str | os.PathLike[str] | None = None,
    store: str | os.PathLike[str] | None = None,
    model: str | os.PathLike[str] | None = None,
    reranker: str | os.PathLike[str] | None = None,
    budget: str | float | None = None,
    device: str | None = None,
    threshold: float | str | None = None,
    precision: float | None = None,
    engine: str | None = None,
    full: bool = False,
    same_forum: bool = False,
) -> Summary:
    """Do the job of `dedup run`, and keep its results in a store.

    A parameter that is None comes from its DEDUP_* variable, or else from the config file.

    Args:
        source: A database URL, the path of a file, or a DataFrame with a file's columns.
        replies: A DataFrame or a file with the columns id, question_id and body, and optionally
            created_at, author and accepted. For a database, also a table or a SELECT.
        config: The config file. By default dedup.toml, if it exists.
        store: The database for the results. By default the source database, or dedup.db.
        model: cnn, blstm, minilm, a trained model's folder, or a sentence-transformers model.
        reranker: granite or another sentence-transformers model, to find more duplicates.
        budget: How long the reranker may read, such as "15m", or in seconds.
        device: auto, cpu or cuda.
        threshold: The score from which a pair is flagged, or "default" for the model's own.
        precision: Instead of a threshold, the share of flagged pairs that should be duplicates.
        engine: local, or ray for the cluster that the config names.
        full: Redo everything. Verdicts and cluster ids are kept.
        same_forum: Accept a source that has moved or shrunk.

    Raises:
        DedupError: Where the command would fail.
    """
    from dedup.config import load_config
    from dedup.job.pipeline import run_job

    flags: dict[str, object] = {"threshold": threshold, "precision": precision, "budget": budget}
    flags |= {"model": model, "reranker": reranker, "device": device, "engine": engine}
    # A DataFrame overrules what the config names, as a path does.
    flags["source"] = "DataFrame" if _is_frame(source) else source
    flags["replies"] = "" if _is_frame(replies) else replies
    settings = load_config(config, store=store, **flags)
    if _is_frame(source):
        from dedup.api.frame_source import FrameSource

        opened: Source = FrameSource(source, settings.source)
        _add_replies(opened, replies, settings)
    else:
        from dedup.sources import open_source

        opened = open_source(settings.source)
        if _is_frame(replies):
            _add_replies(opened, replies, settings)
    with MODEL_LOCK:
        return run_job(settings, source=opened, full=full, same_forum=same_forum)


def find_duplicates(
    questions: pd.DataFrame | Iterable[str],
    *,
    against: pd.DataFrame | Iterable[str] | None = None,
    replies: Replies = None,
    threshold: float | None = None,
    model: str | os.PathLike[str] | None = None,
    reranker: str | os.PathLike[str] | None = None,
    device: str = "auto",
    columns: Mapping[str, str] | None = None,
    markup: Markup = "auto",
    day_first: bool | None = None,
    within_category: bool = False,
) -> pd.DataFrame:
    """Find the questions that repeat an older one, or one of another set.

    It reads no config file and no DEDUP_* variable, and leaves no file behind.

    Args:
        questions: A DataFrame with the column title, and optionally id, body, created_at and
            category. Without an id, its index serves. Or texts, whose ids are their positions, and
            whose first lines are their titles. Without dates, a smaller id is an older question.
        against: Other questions, in the same form and with ids of their own. Each question is then
            matched with all of these, whatever the dates, and with none of its own set.
        replies: A DataFrame or a file with the columns id, question_id and body, and optionally
            created_at, author and accepted.
        threshold: The lowest score to return. By default the model's own. With 0, every question
            comes with its three best matches.
        model: cnn (the default), blstm, minilm, a trained model's folder, or a
            sentence-transformers model.
        reranker: granite or another sentence-transformers model, to find more duplicates.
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

    if threshold is not None and not (frames.is_number(threshold) and 0 <= threshold <= 1):
        raise InputError(f"threshold must be a number from 0 to 1, not {threshold!r}.")
    config = frames.checked_config(
        source={
            "columns": {field: name or "" for field, name in (columns or {}).items()},
            "markup": markup,
            "day_first": day_first,
            "replies": None if _is_frame(replies) else _as_path(replies),
        },
        match={"model": _as_path(model), "reranker": _as_path(reranker), "device": device},
        policy={"within_category": within_category},
    )
    if against is None:
        with _reading(questions, config) as new:
            _add_replies(new, replies, config)
            old, pairs = new, _pairs_within(new, config, threshold)
    elif replies is not None:
        raise InputError("A comparison reads no replies. Give against or replies, not both.")
    else:
        from dedup.job.compare import compare, read_items

        with _reading(questions, config) as new:
            new_items = read_items(new, config.policy)
        with _reading(against, config, "against: ") as old:
            old_items = read_items(old, config.policy)
        with MODEL_LOCK:
            compared = compare(new_items, old_items, config)
        pairs = compared.pairs(compared.threshold if threshold is None else threshold)
    found = frames.table(pairs, frames.PAIRS)
    return found.assign(
        question_id=new.given_ids(found["question_id"]),
        original_id=old.given_ids(found["original_id"]),
    )


def score_pairs(
    pairs: pd.DataFrame | Iterable[Sequence[str]],
    *,
    model: str | os.PathLike[str] | None = None,
    device: str = "auto",
    markup: Markup = "auto",
) -> np.ndarray:
    """Score given pairs of texts, from 0 to 1, for being the same question.

    These scores are rougher than those of `find_duplicates`, which reads each pair beside the
    question's other candidates and knows which words are common in the forum.

    Args:
        pairs: Pairs of texts, or a DataFrame of two columns of texts, or with text1 and text2. A
            text's first line is its title. If one question is the newer, give it first.
        model: cnn (the default), blstm, minilm, a trained model's folder, or a
            sentence-transformers model.
        device: auto, cpu or cuda.
        markup: The bodies' markup: html, markdown, bbcode, s9e, plain, or auto to tell for each.

    Returns:
        One score for each pair, in their order.

    Raises:
        InputError: If a pair or a parameter is wrong.
    """
    from dedup.api import frames
    from dedup.api.frame_source import text_pairs
    from dedup.job.compare import score_pairs as score
    from dedup.models.bundle import load_model
    from dedup.models.info import DEFAULT_MODEL

    config = frames.checked_config(
        source={"markup": markup}, match={"model": _as_path(model), "device": device}
    )
    texts = text_pairs(pairs, markup)
    with MODEL_LOCK:
        return score(load_model(config.match.model or DEFAULT_MODEL, config.device), texts)


def open_store(url: str | os.PathLike[str]) -> Results:
    """Open the results of earlier runs.

    Args:
        url: The store's database URL, or the path of its SQLite file.

    Raises:
        InputError: If no run has written there.
    """
    return Results(os.fspath(url))


def _pairs_within(source: FrameSource, config: Config, threshold: float | None) -> list[Pair]:
    from dedup.config import StoreConfig
    from dedup.job.pipeline import run_job
    from dedup.store import open_store, views

    if not len(source):
        return []
    with TemporaryDirectory(prefix="dedup-") as folder:
        config = config.model_copy(update={"store": StoreConfig(url=str(Path(folder, "dedup.db")))})
        with MODEL_LOCK:
            summary = run_job(config, source=source)
        source.warnings[:] = summary.warnings
        with open_store(config.store_url) as store, store.reading() as db:
            return views.ranked_pairs(db, summary.threshold if threshold is None else threshold)


def _is_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")  # a caller who has a DataFrame has imported it
    return pandas is not None and isinstance(value, pandas.DataFrame)


def _as_path(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _add_replies(source: Source, replies: Replies, config: Config) -> None:
    from dedup.api.frame_source import read_replies_from
    from dedup.sources import name_replies

    if _is_frame(replies):
        read_replies_from(replies, source, config.source)
    else:
        name_replies(source, config.source)


@contextmanager
def _reading(questions: object, config: Config, label: str = "") -> Iterator[FrameSource]:
    """Yield the questions as a source, whose errors and warnings reach the caller in its terms."""
    from dedup.api.frame_source import FrameSource, reworded

    source = None
    try:
        source = FrameSource(questions, config.source)
        source.remember_ids()
        yield source
    except InputError as error:
        raise InputError(label + reworded(str(error), source)) from None
    for warning in source.warnings:
        warnings.warn(label + reworded(warning, source), stacklevel=4)
