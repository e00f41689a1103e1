"""A review sheet: cells that a spreadsheet neither runs nor alters, and the verdicts it returns."""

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
from dedup.records import ID_LENGTH, Link, Verdict, in_utc
from dedup.review.workbook import is_workbook, read_workbook
from dedup.store.verdicts import CLOSURE, MODERATOR, SOURCE

FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n\0]")
MAYBE_FORMULA = re.compile(r"\0[\s=+\-@\uff1d\uff0b\uff0d\uff20]")  # NUL marks a cell's start
# By a file's separator: the other one, before what a wrong guess would turn into a formula.
EXPOSED = {",": re.compile(';(?="?[=+@-])'), ";": re.compile(',(?="?[=+@-])')}
INTEGER = re.compile(r"-\d+")
PAIR_KEY = re.compile(r"[pP]([A-Za-z0-9%.~-]+)_([A-Za-z0-9%.~-]+)")
# An export's id. Where dedup itself filled in the row's verdict, that follows it.
EXPORT = re.compile(r"(x[0-9a-f]{12})(?:-(yes|related))?")
NEEDLESS_ENDING = re.compile(r"(?<=\d)[.,]0+$|[.!]+$")  # of 1.0, or of "yes!"

COLUMNS = ("pair", "verdict", "questionid", "duplicateid", "originalid", "origin", "export")
EXPECTED = "the columns pair and verdict, or duplicate_id and original_id"
# Columns that only dedup writes. A file without any is a list that someone typed.
OUR_COLUMNS = {"export", "score", "questiontitle", "originaltitle", "reviewedat", "decidedat"}
VERDICTS = {True: Verdict.YES, False: Verdict.NO, None: Verdict.UNDO}
WORDS = {word: VERDICTS[meaning] for word, meaning in MEANINGS.items()}
WORDS |= dict.fromkeys(("related", "r"), Verdict.RELATED)


def as_text(value: str, separator: str = ",") -> str:
    """Defuse a formula at the start, and any that a wrong guess at the separator would expose."""
    value = EXPOSED[separator].sub(r"\g<0> ", value)
    return f"'{value}" if FORMULA.match(value) and not INTEGER.fullmatch(value) else value


def as_texts(values: Sequence[str], separator: str = ",") -> Sequence[str]:
    """Defuse many cells. Few need it, so one search through them all usually settles that."""
    joined = "\0" + "\0".join(values)
    if len(joined) == len(values) or not (
        MAYBE_FORMULA.search(joined) or EXPOSED[separator].search(joined)
    ):
        return values
    is_plain = (value[:1].isalnum() and not EXPOSED[separator].search(value) for value in values)
    return [
        v if plain else as_text(v, separator) for v, plain in zip(values, is_plain, strict=True)
    ]


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell, 1) else cell


def pair_key(question_id: str, original_id: str) -> str:
    """Join both ids after a letter, so that no spreadsheet takes them for a number or a date."""
    if (both := question_id + original_id).isalnum() and both.isascii():  # nearly all, and quick
        return f"p{question_id}_{original_id}"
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
    verdict: Verdict
    origin: str = MODERATOR
    export: str = ""
    is_prefilled: bool = False  # dedup wrote this verdict, to show the one in force
    stated_at: datetime | None = None  # the review page and backups say when it was decided
    reviewer: str = ""  # a digest that all the files from one browser share
    titles: Mapping[str, str] = {}  # by question id


@dataclass
class Sheet:
    name: str  # for messages
    is_review: bool = False  # an export that came back, rather than closures or saved verdicts
    is_bare: bool = True  # it has none of OUR_COLUMNS
    entries: list[SheetRow] = field(default_factory=list)
    faults: list[tuple[Place, str]] = field(default_factory=list)
    exports: set[str] = field(default_factory=set)  # of its rows, judged or not


Rows = Iterable[tuple[Place, Mapping[str, str]]]  # each with a cell for every column, by its key


def _is_header(keys: set[str]) -> bool:
    has_pair = "pair" in keys or keys >= {"questionid", "originalid"}
    return ("verdict" in keys and has_pair) or keys >= {"duplicateid", "originalid"}


def read_sheet(path: Path) -> Sheet:
    if plain_name(path).suffix in (".7z", ".xml"):
        from dedup.sources.stackexchange import read_duplicate_links

        links = enumerate(sorted(read_duplicate_links(path)), 1)
        rows = [SheetRow(Place(number), link, Verdict.YES, CLOSURE) for number, link in links]
        return Sheet(str(path), entries=rows)
    if is_workbook(path):
        return parse_sheet(str(path), _workbook_rows(path))
    table, faults = (
        Table(TextFile(path, lenient=True), _is_header, EXPECTED),
        list[tuple[int, str]](),
    )
    blank = dict.fromkeys(table.columns, "")
    lines = table.rows(*COLUMNS, faults=faults)
    sheet = parse_sheet(str(path), ((Place(line), blank | cells) for line, cells in lines))
    sheet.faults += [(Place(line), fault) for line, fault in faults]
    return sheet


def _workbook_rows(path: Path) -> Iterator[tuple[Place, dict[str, str]]]:
    """Yield the rows of every tab that has our columns, as moderators may share a sheet out."""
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
    """Sort the rows that have a verdict into entries and faults."""
    sheet = Sheet(name)
    first: dict[tuple[Link, datetime | None], SheetRow] = {}
    contested = set()
    for place, cells in rows:
        sheet.is_review |= "verdict" in cells and "decidedat" not in cells
        sheet.is_bare &= OUR_COLUMNS.isdisjoint(cells)
        if export := EXPORT.fullmatch(cells.get("export", "").strip().lower()):
            sheet.exports.add(export[1])
        word = cells.get("verdict", "yes").strip()
        if not word or word.lower() == "verdict":  # undecided, or the header of a pasted sheet
            continue
        try:
            entry = _entry(name, place, cells, word, export)
        except ValueError as fault:
            sheet.faults.append((place, str(fault)))
            continue
        key = entry.link, entry.stated_at
        earlier = first.setdefault(key, entry)
        if earlier.is_prefilled:
            first[key] = entry
        elif earlier.verdict != entry.verdict and not entry.is_prefilled:
            sheet.faults.append((place, f"{earlier.place} gives this pair another verdict"))
            contested.add(key)
    sheet.entries = [entry for key, entry in first.items() if key not in contested]
    return sheet


def _entry(
    name: str, place: Place, cells: Mapping[str, str], word: str, export: re.Match[str] | None
) -> SheetRow:
    question, original = _ends(cells)
    if not (verdict := WORDS.get(NEEDLESS_ENDING.sub("", word.lower()))):
        raise ValueError(f"{word[:40]!r} is no verdict; write yes, no, related, undo or nothing")
    origin = cells.get("origin", "").strip().lower() if "verdict" in cells else CLOSURE
    stated_at = _time(cells)
    # The pages of release 0.2.0 name no reviewer, but their files differ only in a date.
    reviewer = cells.get("reviewer") or re.sub(r"\d", "", Path(name).stem)
    return SheetRow(
        place,
        Link.between(question, original),
        verdict,
        # A forum only ever closes a pair, so any other verdict is a person's.
        origin if origin in (SOURCE, CLOSURE) and verdict == Verdict.YES else MODERATOR,
        export[1] if export else "",
        bool(export and export[2] == verdict and not stated_at),
        stated_at,
        xxh3_128_hexdigest(reviewer.encode(errors="replace")) if stated_at else "",
        {question: cells.get("questiontitle", ""), original: cells.get("originaltitle", "")},
    )


def _time(cells: Mapping[str, str]) -> datetime | None:
    text = cells.get("reviewedat") or cells.get("decidedat", "")
    try:
        return in_utc(datetime.fromisoformat(text.strip()))
    except (ValueError, OverflowError):
        return None


def _ends(cells: Mapping[str, str]) -> tuple[str, str]:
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
    return ends
