"""A store's results, as DataFrames."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterable
from datetime import datetime
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from dedup.errors import InputError
from dedup.records import Kind, in_utc

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    import pandas as pd

    from dedup.store import Store

# A job sets the threads of torch and FAISS for the whole process, and Alembic's context is global
# too. It uses every core anyway, so calls from several threads take turns.
MODEL_LOCK = threading.RLock()


class Results:
    """A store's pairs, clusters and verdicts as DataFrames, with ids as text.

    Each call connects anew and sees the latest finished run, so there is nothing to close.
    """

    def __init__(self, url: str) -> None:
        self._url = url if "://" in url else str(Path(url).expanduser().absolute())
        with self._open() as store:
            self._name = str(store.database)  # which has no password

    def __repr__(self) -> str:
        return f"dedup.open_store({self._name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def queue(
        self, *, kind: Kind | None = None, open_only: bool = False, top: int | None = None
    ) -> pd.DataFrame:
        """The flagged pairs that await a verdict, best first, with the columns of an export.

        Args:
            kind: Only pairs by one author (repost), or by two (repeat).
            open_only: Leave out the questions that the forum has closed.
            top: Instead, each question's best so many older matches, whatever their scores.
        """
        from dedup.api import frames
        from dedup.review.selection import Selection, describe_pairs, select_pairs

        if kind not in (None, "repost", "repeat") or (top is not None and top < 1):
            raise InputError("kind must be repost or repeat, and top 1 or more.")
        with self._open() as store:
            log = store.load_verdicts()
            with store.reading() as db:
                pairs = select_pairs(db, log, Selection(kind=kind, open_only=open_only, top=top))
            return frames.described_pairs(describe_pairs(store, log, pairs))

    def pairs(self, min_score: float = 0) -> pd.DataFrame:
        """The stored pairs, judged or not, best first: question_id, original_id and score.

        Args:
            min_score: Leave out the pairs that score less.
        """
        from dedup.api import frames
        from dedup.store import views

        with self._open() as store, store.reading() as db:
            return frames.table(views.ranked_pairs(db, min_score), frames.PAIRS)

    def clusters(self) -> pd.DataFrame:
        """A row for each member of a cluster: the largest cluster first, and its canonical one."""
        from dedup.api import frames
        from dedup.store import views

        with self._open() as store, store.reading() as db:
            clusters = views.ranked_clusters(db)
            posts = views.posts(db, (member for cluster in clusters for member in cluster.members))
        return frames.members(clusters, posts)

    def themes(
        self, *, since: datetime | str | None = None, limit: int | None = None
    ) -> pd.DataFrame:
        """The questions that most people ask, with the columns of `dedup themes`.

        Args:
            since: Count only the questions asked since this date.
            limit: How many themes to return. By default, all.
        """
        from dedup.api import frames
        from dedup.review.themes import COLUMNS, find_themes

        if limit is not None and not (isinstance(limit, int) and limit >= 1):
            raise InputError("limit must be a whole number, 1 or more.")
        with self._open() as store:
            found = find_themes(store, store.load_verdicts(), frames.as_date(since), limit)
        special = {"askers": "int64", "questions": "int64", "at": frames.DATE}
        types = {name: special.get(name.rpartition("_")[2], "str") for name in COLUMNS}
        return frames.table((theme[: len(COLUMNS)] for theme in found), types)

    def verdicts(self) -> pd.DataFrame:
        """The verdicts in force: question_id, original_id, verdict, origin, decided_at and related.

        The verdict is True for a duplicate. For a related pair it is False, and `related` is True.
        """
        from dedup.api import frames
        from dedup.store import verdicts, views

        with self._open() as store, store.reading() as db:
            history = verdicts.load(db)
            posts = views.posts(db, (end for link in history for end in link))
        return frames.decisions(history, posts)

    def add_verdicts(self, verdicts: pd.DataFrame | Iterable[tuple[Any, Any, Any]]) -> int:
        """Confirm or reject pairs, and update the clusters. If one row is wrong, none is taken.

        Args:
            verdicts: Rows of question_id, original_id and verdict, as a DataFrame or tuples.
                A verdict is True or "yes", False or "no", "related" or "undo".
                Rows without one are skipped.

        Returns:
            How many verdicts were new or changed.

        Raises:
            InputError: If a row is wrong.
            StoreBusyError: If a run holds the store.
        """
        from dedup.api import frames
        from dedup.review.decisions import Reading
        from dedup.review.importing import contradiction_warning, import_whole

        sheet = frames.as_sheet(verdicts)
        with self._open(exclusive=True) as store, store.writing() as db:
            imported = import_whole(db, Reading(sheet, is_forced=True))
        for chain in imported.contradictions:
            warnings.warn(contradiction_warning(chain), stacklevel=2)
        return imported.applied

    def todo(self, reply: str | None = None) -> pd.DataFrame:
        """The confirmed duplicates that the forum has not closed, as `dedup todo` lists them.

        In each row, question_id is the topic to close and original_id the one to keep.

        Args:
            reply: The wording of the reply to paste, in which {url}, {title} and {id} stand for
                those of the topic to keep.
        """
        from dedup.api import frames
        from dedup.review.todo import Task, tasks

        config = frames.checked_config(review={} if reply is None else {"reply": reply})
        with self._open() as store, store.reading() as db:
            left = tasks(db, config.review.reply)
        return frames.table(left, frames.column_types(Task._fields))

    def suggestions(
        self, top: int = 3, *, since: datetime | None = None, unanswered: bool = False
    ) -> pd.DataFrame:
        """The older topics that may answer each question, with the columns of `dedup suggest`.

        The newest question comes first, and its best suggestion.

        Args:
            top: How many for each question, up to 10.
            since: Only the questions asked since then.
            unanswered: Only the open questions that have no answer yet.
        """
        from dedup.api import frames
        from dedup.review.suggest import COLUMNS, Wanted, suggestion_rows

        if not isinstance(top, Integral) or not isinstance(since, datetime | None):
            raise InputError("top must be a whole number, and since a datetime.")
        with self._open() as store:
            rows = suggestion_rows(store, Wanted(int(top), since and in_utc(since), unanswered))
            return frames.suggestions(rows, COLUMNS)

    def similar(self, text: str, limit: int = 10, *, device: str = "auto") -> pd.DataFrame:
        """The stored questions that are most like a text, best first, with their answers.

        Args:
            text: A title, and optionally a body on the lines after it.
            limit: How many questions to return.
            device: auto, cpu or cuda.
        """
        from dedup.api import frames
        from dedup.review.similar import find_similar

        if not isinstance(text, str) or limit < 1:
            raise InputError("Give one question as a string, and a limit of 1 or more.")
        config = frames.checked_config(match={"device": device})
        with MODEL_LOCK, self._open() as store:
            return frames.matches(find_similar(store, text, limit, config))

    def _open(self, exclusive: bool = False) -> AbstractContextManager[Store]:
        from dedup.store import open_store

        return open_store(self._url, exclusive=exclusive)
