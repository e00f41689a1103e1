"""Rows with named columns, from a file or a database, to Question records."""

import math
import re
import unicodedata
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from operator import itemgetter
from typing import Any, cast
from urllib.parse import quote

from dedup.config import ColumnNames, SourceConfig
from dedup.errors import InputError
from dedup.io.files import NO_VALUE, ROUNDED, as_id, column_key
from dedup.io.streams import POST_LIMIT, decode, too_long
from dedup.records import ID_LENGTH, Markup, Question
from dedup.sources.base import Questions
from dedup.sources.dates import DateReader
from dedup.sources.row_filter import RowHashFilter

Row = Mapping[str, Any]  # by our own field names
PlacedRows = Generator[tuple[str, Row], None, None]  # each with words that say where it is

REVIEW_FIELDS = ("author", "closed")  # they change no match, so a doubt about one stops no run
THOUSANDS_MARK = re.compile(r"[.,'\u2019\s](?=\d{3}\b)")
NEGATIVE = re.compile(r"[\u2212\u2013](.+)|\((.+)\)|(.+)-")
NO = (  # a pattern, in any case
    rf"{NO_VALUE}|0+(?:[.,]0*)?(?:e\+0+)?"
    r"|f|false|falsch|faux|falso|onwaar|no?|nein|non|nee|nej|n\u00e3o|off"
    r"|\[\]|\{\}|\x00|0000-00-00.*"
)
FALSE = re.compile(
    rf"(?:{NO}|(?:re)?open(?:ed)?|(?:un|not )(?:answered|solved|resolved|closed|locked))\.?",
    re.IGNORECASE,
)
# What stands for many people, or for none: two posts under such a name are not by one author.
NO_AUTHOR = re.compile(
    rf"{NO_VALUE}|-\d+|0|[\[(<]?(?:deleted(?: user| account)?|removed|anonymous|guest|ghost"
    r"|unknown|system|community|automoderator)[\])>]?|.*\[bot\]",
    re.IGNORECASE,
)
AUTHOR_KEYS = ("login", "username", "user_id", "accountId", "id", "name")  # of a JSON object
NAME_KEYS = ("name", "title", "label", "slug", "value", "text", "id")
# Other column keys for the two fields whose absence changes the matches: the usual, then the rarer.
SYNONYMS = {
    "body": (
        "content|text|description|message|selftext|bodymarkdown|posttext",
        "(question|post|topic|issue)?(body|content|text|description|details)"
        "(html|text|raw|markdown)?",
    ),
    "created_at": (
        "date|datetime|timestamp|created(on|utc|date)?|creation(date|time)|datecreated"
        "|posted(at)?|postdate",
        "((date|time)?(created?|creation|posted|asked|opened|submitted)|post(?=date|time)|date"
        r"|timestamp)(at|on|date|time|datetime|timestamp)?((utc|gmt)\d*|local|[a-z]{2,3}t)?",
    ),
}
# Several tags in one cell: <a><b>, |a|b|, ['a', 'b'] or PostgreSQL's {a,b}.
TAG_LISTS = (
    (re.compile(r"(?:<[^<>]+>\s*)++"), re.compile(r"<([^<>]+)>")),
    (re.compile(r"\|(?:[^|]+\|)++"), re.compile(r"([^|]+)")),
    (
        re.compile(r"""\[(?:(?:'[^']*'|"[^"]*")[, ]*)*+\]"""),
        re.compile(r"""'([^']*)'|"([^"]*)\""""),
    ),
    (re.compile(r"\{[^{}:]*\}"), re.compile(r'"([^"]*)"|([^{},"]+)')),
)
TAG_SEPARATOR = re.compile(r"[,;|]")


def find_columns(
    available: Iterable[str], columns: ColumnNames, place: str, warnings: list[str] | None = None
) -> dict[str, str]:
    """Find the column behind each of our fields. Those that the config names must exist.

    A caller that takes warnings also gets a column such as `content` for a missing `body`.
    """
    names = list(available)
    found = match_columns(names, columns, warnings)
    for field, name in columns:
        is_needed = field in columns.required or field in columns.model_fields_set
        if name and is_needed and field not in found:
            raise InputError(
                f"{place} has no column {name!r}, only {', '.join(names[:30])[:1000]}. "
                f"Set {columns.setting}.{field} in the config."
            )
    return found


def match_columns(
    names: list[str], columns: ColumnNames, warnings: list[str] | None = None
) -> dict[str, str]:
    by_key = {column_key(name): name for name in names if name}
    found = {}
    for field, name in columns:
        if name and (column := name if name in names else by_key.get(column_key(name))):
            found[field] = column
    if warnings is None:
        return found
    for field, synonyms in SYNONYMS.items():
        if field in found or field in columns.model_fields_set:
            continue
        free = {key: name for key, name in by_key.items() if name not in found.values()}
        usual, rarer = ([n for k, n in free.items() if re.fullmatch(keys, k)] for keys in synonyms)
        likely = usual or rarer
        setting = f"{columns.setting}.{field}"
        if len(likely) == 1:
            found[field] = likely[0]
            said = f'The column {likely[0]!r} is read as {field}. Set {setting} to it, or to "".'
            warn_once(warnings, said)
        elif likely:
            listed = " and ".join(map(repr, likely))
            warn_once(warnings, f"The columns {listed} are ignored. Set {setting} to one of them.")
    return found


def warn_once(warnings: list[str], warning: str) -> None:
    if warning not in warnings:
        warnings.append(warning)


def to_questions(
    rows: Callable[[], PlacedRows],
    config: SourceConfig,
    row_filter: RowHashFilter | None = None,
    warnings: list[str] | None = None,
) -> Questions:
    return read_rows(
        row_filter.filter(rows(), itemgetter(1)) if row_filter else rows(), rows, config, warnings
    )


def read_rows(
    chosen: Iterable[tuple[str, Row]],
    rows: Callable[[], PlacedRows],
    config: SourceConfig,
    warnings: list[str] | None = None,
) -> Questions:
    """Turn the chosen rows into questions.

    The other rows are read only to settle whether the day or the month comes first in a date.
    """
    read_date = DateReader(config.day_first, lambda: (row.get("created_at") for _, row in rows()))
    for place, row in chosen:
        question_id = id_of(row, "id", place)
        title, body = text_of(row, "title", place), text_of(row, "body", place)
        if len(title) + len(body) > POST_LIMIT:
            raise too_long(place)
        created_at = date_of(row, read_date, place)
        # Votes only choose a cluster's canonical question: not worth a failed run.
        if (votes := _votes(row.get("votes"))) is None and warnings is not None:
            shown = str(row["votes"])[:40]
            warnings.append(f"{place}: {shown!r} is no number. Such votes count as 0.")
            warnings = None  # one example is enough
        yield Question(
            question_id,
            title,
            body,
            cast(Markup, row.get("markup") or config.markup),
            created_at,
            _categories(row.get("category"), place),
            _url(question_id, row, config, place),
            votes or 0,
            is_true(row.get("answered")),
            as_author(row.get("author")),
            is_true(row.get("closed")),
        )


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:  # NaN is pandas' NULL
        return ""
    if isinstance(value, bytes | memoryview):
        return decode(bytes(value))
    if isinstance(value, float | Decimal) and math.isfinite(value) and value == int(value):
        return str(int(value))
    return str(value)


def id_of(row: Row, field: str, place: str) -> str:
    found = as_id(text_of(row, field, place))
    if not found:
        raise InputError(f"{place} has no {field}. Give every row one.")
    if len(found) > ID_LENGTH or not found.isprintable():
        raise InputError(f"{place}: an id must be up to {ID_LENGTH} printable characters.")
    if ROUNDED.fullmatch(found):
        raise InputError(
            f"{place}: a spreadsheet has rounded the id {found}. Export the ids as text."
        )
    return found


def date_of(row: Row, read_date: DateReader, place: str) -> datetime | None:
    try:
        return read_date(row.get("created_at"))
    except ValueError as error:
        raise InputError(f"{place}: {str(row['created_at'])[:40]!r} {error}.") from None


def text_of(row: Row, field: str, place: str) -> str:
    value = row.get(field)
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and field == "body" and all(isinstance(v, str) for v in value):
        return "\n".join(value)
    if isinstance(value, dict | list | tuple | set):
        if not value:
            return ""
        raise InputError(
            f"{place}: the {field} is a list or an object, not text. "
            "Export it as text, or name another column for it."
        )
    return as_text(value)


def name_of(value: Mapping[str, Any]) -> str:
    """Find what an object such as a label or a status is called."""
    names = (value.get(key) for key in NAME_KEYS)
    return next((str(name) for name in names if name and isinstance(name, str | int)), "")


def is_true(value: object) -> bool:
    return value is not None and not FALSE.fullmatch(as_text(value).strip())


def as_author(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, dict):
        value = None if value.get("is_bot") else next(filter(None, map(value.get, AUTHOR_KEYS)), "")
    if isinstance(value, bytes) and not value.isascii():  # a binary key
        value = value.hex()
    author = unicodedata.normalize("NFKC", as_id(as_text(value))[:ID_LENGTH])
    return "" if not author or NO_AUTHOR.fullmatch(author) else author


def _categories(value: object, place: str) -> tuple[str, ...]:
    if value is None:
        return ()
    if isinstance(value, list | tuple):
        names = [_category_name(item, place) for item in value]
    else:
        names = _split_tags(_category_name(value, place))
    return tuple(filter(None, map(str.strip, names)))


def _category_name(value: object, place: str) -> str:
    name = (name_of(value) or value) if isinstance(value, dict) else value
    return text_of({"category": name}, "category", place).strip()


def _split_tags(cell: str) -> list[str]:
    if cell.startswith(("<", "|", "[", "{")):
        for whole, tag in TAG_LISTS:
            if whole.fullmatch(cell):
                return ["".join(found.groups("")) for found in tag.finditer(cell)]
    # "Food, drink" may be one name or two. An exclusion must hold either way.
    parts = TAG_SEPARATOR.split(cell)
    return [cell, *parts] if len(parts) > 1 else parts


def _url(question_id: str, row: Row, config: SourceConfig, place: str) -> str:
    if config.url_template:
        return config.url_template.replace("{id}", quote(question_id, safe=""))
    url = text_of(row, "url", place).strip()
    return config.site_url.rstrip("/") + url if url.startswith("/") else url


def _votes(value: Any) -> int | None:
    """Read a number of votes, or return None if the value is no number."""
    if value is None or value != value:
        return 0
    if isinstance(value, str):
        value = THOUSANDS_MARK.sub("", value.strip()[:100]).replace(",", ".")
        if negative := NEGATIVE.fullmatch(value):
            value = "-" + "".join(negative.groups(""))
    with suppress(TypeError, ValueError, OverflowError):
        return max(-(2**31), min(int(float(value)), 2**31 - 1))
    return 0 if FALSE.fullmatch(str(value)) else None
