"""The Python API's DataFrames, to and from the job's own inputs and records."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from dedup.config import Columns, Config
from dedup.errors import InputError
from dedup.io.files import as_id, column_key
from dedup.records import Cluster, Link, Pair, age_order
from dedup.review.selection import PAIR_COLUMNS
from dedup.review.sheet import Place, Sheet, parse_sheet
from dedup.store.views import Post

LONGEST_TITLE = 200  # characters; the rest of a text's first line goes to its body
DATE = "datetime64[us]"
PAIRS = {"question_id": "str", "original_id": "str", "score": "float64"}
POST = {"title": "str", "excerpt": "str", "created_at": DATE, "url": "str"}
VERDICT_COLUMNS = ["question_id", "original_id", "verdict"]


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def checked_config(**sections: dict[str, Any]) -> Config:
    """Settings from parameters alone, with errors in the parameters' names."""
    try:
        return Config.model_validate(sections)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"Bad {fault['loc'][1]}: {fault['msg']}.") from None


def write_questions(questions: object, columns: Mapping[str, str], dump: Path) -> pd.Series:
    """Write a JSON Lines dump in which an id is a line's number. Returns the ids as given.

    So ids can be of any type, and the values are read just as a file's are.
    """
    is_table = isinstance(questions, pd.DataFrame)
    frame = _source_columns(questions, columns) if is_table else _from_texts(questions)
    frame = frame.dropna(how="all")
    if frame["id"].isna().any():
        raise InputError(f"Row {frame['id'].isna().idxmax()} has no id. Give every question one.")
    repeated = frame[frame["id"].duplicated(keep=False)]
    if (clashes := repeated["id"][~repeated.astype(str).duplicated()]).duplicated().any():
        clash = clashes[clashes.duplicated()].iloc[0]
        raise InputError(f"Two different questions have the id {clash}. Ids must be unique.")
    frame = frame.drop_duplicates("id")
    frame = frame.iloc[_id_order(frame["id"].tolist())]

    cells = frame.astype(object).where(frame.notna(), None).assign(id=range(1, len(frame) + 1))
    with dump.open("w", encoding="utf-8") as stream:
        for row in cells.itertuples(index=False):
            print(json.dumps(row._asdict(), default=_as_json), file=stream)
    return frame["id"]


def _source_columns(frame: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """The columns that the job reads, under its names for them."""
    if unknown := columns.keys() - Columns.model_fields.keys():
        raise InputError(
            f"columns has the key {unknown.pop()!r}. Its keys are among "
            f"{', '.join(Columns.model_fields)}, and its values are your columns' names."
        )
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    found = {}
    for field in Columns.model_fields:
        name = columns.get(field, field)
        alike = [c for c in frame.columns if column_key(str(c)) == column_key(str(name))]
        chosen = [c for c in alike if c == name] or alike
        if len(chosen) > 1:
            raise InputError(f"The DataFrame has two columns named {name}. Rename one.")
        if chosen:
            found[field] = frame[chosen[0]].reset_index(drop=True)
        elif field in ("id", "title") or columns.get(field):
            raise InputError(
                f"The DataFrame has no column {name!r}, only {list(frame.columns[:30])}. "
                f"Name yours with columns={{{field!r}: ...}}."
            )
    return pd.DataFrame(found)


def _from_texts(texts: object) -> pd.DataFrame:
    if not isinstance(texts, Iterable) or isinstance(texts, str | bytes | PathLike | Mapping):
        raise InputError(
            f"questions must be a DataFrame or a list of texts, not a {type(texts).__name__}. "
            "For a file or a database, use dedup.run."
        )
    series = texts if isinstance(texts, pd.Series) else pd.Series(list(texts), dtype=object)
    rows = []
    for label, text in series.astype(object).where(series.notna(), "").items():
        if not isinstance(text, str):
            raise InputError(
                f"Item {label} is a {type(text).__name__}, not a text. "
                "Give strings, or a DataFrame with the columns id and title."
            )
        text = text.strip()
        title = text.partition("\n")[0]
        if len(title) > LONGEST_TITLE:
            title = title[:LONGEST_TITLE].rsplit(" ", 1)[0]
        rows.append((title, text[len(title) :]))
    return pd.DataFrame(rows, columns=["title", "body"]).assign(id=series.index.to_flat_index())


def _id_order(ids: list[Any]) -> list[int]:
    keys = ids if all(map(is_number, ids)) else [age_order(str(key), None) for key in ids]
    return sorted(range(len(ids)), key=keys.__getitem__)


def _as_json(value: object) -> object:
    if isinstance(value, np.ndarray | np.number | np.bool_):
        return value.tolist()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


@contextmanager
def naming_questions(dump: Path, ids: pd.Series) -> Iterator[None]:
    """Have errors name the caller's question and parameter, not our file's line and config key."""
    try:
        yield
    except InputError as error:
        place = rf"{re.escape(str(dump))}, line (\d+)"
        message = re.sub(place, lambda line: f"Question {ids.iloc[int(line[1]) - 1]}", str(error))
        raise InputError(re.sub(r"\bsource\.(\w+)( in the config)?", r"\1", message)) from None


def as_sheet(verdicts: pd.DataFrame | Iterable[Sequence[object]]) -> Sheet:
    try:
        given = verdicts[VERDICT_COLUMNS] if isinstance(verdicts, pd.DataFrame) else list(verdicts)
        frame = pd.DataFrame(given, columns=VERDICT_COLUMNS, dtype=object)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"Give the verdicts as rows of {', '.join(VERDICT_COLUMNS)}.") from None
    texts = frame.where(frame.notna(), "").map(lambda value: as_id(str(value)))
    rows = texts.rename(columns=column_key).to_dict("records")
    return parse_sheet("the verdicts", ((Place(n, "row"), row) for n, row in enumerate(rows)))


def table(rows: Iterable[Sequence[object]], types: Mapping[str, str]) -> pd.DataFrame:
    """With the same column types, whether or not it has rows."""
    return pd.DataFrame(list(rows), columns=list(types)).astype(types)


def pairs_with_ids(pairs: Iterable[Pair], ids: pd.Series) -> pd.DataFrame:
    found = table(pairs, PAIRS)
    for end in ("question_id", "original_id"):
        found[end] = ids.iloc[found[end].astype(int) - 1].reset_index(drop=True)
    return found


def described_pairs(rows: Iterable[Mapping[str, object]]) -> pd.DataFrame:
    special = {"score": "float64", "at": DATE, "answered": "bool", "closed": "bool"}
    names = [name for name in PAIR_COLUMNS if name not in ("pair", "verdict")]
    types = {name: special.get(name.rpartition("_")[2], "str") for name in names}
    return table(([row[name] for name in names] for row in rows), types)


def members(clusters: Iterable[Cluster], posts: Mapping[str, Post]) -> pd.DataFrame:
    types = {"cluster_id": "int64", "question_id": "str", "is_canonical": "bool"}
    rows = (
        [c.id, key, key == c.canonical_id, c.members[key], len(c.members), *_cells(posts[key])]
        for c in clusters
        for key in sorted(c.members, key=lambda key: (key != c.canonical_id, len(key), key))
        if key in posts
    )
    return table(rows, types | {"score": "float64", "size": "int64"} | POST)


def decisions(
    history: Mapping[Link, tuple[bool | None, str, datetime]], posts: Mapping[str, Post]
) -> pd.DataFrame:
    def age(key: str) -> tuple[datetime, int, str]:
        return age_order(key, posts[key].created_at if key in posts else None)

    rows = (
        [*sorted(link, key=age, reverse=True), *decision]
        for link, decision in sorted(history.items())
        if decision[0] is not None
    )
    types = {"question_id": "str", "original_id": "str", "verdict": "bool"}
    return table(rows, types | {"origin": "str", "decided_at": DATE})


def matches(found: Iterable[tuple[float, Post]]) -> pd.DataFrame:
    rows = ([post.id, score, *_cells(post)] for score, post in found)
    return table(rows, {"id": "str", "score": "float64"} | POST)


def _cells(post: Post) -> list[object]:
    return [getattr(post, name) for name in POST]
