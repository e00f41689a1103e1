"""A review sheet: cells that a spreadsheet neither runs nor alters, and the verdicts it returns."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from xxhash import xxh3_128_hexdigest

from dedup.errors import InputError
from dedup.io.files import MEANINGS, ROUNDED, Table, as_id, column_key
from dedup.io.streams import TextFile, plain_name
from dedup.records import ID_LENGTH, Link, in_utc
from dedup.review.workbook import is_workbook, read_workbook

FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n\0]")
# The start of a cell, marked by NUL, or a separator; and then what may begin a formula.
MAYBE_FORMULA = re.compile(r'[\0,;](?:"?[=+\-@\uff1d\uff0b\uff0d\uff20]|(?<=\0)\s)')
INTEGER = re.compile(r"-\d+")
PAIR_KEY = re.compile(r"[pP]([A-Za-z0-9%.~-]+)_([A-Za-z0-9%.~-]+)")

COLUMNS = ("pair", "verdict", "questionid", "duplicateid", "originalid", "origin")
EXPECTED = "the columns pair and verdict, or duplicate_id and original_id"
UNREVIEWED = {"source", "closure"}  # origins, in saved verdicts


def as_text(value: str, separator: str = ",") -> str:
    """Defuse a formula at the start, and any that a wrong guess at the separator would expose."""
    other = ";" if separator == "," else ","
    value = re.sub(f'{other}(?="?[=+@-])', f"{other} ", value)
    return f"'{value}" if FORMULA.match(value) and not INTEGER.fullmatch(value) else value


def as_texts(values: Sequence[str], separator: str = ",") -> Sequence[str]:
    """Defuse many cells. Few need it, so one search through them all usually settles that."""
    if not MAYBE_FORMULA.search("\0" + "\0".join(values)):
        return values
    return [as_text(v, separator) if MAYBE_FORMULA.search(f"\0{v}") else v for v in values]


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell, 1) else cell


def pair_key(question_id: str, original_id: str) -> str:
    """Both ids after a letter, so that it is taken for no number or date."""
    escaped = (quote(end, safe="").replace("_", "%5F") for end in (question_id, original_id))
    return "p" + "_".join(escaped)


def ids_in_key(key: str) -> tuple[str, str] | None:
    parts = PAIR_KEY.fullmatch(key)
    return (unquote(parts[1]), unquote(parts[2])) if parts else None


class Place(NamedTuple):
    number: int
    unit: str = "line"
    tab: str = ""  # named only in a workbook of several

    def __str__(self) -> str:
        return f"{self.unit} {self.number}" + (f" of {self.tab!r}" if self.tab else "")


class SheetRow(NamedTuple):
    place: Place
    link: Link
    verdict: bool | None  # None withdraws an earlier one
    is_closure: bool
    given_at: datetime | None = None  # the review page and backups say when


@dataclass
class Sheet:
    name: str  # for messages
    is_review: bool = False  # an export that came back, rather than closures or saved verdicts
    entries: list[SheetRow] = field(default_factory=list)
    faults: list[tuple[Place, str]] = field(default_factory=list)

    def moderators_verdicts(self) -> dict[Link, bool | None]:
        return {row.link: row.verdict for row in self.entries if not row.is_closure}


Rows = Iterable[tuple[Place, Mapping[str, str]]]  # each with a cell for every column, by its key


def _is_header(keys: set[str]) -> bool:
    has_pair = "pair" in keys or keys >= {"questionid", "originalid"}
    return ("verdict" in keys and has_pair) or keys >= {"duplicateid", "originalid"}


def sheet_key(path: Path) -> str:
    return xxh3_128_hexdigest(os.fsencode(path.resolve()))


def read_sheet(path: Path) -> Sheet:
    if plain_name(path).suffix in (".7z", ".xml"):
        # Imported here, as the sources bring SQLAlchemy, which training on files does without.
        from dedup.sources.stackexchange import read_duplicate_links

        links = enumerate(sorted(read_duplicate_links(path)), 1)
        rows = [SheetRow(Place(number), link, True, True) for number, link in links]
        return Sheet(str(path), entries=rows)
    return parse_sheet(str(path), workbook_rows(path) if is_workbook(path) else _table_rows(path))


def _table_rows(path: Path) -> Rows:
    table = Table(TextFile(path, lenient=True), _is_header, EXPECTED)
    blank = dict.fromkeys(table.columns, "")
    return ((Place(line), blank | cells) for line, cells in table.rows(*COLUMNS))


def workbook_rows(path: Path) -> Iterator[tuple[Place, dict[str, str]]]:
    """From every tab that has our columns, as moderators may share a sheet out."""
    tabs, has_header = read_workbook(path), False
    for tab, rows in tabs.items():
        columns: list[str] = []
        for number, cells in rows:
            keys = [column_key(cell[:200]) for cell in cells]
            if _is_header(set(keys)):
                columns, has_header = keys, True
                if twice := [name for name in COLUMNS if keys.count(name) > 1]:
                    raise InputError(f"{path} has two columns named {twice[0]}. Rename one.")
            elif columns:
                row = dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))
                yield Place(number, "row", tab if len(tabs) > 1 else ""), row
    if not has_header:
        raise InputError(f"{path} has no header with {EXPECTED}.")


def parse_sheet(name: str, rows: Rows) -> Sheet:
    sheet = Sheet(name)
    first: dict[Link, SheetRow] = {}
    for place, cells in rows:
        has_verdicts = "verdict" in cells
        sheet.is_review |= has_verdicts and "decidedat" not in cells
        word = cells.get("verdict", "yes").strip()
        if not word or word.lower() == "verdict":  # undecided, or the header of a pasted sheet
            continue
        try:
            is_closure = not has_verdicts or cells.get("origin", "").strip().lower() in UNREVIEWED
            entry = SheetRow(place, _link(cells), _meaning(word), is_closure, _time(cells))
        except ValueError as fault:
            sheet.faults.append((place, str(fault)))
            continue
        earlier = first.setdefault(entry.link, entry)
        if earlier.verdict != entry.verdict:
            sheet.faults.append((place, f"{earlier.place} gives this pair another verdict"))
    sheet.entries = list(first.values())
    return sheet


def _time(cells: Mapping[str, str]) -> datetime | None:
    try:
        return in_utc(datetime.fromisoformat(cells.get("reviewedat") or cells.get("decidedat", "")))
    except (ValueError, OverflowError):
        return None


def _meaning(word: str) -> bool | None:
    try:
        return MEANINGS[word.lower().rstrip(".!")]
    except KeyError:
        raise ValueError(f"{word[:40]!r} is no verdict; write yes, no, undo or nothing") from None


def _link(cells: Mapping[str, str]) -> Link:
    if key := cells.get("pair", "").strip():
        if not (ends := ids_in_key(key)):
            raise ValueError(f"{key[:40]!r} is not a pair as dedup wrote it, such as p12_7")
    else:
        newer = cells.get("questionid") or cells.get("duplicateid", "")
        ends = from_text(as_id(newer)), from_text(as_id(cells.get("originalid", "")))
        for end in filter(ROUNDED.fullmatch, ends):
            raise ValueError(f"a spreadsheet has rounded the id {end}; keep the pair column")
    if not all(0 < len(end) <= ID_LENGTH and end.isprintable() for end in ends):
        raise ValueError("the row does not name two questions")
    if ends[0] == ends[1]:
        raise ValueError(f"question {ends[0]} is paired with itself")
    return Link.between(*ends)
