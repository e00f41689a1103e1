"""Questions or replies in a CSV, TSV, JSON or Parquet file."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.io.files import Table, as_id, column_key
from dedup.io.streams import InputFile, TextFile, check_expansion, plain_name
from dedup.sources.base import Questions, Replies, Source, located
from dedup.sources.exports import NO_EXPORT, find_export
from dedup.sources.json_objects import is_json, read_objects
from dedup.sources.layout import Layout, Record
from dedup.sources.replies import to_replies
from dedup.sources.row_filter import RowHashFilter
from dedup.sources.rows import REVIEW_FIELDS, PlacedRows, to_questions, warn_once

PARQUET_SIGNATURE = b"PAR1"
PARQUET_ROWS = 32  # at a time, since a few bytes may stand for a long text in every row
OBJECTS_SAMPLED = 1000
TOTAL = re.compile(r"(?:grand |sub)?(?:totals?|sum|summe|gesamt)[:.]?", re.IGNORECASE)
ALPHANUMERIC = re.compile(r"[^\W_]+")
IN_ARRAY = re.compile(r", item \d+$")

Records = Iterator[tuple[str, Record]]  # each with words that say where it is


class FileSource(Source):
    def __init__(self, file: InputFile, config: SourceConfig) -> None:
        self._file, self._config = file, config
        self.identity = str(located(file.path))

    def questions(self, row_filter: RowHashFilter | None = None) -> Questions:
        file = _RowFile(self._file, self._config, self.warnings, of_replies=False)
        return to_questions(file.rows, file.layout.config, row_filter, self.warnings)


class ReplyFile:
    def __init__(self, file: InputFile, config: SourceConfig, warnings: list[str]) -> None:
        self._file, self._config, self._warnings = file, config, warnings

    def replies(self, row_filter: RowHashFilter | None = None) -> Replies:
        file = _RowFile(self._file, self._config, self._warnings, of_replies=True)
        return to_replies(file.rows, self._config, row_filter)


class _RowFile:
    """A file whose format and columns have been made out, and whose rows can be read repeatedly."""

    layout: Layout

    def __init__(
        self, file: InputFile, config: SourceConfig, warnings: list[str], *, of_replies: bool
    ) -> None:
        self._path, self._warnings = file.path, warnings
        self._columns = config.reply_columns if of_replies else config.columns
        self._required = [getattr(self._columns, field) for field in self._columns.required]
        self._layout_of = partial(
            Layout, config=config, place=str(file.path), warnings=warnings, of_replies=of_replies
        )
        with file.open() as stream:
            is_parquet = stream.read(len(PARQUET_SIGNATURE)) == PARQUET_SIGNATURE
        suffix = plain_name(file.path).suffix
        self._records: Callable[[], Iterable[tuple[str, Record]]]
        if is_parquet or suffix in (".parquet", ".pq"):
            self._open_parquet(file)
            return
        text = TextFile(file, config.encoding)
        if not text.size:
            raise InputError(f"{file.path} has no rows. It is empty, so export it again.")
        if suffix in (".jsonl", ".ndjson", ".json") or is_json(text):
            self._open_json(text)
        else:
            self._open_delimited(text)

    def rows(self) -> PlacedRows:
        return self.layout.rows(self._records())

    def _open_delimited(self, text: TextFile) -> None:
        needed = set(map(column_key, self._required))
        table = Table(
            text,
            lambda keys: keys >= needed or find_export(keys) is not NO_EXPORT,
            f"the columns {' and '.join(self._required)} "
            f"(set other names under [{self._columns.setting}])",
        )
        self.layout, self._records = self._layout_of(table.names), partial(self._delimited, table)
        self.layout.check()

    def _delimited(self, table: Table) -> Records:
        keys, category_keys = self.layout.keys, self.layout.category_keys
        optional = [keys[field] for field in REVIEW_FIELDS if field in keys]
        needed = [column_key(name) for name in table.names if self.layout.reads(name)]
        needed = [key for key in needed if key not in optional]
        texts = [keys[field] for field in ("title", "body") if field in keys]
        header: list[str] = []
        usual_id = None
        unique = {*keys.values()} - {*optional, *category_keys}
        for line, columns, cells in table.records(*sorted(unique)):
            place = f"{self._path}, line {line}"
            if columns is not header:
                header = columns
                if lacking := [key for key in needed if key not in header]:
                    name = table.names[table.columns.index(lacking[0])]
                    raise InputError(f"{place} is under a header without {name!r}. Add it.")
                repeated = {key for key in header if header.count(key) > 1} & {*keys.values()}
                repeated.update(key for key in category_keys if header.count(key) > 1)
            record: Record = dict(zip(header, cells, strict=False))
            if not any(map(record.get, texts)) and TOTAL.fullmatch(cells[0].strip()):
                continue
            for key in repeated:  # Jira repeats a column for each of its values
                values = [cell for name, cell in zip(header, cells, strict=False) if name == key]
                record[key] = values if key in category_keys else next(iter(values), None)
            if any(header[len(cells) :]):
                self._check_short_row(record, place, usual_id)
            usual_id = usual_id or record.get(keys["id"])
            yield place, record

    def _check_short_row(self, record: Record, place: str, usual_id: str | None) -> None:
        """Some writers leave out a row's last cells if they are empty. A piece of a post that was
        broken across lines is told from such a row by its id, which is unlike the first row's.
        """
        keys = self.layout.keys
        is_whole = all(keys[field] in record for field in self._columns.required)
        own_id = record.get(keys["id"], "")
        if not is_whole or _id_pattern(own_id) != _id_pattern(usual_id or own_id):
            raise InputError(
                f"{place} has fewer cells than the header. "
                "Put quotes around text that spans lines, or remove the line."
            )
        warning = f"{self._path} has rows that are shorter than its header. The rest is left empty."
        warn_once(self._warnings, warning)

    def _open_json(self, text: TextFile) -> None:
        id_key, text_key = (column_key(name.split(".")[0]) for name in self._required[:2])
        objects = partial(read_objects, text, id_key, text_key)
        names: dict[str, None] = {}
        is_array = False
        for place, found in islice(objects(), OBJECTS_SAMPLED):
            names.update(dict.fromkeys(found))
            is_array = bool(IN_ARRAY.search(place))
        self.layout = self._layout_of(names, is_json_array=is_array)
        self._records = lambda: (
            (place, self.layout.keyed(found))
            for place, found in objects()
            # GitHub lists its pull requests among the issues.
            if found.get("pull_request") is None or "html_url" not in found
        )

    def _open_parquet(self, file: InputFile) -> None:
        from pyarrow.parquet import ParquetFile

        with _explaining_parquet(self._path):
            parquet, packed = ParquetFile(file.stored_at), file.stored_at.stat().st_size
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            check_expansion(self._path, packed, sum(group.total_byte_size for group in groups))
            self.layout = self._layout_of(parquet.schema_arrow.names)
        self._records = partial(self._parquet, parquet, packed)

    def _parquet(self, parquet: Any, packed: int) -> Records:
        with _explaining_parquet(self._path):
            wanted = sorted(set(filter(self.layout.reads, parquet.schema_arrow.names)))
            number = unpacked = 0
            for batch in parquet.iter_batches(PARQUET_ROWS, columns=wanted):
                for cells in batch.to_pylist():
                    number += 1
                    unpacked += sum(len(str(value)) for value in cells.values())
                    check_expansion(self._path, packed, unpacked)
                    yield f"{self._path}, row {number}", self.layout.keyed(cells)


@contextmanager
def _explaining_parquet(path: Path) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError, MemoryError) as error:
        reason = str(error).partition("\n")[0] or "out of memory"
        raise InputError(f"Cannot read {path} as Parquet: {reason}") from None


def _id_pattern(cell: str) -> str:
    """Return an id's shape. 7 and 12 share one, as do KIT-1 and APP-20, but not 7 and a word."""
    question_id = as_id(cell)
    return "0" if question_id.isdigit() else ALPHANUMERIC.sub("a", question_id)
