"""The Python API's DataFrames, to and from the job's records."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from numbers import Real
from typing import Any

import pandas as pd
from pydantic import ValidationError

from dedup.config import Columns, Config
from dedup.errors import InputError
from dedup.io.files import as_id, column_key
from dedup.records import Cluster, Link, Verdict, age_order, in_utc
from dedup.review.selection import PAIR_COLUMNS
from dedup.review.sheet import Place, Sheet, parse_sheet
from dedup.store.verdicts import Decision
from dedup.store.views import Post

DATE = "datetime64[us]"
PAIRS = {"question_id": "str", "original_id": "str", "score": "float64"}
POST = {"title": "str", "excerpt": "str", "created_at": DATE, "url": "str"}
VERDICT_COLUMNS = ["question_id", "original_id", "verdict"]


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def as_date(since: datetime | str | None) -> datetime | None:
    """Read a date, a datetime or either as ISO text. One without a time zone is in UTC."""
    try:
        return None if since is None else in_utc(datetime.fromisoformat(str(since)))
    except (ValueError, OverflowError):
        raise InputError("since must be a date, such as '2025-03-31'.") from None


def checked_config(**sections: dict[str, Any]) -> Config:
    """Build the settings from parameters alone, and name the parameter that is wrong."""
    try:
        return Config.model_validate(sections)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] == "extra_forbidden":
            raise InputError(
                f"columns has the key {fault['loc'][-1]!r}. Its keys are among "
                f"{', '.join(Columns.model_fields)}, and its values are your columns' names."
            ) from None
        raise InputError(f"Bad {fault['loc'][1]}: {fault['msg']}.") from None


def as_sheet(verdicts: pd.DataFrame | Iterable[Sequence[object]]) -> Sheet:
    try:
        given = verdicts[VERDICT_COLUMNS] if isinstance(verdicts, pd.DataFrame) else list(verdicts)
        frame = pd.DataFrame(given, columns=VERDICT_COLUMNS, dtype=object)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"Give the verdicts as rows of {', '.join(VERDICT_COLUMNS)}.") from None
    texts = frame.where(frame.notna(), "").map(lambda value: as_id(str(value)))
    if isinstance(verdicts, pd.DataFrame) and "related" in verdicts:  # as `verdicts()` gives them
        is_related = verdicts["related"].isin([True]).to_numpy() & (texts["verdict"] == "False")
        texts.loc[is_related, "verdict"] = Verdict.RELATED.value
    rows = texts.rename(columns=column_key).to_dict("records")
    return parse_sheet("the verdicts", ((Place(n, "row"), row) for n, row in enumerate(rows)))


def table(rows: Iterable[Sequence[object]], types: Mapping[str, str]) -> pd.DataFrame:
    """Build a DataFrame whose columns have these types, even if it has no rows."""
    return pd.DataFrame(list(rows), columns=list(types)).astype(types)


def column_types(names: Iterable[str]) -> dict[str, str]:
    """Return the type of each of an export's columns, which the end of its name gives."""
    special = {"score": "float64", "at": DATE, "answered": "bool", "closed": "bool"}
    return {name: special.get(name.rpartition("_")[2], "str") for name in names}


def described_pairs(rows: Iterable[Mapping[str, object]]) -> pd.DataFrame:
    names = [name for name in PAIR_COLUMNS if name not in ("pair", "verdict", "export")]
    return table(([row[name] for name in names] for row in rows), column_types(names))


def members(clusters: Iterable[Cluster], posts: Mapping[str, Post]) -> pd.DataFrame:
    types = {"cluster_id": "int64", "question_id": "str", "is_canonical": "bool"}
    rows = (
        [c.id, key, key == c.canonical_id, c.members[key], len(c.members), *_cells(posts[key])]
        for c in clusters
        for key in sorted(c.members, key=lambda key: (key != c.canonical_id, len(key), key))
        if key in posts
    )
    return table(rows, types | {"score": "float64", "size": "int64"} | POST)


def decisions(log: Mapping[Link, Decision], posts: Mapping[str, Post]) -> pd.DataFrame:
    def age(key: str) -> tuple[datetime, int, str]:
        return age_order(key, posts[key].created_at if key in posts else None)

    rows = (
        [
            *sorted(link, key=age, reverse=True),
            *(last.verdict == Verdict.YES, last.origin, last.decided_at.replace(microsecond=0)),
            last.verdict == Verdict.RELATED,
        ]
        for link, last in sorted(log.items())
        if last.verdict != Verdict.UNDO
    )
    types = {"question_id": "str", "original_id": "str", "verdict": "bool"}
    return table(rows, types | {"origin": "str", "decided_at": DATE, "related": "bool"})


def matches(found: Iterable[tuple[float, Post, str]]) -> pd.DataFrame:
    rows = ([post.id, score, *_cells(post), answer] for score, post, answer in found)
    return table(rows, {"id": "str", "score": "float64"} | POST | {"answer": "str"})


def suggestions(rows: Iterable[Mapping[str, object]], names: Sequence[str]) -> pd.DataFrame:
    special = {"score": "float64", "at": DATE, "answered": "bool", "accepted": "bool"}
    types = {name: special.get(name.rpartition("_")[2], "str") for name in names}
    return table(([row[name] for name in names] for row in rows), types)


def _cells(post: Post) -> list[object]:
    return [getattr(post, name) for name in POST]
