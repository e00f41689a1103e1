"""Rows with named columns, from a file or a database, to Question records."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from operator import itemgetter
from typing import Any, cast
from urllib.parse import quote

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.files import POST_LIMIT, as_id, column_key, too_long
from dedup.records import ID_LENGTH, Markup, Question
from dedup.sources.base import Questions
from dedup.sources.dates import DateReader
from dedup.sources.sieve import Sieve

Row = Mapping[str, Any]  # by our own field names
PlacedRows = Iterator[tuple[str, Row]]  # each with words that say where it is

REQUIRED = ("id", "title")
THOUSANDS_MARK = re.compile(r"[.,'\s](?=\d{3}\b)")
FALSE = ("", "0", "0.0", "false", "f", "no", "n", "null", "\\n", "\x00")


def find_columns(available: Iterable[str], config: SourceConfig, place: str) -> dict[str, str]:
    """The column behind each of our fields. Those that the config names must exist."""
    names = list(available)
    by_key = {column_key(name): name for name in names}
    found = {}
    for field, name in config.columns:
        if column := name if name in names else by_key.get(column_key(name)):
            found[field] = column
        elif name and (field in REQUIRED or field in config.columns.model_fields_set):
            raise InputError(
                f"{place} has no column {name!r}, only {', '.join(names[:30])}. "
                f"Set source.columns.{field} in the config."
            )
    return found


def to_questions(
    rows: Callable[[], PlacedRows], config: SourceConfig, sieve: Sieve | None = None
) -> Questions:
    return read_rows(sieve.sift(rows(), itemgetter(1)) if sieve else rows(), rows, config)


def read_rows(
    chosen: PlacedRows, rows: Callable[[], PlacedRows], config: SourceConfig
) -> Questions:
    """The chosen rows. The others may be asked which way round their dates are."""
    read_date = DateReader(config.day_first, lambda: (row.get("created_at") for _, row in rows()))
    for place, row in chosen:
        question_id = as_id(as_text(row.get("id")))
        if not question_id:
            raise InputError(f"{place} has no id. Give every question one.")
        if len(question_id) > ID_LENGTH or not question_id.isprintable():
            raise InputError(f"{place}: an id must be up to {ID_LENGTH} printable characters.")
        title, body = as_text(row.get("title")), as_text(row.get("body"))
        if len(title) + len(body) > POST_LIMIT:
            raise too_long(place)
        try:
            created_at = read_date(row.get("created_at"))
        except ValueError as error:
            raise InputError(f"{place}: {str(row['created_at'])[:40]!r} {error}.") from None
        yield Question(
            question_id,
            title,
            body,
            cast(Markup, row.get("markup") or config.markup),
            created_at,
            _categories(row.get("category")),
            _url(question_id, row, config),
            _votes(row.get("votes")),
            as_text(row.get("answered")).strip().lower() not in FALSE,
        )


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:  # NaN is pandas' NULL
        return ""
    if isinstance(value, bytes | memoryview):
        try:
            return str(value, "utf-8")
        except UnicodeDecodeError:
            return str(value, "cp1252", "replace")
    if isinstance(value, float | Decimal) and value % 1 == 0:
        return str(int(value))
    return str(value)


def _categories(value: object) -> tuple[str, ...]:
    if value is None:
        return ()
    several = value if isinstance(value, list | tuple) else [value]
    return tuple(filter(None, (as_text(name).strip() for name in several)))


def _url(question_id: str, row: Row, config: SourceConfig) -> str:
    if config.url_template:
        return config.url_template.replace("{id}", quote(question_id, safe=""))
    url = as_text(row.get("url")).strip()
    return config.site_url.rstrip("/") + url if url.startswith("/") else url


def _votes(value: Any) -> int:
    if value is None:
        return 0
    if isinstance(value, str):
        value = THOUSANDS_MARK.sub("", value).replace(",", ".")
    with suppress(TypeError, ValueError, OverflowError):
        return max(-(2**31), min(int(float(value or 0)), 2**31 - 1))
    return 0  # votes only choose a cluster's canonical question: not worth a failed run
