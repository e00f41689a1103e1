"""A DataFrame or a list of texts as a source, whose columns are read as a file's are."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.io.files import ROUNDED, as_id, column_key
from dedup.records import ID_LENGTH, Markup, Question, Text, age_order
from dedup.sources import Source
from dedup.sources.base import Questions, Replies
from dedup.sources.layout import Layout
from dedup.sources.replies import to_replies
from dedup.sources.row_filter import RowHashFilter
from dedup.sources.rows import PlacedRows, as_text, to_questions
from dedup.text.markup import clean

LONGEST_TITLE = 200  # characters; the rest of a text's first line goes to its body
STAND_IN = re.compile(r"stand-in-\d+")
# The readers advise settings in a config, and a caller has parameters instead.
ADVICE = {
    r"List its public values under .* every row is read\.": (
        "To decide yourself, pass only the public rows, without that column."
    ),
    r"source\.reply_columns\.(\w+)( in the config)?": r"the replies' column \1",
    r"source\.columns\.(\w+)( in the config)?": r'columns["\1"]',
    r"\bsource\.(\w+)( in the config)?": r"\1",
}


class FrameSource(Source):
    identity = "a DataFrame"

    def __init__(self, questions: object, config: SourceConfig) -> None:
        frame = questions if isinstance(questions, pd.DataFrame) else _from_texts(questions)
        self._frame = _Frame(frame, config, self.warnings, of_replies=False)
        self._stand_ins: dict[str, str] = {}  # by the text of the caller's id
        self.given = pd.Series([], dtype=object)  # the caller's ids, by the job's

    def __len__(self) -> int:
        return len(self._frame.cells)

    def questions(self, row_filter: RowHashFilter | None = None) -> Questions:
        return to_questions(self._frame.rows, self._frame.layout.config, row_filter, self.warnings)

    def replies(self, row_filter: RowHashFilter | None = None) -> Replies | None:
        if (found := super().replies(row_filter)) is None or not self._stand_ins:
            return found
        keys = self._stand_ins
        return (r._replace(question_id=keys.get(r.question_id, r.question_id)) for r in found)

    def remember_ids(self) -> None:
        """Prepare `given_ids`. The job's ids are text, so it gets a stand-in for one such as -3."""
        column = self._frame.cells[self._frame.id_column]
        try:
            ids = column.dropna().drop_duplicates()
            values = ids.tolist()
            texts = [as_id(as_text(value)) for value in values]
            are_numbers = pd.api.types.infer_dtype(ids) in ("integer", "floating")
            keys = values if are_numbers else [age_order(str(value), None) for value in values]
            order = sorted(range(len(values)), key=keys.__getitem__)
            places = dict(zip(values, range(len(values)), strict=True))
        except TypeError:
            raise InputError("An id is a list or an object. Give numbers or texts.") from None
        age = partial(age_order, created_at=None)
        is_usable = len(set(texts)) == len(texts) and all(map(_is_valid, texts))
        if not is_usable or [texts[n] for n in order] != sorted(texts, key=age):
            stand_ins = [f"stand-in-{rank}" for rank in np.argsort(order)]
            self._stand_ins, texts = dict(zip(texts, stand_ins, strict=True)), stand_ins
            self._frame.cells[self._frame.id_column] = [
                stand_ins[places[value]] if value in places else None for value in column.tolist()
            ]
        self.given = ids.set_axis(texts)

    def given_ids(self, keys: Iterable[str]) -> pd.Series:
        """Turn the job's ids back into the caller's, with their type."""
        return self.given.loc[list(keys)].reset_index(drop=True)


def reworded(message: str, source: FrameSource | None) -> str:
    """Have a message name the caller's ids and parameters."""
    for pattern, advice in ADVICE.items():
        message = re.sub(pattern, advice, message)
    if source is None:
        return message
    return STAND_IN.sub(lambda key: str(source.given.get(key[0], key[0])), message)


def read_replies_from(frame: pd.DataFrame, source: Source, config: SourceConfig) -> None:
    rows = _Frame(frame, config, source.warnings, of_replies=True).rows
    source.named_replies = partial(to_replies, rows, config)


class _Frame:
    """The columns that matter of a caller's DataFrame, which itself is left as it is."""

    def __init__(
        self, frame: pd.DataFrame, config: SourceConfig, warnings: list[str], *, of_replies: bool
    ) -> None:
        place = "The DataFrame of replies" if of_replies else "The DataFrame"
        self._noun = "Reply" if of_replies else "Question"
        labels = frame.index.to_flat_index()
        is_named = frame.index.name is not None and frame.index.name not in frame.columns
        frame = frame.reset_index(drop=not is_named).rename(columns=str)
        layout_of = partial(Layout, config=config, place=place, of_replies=of_replies)
        self.layout = layout_of(frame.columns, warnings=warnings)
        columns = config.reply_columns if of_replies else config.columns
        if has_no_id := "id" not in self.layout.found and columns.id == "id":
            self.layout = layout_of([*frame.columns, "id"], warnings=warnings)
        for name in self.layout.found.values():
            if list(frame.columns).count(name) > 1:
                raise InputError(f"{place} has two columns named {name}. Rename one.")
        is_read = [self.layout.reads(name) for name in frame.columns]
        self.cells = frame.loc[:, is_read].dropna(how="all")
        self._labels = labels[self.cells.index]
        self.id_column = self.layout.found.get("id", columns.id)
        if has_no_id:
            if not labels.is_unique:
                raise InputError(f"{place} has no id, and its index repeats. Call reset_index.")
            self.cells = self.cells.assign(id=self._labels)
        if not any("." in name for _, name in columns):  # or else only the rows can tell
            self.layout.check()

    def rows(self) -> PlacedRows:
        names, id_key = list(self.cells.columns), column_key(self.id_column)
        cells = self.cells.astype(object).where(self.cells.notna(), None)
        rows = cells.itertuples(index=False, name=None)
        records = (self.layout.keyed(dict(zip(names, map(_plain, r), strict=True))) for r in rows)
        return self.layout.rows(
            (self._place(record.get(id_key), label), record)
            for label, record in zip(self._labels, records, strict=True)
        )

    def _place(self, row_id: object, label: object) -> str:
        return f"Row {label}" if row_id is None else f"{self._noun} {as_text(row_id)[:ID_LENGTH]}"


def _plain(value: Any) -> Any:
    if isinstance(value, pd.Timestamp):
        return value.to_pydatetime(warn=False)
    if isinstance(value, np.ndarray | np.number | np.bool_):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return list(value) if isinstance(value, tuple) else value


def _is_valid(key: str) -> bool:
    return 0 < len(key) <= ID_LENGTH and key.isprintable() and not ROUNDED.fullmatch(key)


def _from_texts(texts: object) -> pd.DataFrame:
    if not isinstance(texts, Iterable) or isinstance(texts, str | bytes | PathLike | Mapping):
        raise InputError(
            f"questions must be a DataFrame or a list of texts, not a {type(texts).__name__}. "
            "For a file or a database, use dedup.run."
        )
    series = texts if isinstance(texts, pd.Series) else pd.Series(list(texts), dtype=object)
    rows = [
        _split_text(text, f"Item {label}")
        for label, text in series.astype(object).where(series.notna(), "").items()
    ]
    return pd.DataFrame(rows, columns=["title", "body"]).assign(id=series.index.to_flat_index())


def text_pairs(pairs: Any, markup: Markup) -> list[tuple[Text, Text]]:
    """Clean the texts of each pair that a caller gave."""
    if isinstance(pairs, pd.DataFrame):
        from dedup.evaluation.pairs import TEXT_COLUMNS

        frame = pairs.rename(columns=lambda name: column_key(str(name)))
        named = (list(names) for names in TEXT_COLUMNS if {*names} <= {*frame.columns})
        pairs = frame[next(named, slice(None))].itertuples(index=False)
    if not isinstance(pairs, Iterable):
        raise InputError(f"pairs must be pairs of texts, not a {type(pairs).__name__}.")
    cleaned = []
    for number, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise InputError(
                f"Pair {number} is not two texts. Give a list of pairs, or a DataFrame with the "
                "columns text1 and text2."
            )
        texts = ("" if pd.isna(text) is True else text for text in pair)
        first, second = (
            clean(Question("", *_split_text(text, f"A side of pair {number}"), markup))
            for text in texts
        )
        cleaned.append((first, second))
    return cleaned


def _split_text(text: object, place: str) -> tuple[str, str]:
    """Take a text's first line for its title, and the rest for its body."""
    if not isinstance(text, str):
        raise InputError(f"{place} is a {type(text).__name__}, not a text. Give strings.")
    text = text.strip()
    title = text.partition("\n")[0]
    if len(title) > LONGEST_TITLE:
        title = title[:LONGEST_TITLE].rsplit(" ", 1)[0]
    return title, text[len(title) :]
