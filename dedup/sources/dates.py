"""Dates in the spellings that databases and spreadsheets use, as UTC."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta

from dateutil import parser

from dedup.io.files import NO_VALUE
from dedup.records import in_utc

NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")
DAY_AND_MONTH = re.compile(r"(?<![\d./:-])(\d{1,2})(\. ?|[/ -])(\d{1,2})\2(?:\d{4}|\d\d)\b(?!:)")
NO_DATE = re.compile(rf"{NO_VALUE}|0|0000-00-00.*", re.IGNORECASE)
# Digits that spell a date. As day numbers or Unix times they would be older than any forum.
YEAR_FIRST = re.compile(r"(?:19[7-9]|20\d)\d(?:\d\d){0,2}|(?:199|20\d)\d(?:\d\d){4,5}")
NOT_A_DAY_NUMBER = re.compile(r"(?:[0-3]?\d[0-3]\d|[01]?\d\.)(?:19|20)\d\d|(?:19|20)\d\d\.\d\d?")
# dateutil reads GMT+2 as POSIX does, two hours west. Browsers and people mean east.
BEFORE_OFFSET = re.compile(r"(?<![a-z])(?:GMT|UTC?) ?(?=[+-]\d)", re.IGNORECASE)
ZONE_COMMENT = re.compile(r"(?<=[+-]\d\d\d\d) \([^()]*\)$")
ZONE_HOURS = {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2}
ZONES = {name: hours * 3600 for name, hours in ZONE_HOURS.items()}
LONGEST_DATE = 100  # characters
NOT_A_DATE = "is not a date. Write it like 2021-03-04 15:30"
SPREADSHEET_EPOCH, UNIX_EPOCH = datetime(1899, 12, 30), datetime(1970, 1, 1)


class DateReader:
    """Reads one column. Where 03/04/2021 is in doubt, the column's other values settle it."""

    def __init__(self, day_first: bool | None, column: Callable[[], Iterable[object]]) -> None:
        self._day_first = day_first
        self._column = column

    def __call__(self, value: object) -> datetime | None:
        """Read a date. A ValueError's message completes a sentence that starts with the value."""
        if value is None or value != value:  # pandas' NaT
            return None
        if isinstance(value, date) and not isinstance(value, datetime):
            return datetime(value.year, value.month, value.day)
        if not isinstance(value, datetime):
            if NO_DATE.fullmatch(text := str(value).strip()):
                return None
            value = self._parse(text)
        try:
            return in_utc(value)
        except OverflowError:
            raise ValueError(NOT_A_DATE) from None

    def _parse(self, text: str) -> datetime:
        if len(text) > LONGEST_DATE:
            raise ValueError(NOT_A_DATE)
        is_number = NUMBER.fullmatch(text)
        if not is_number:
            with suppress(ValueError):
                return datetime.fromisoformat(text)
        day_first = self._is_day_first(text)
        with suppress(ValueError, ArithmeticError, KeyError):
            return _from_number(text) if is_number else _from_words(text, day_first)
        raise ValueError(NOT_A_DATE)

    def _is_day_first(self, text: str) -> bool:
        parts = DAY_AND_MONTH.search(text)
        if not parts:
            return False
        if self._day_first is None:
            self._day_first = True if "." in parts[2] else self._order_of_column()
        if int(parts[3] if self._day_first else parts[1]) > 12:
            raise ValueError("has its day and month the wrong way round. Check source.day_first")
        return self._day_first

    def _order_of_column(self) -> bool:
        for value in self._column():
            parts = DAY_AND_MONTH.search(str(value)[:LONGEST_DATE])
            if parts and max(int(parts[1]), int(parts[3])) > 12:
                return int(parts[1]) > 12
        raise ValueError("may start with the day or the month. Set source.day_first in the config")


def _from_number(text: str) -> datetime:
    number = float(text.replace(",", "."))
    if YEAR_FIRST.fullmatch(digits := text.removesuffix(".0")):
        return datetime.strptime(digits, "%Y%m%d%H%M%S"[: len(digits) - 2])
    if NOT_A_DAY_NUMBER.fullmatch(digits):
        raise ValueError("04032021, 03.2021 or 2021.03")
    if abs(number) < 100_000:
        return SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    while abs(number) > 1e11:  # milli-, micro- or nanoseconds
        number /= 1000
    return UNIX_EPOCH + timedelta(seconds=number)


def _from_words(text: str, day_first: bool) -> datetime:
    text = BEFORE_OFFSET.sub(" ", ZONE_COMMENT.sub("", text))
    parsed = parser.parse(text, dayfirst=day_first, default=datetime.min, tzinfos=_offset)
    if parsed.year == datetime.min.year:
        raise ValueError("no year")
    return in_utc(parsed)


def _offset(zone: str | None, seconds: int | None) -> int | None:
    """Raises KeyError for a zone's name that is unknown, which dateutil would take for UTC."""
    return ZONES[zone] if zone and (zone in ZONES or seconds is None) else seconds
