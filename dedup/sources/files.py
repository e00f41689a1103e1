"""Questions or replies in a CSV, TSV, JSON or Parquet file."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from dedup.config import ColumnNames, SourceConfig
from dedup.errors import InputError
from dedup.io.files import Record, Table, as_id, column_key
from dedup.io.streams import POST_LIMIT, InputFile, TextFile, check_expansion, plain_name
from dedup.sources.base import Questions, Replies, Source, located
from dedup.sources.exports import find_export, with_export_columns
from dedup.sources.replies import to_replies
from dedup.sources.row_filter import RowHashFilter
from dedup.sources.rows import (
    REVIEW_FIELDS,
    PlacedRows,
    find_columns,
    match_columns,
    to_questions,
    warn_once,
)

NULL = "\\N"  # in the text exports of PostgreSQL and MySQL
PARQUET_SIGNATURE = b"PAR1"
PARQUET_ROWS = 32  # at a time, since a few bytes may stand for a long text in every row
OBJECTS_SAMPLED = 1000
TOTAL = re.compile(r"(?:grand |sub)?(?:totals?|sum|summe|gesamt)[:.]?", re.IGNORECASE)
ALPHANUMERIC = re.compile(r"[^\W_]+")
DOCUMENT_LIMIT = 256 * 2**20  # bytes of a file that must be parsed whole
WRAPPER_DEPTH = 4  # objects around the array
JSON_START = re.compile(r'\ufeff?\s*(?:\{\s*"|(?:\[\s*){1,2}[{\]])')
BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")
IN_ARRAY = re.compile(r", item \d+$")
DECODER = json.JSONDecoder(strict=False)

Object = dict[str, Any]


class _RowFile:
    """A file's rows, by the fields that `_columns` names."""

    def __init__(self, file: InputFile, config: SourceConfig, warnings: list[str]) -> None:
        self._input, self._path, self._config = file, file.path, config
        self.warnings = warnings

    @property
    def _columns(self) -> ColumnNames:
        return self._config.columns

    @cached_property
    def _file(self) -> TextFile:
        return TextFile(self._input, self._config.encoding)

    def _rows(self) -> Callable[[], PlacedRows]:
        suffix = plain_name(self._path).suffix
        if suffix in (".parquet", ".pq") or self._starts_with(PARQUET_SIGNATURE):
            return partial(self._parquet, self._parquet_file())
        if suffix in (".jsonl", ".ndjson", ".json") or _is_json(self._file):
            return partial(self._json, self._json_keys())
        return partial(self._delimited, self._table())

    def _starts_with(self, signature: bytes) -> bool:
        with self._input.open() as stream:
            return stream.read(len(signature)) == signature

    def _table(self) -> Table:
        needed = [getattr(self._columns, field) for field in self._columns.required]
        table = Table(
            self._file,
            lambda keys: keys >= set(map(column_key, needed)) or bool(find_export(keys)),
            f"the columns {' and '.join(needed)} (set other names under [{self._columns.setting}])",
        )
        self._config = with_export_columns(self._config, table.names)
        return table

    def _delimited(self, table: Table) -> PlacedRows:
        names = find_columns(table.names, self._columns, str(self._path), self.warnings)
        keys = {field: column_key(name) for field, name in names.items()}
        header: list[str] = []
        usual_id = None
        strict = {field: key for field, key in keys.items() if field not in REVIEW_FIELDS}
        for record in table.records(*(key for field, key in strict.items() if field != "category")):
            place, cells = f"{self._path}, line {record.line}", record.cells
            if record.columns is not header:
                header = record.columns
                if lacking := [names[field] for field in strict if keys[field] not in header]:
                    raise InputError(f"{place} is under a header without {lacking[0]!r}. Add it.")
                at = {field: header.index(key) for field, key in keys.items() if key in header}
                # Jira repeats a column for each of its values.
                tags = [index for index, key in enumerate(header) if key == keys.get("category")]
            row: dict[str, Any] = {
                field: cells[index] if index < len(cells) and cells[index] != NULL else None
                for field, index in at.items()
            }
            if not (row.get("title") or row.get("body")) and TOTAL.fullmatch(cells[0].strip()):
                continue
            if len(tags) > 1:
                row["category"] = [cells[index] for index in tags if index < len(cells)]
            if len(cells) < len(header):
                self._check_short_row(record, row, usual_id)
            usual_id = usual_id or row["id"]
            yield place, row

    def _check_short_row(self, record: Record, row: dict[str, Any], usual_id: str | None) -> None:
        """Some writers leave out a row's last cells if they are empty. A piece of a post that was
        broken across lines is told from such a row by its id, which is unlike the first row's.
        """
        if not any(record.columns[len(record.cells) :]):
            return
        is_whole = all(row[field] is not None for field in self._columns.required)
        if not is_whole or _id_pattern(row["id"]) != _id_pattern(usual_id or row["id"]):
            raise InputError(
                f"{self._path}, line {record.line} has fewer cells than the header. "
                "Put quotes around text that spans lines, or remove the line."
            )
        warning = f"{self._path} has rows that are shorter than its header. The rest is left empty."
        warn_once(self.warnings, warning)

    def _json(self, keys: dict[str, str]) -> PlacedRows:
        # Writers leave out keys whose value is null, so a key is only missing if no object has it.
        paths = [name for _, name in self._columns if "." in name]
        seen: dict[str, str] = {}  # by column key
        for place, record in self._objects():
            if record.get("pull_request") is not None and "html_url" in record:
                continue  # GitHub lists them among the issues
            for path in paths:
                if (value := _nested(record, path)) is not None:
                    record[path] = value
            keyed = {column_key(name): value for name, value in record.items()}
            if not keyed.keys() <= seen.keys():
                seen.update((column_key(name), name) for name in record)
            row = {field: keyed.get(key) for field, key in keys.items()}
            if row.get("id") is None:
                find_columns(seen.values(), self._columns, place)
            yield place, row
        if seen:
            find_columns(seen.values(), self._columns, str(self._path))

    def _objects(self) -> Iterator[tuple[str, Object]]:
        names = [getattr(self._columns, field) for field in self._columns.required[:2]]
        id_key, title_key = (column_key(name.split(".")[0]) for name in names)
        return _read_objects(self._file, id_key, title_key)

    def _json_keys(self) -> dict[str, str]:
        """Each field's key. The first objects show whether another name stands in for one."""
        names: dict[str, None] = {}
        is_array = False
        for place, record in islice(self._objects(), OBJECTS_SAMPLED):
            names.update(dict.fromkeys(record))
            is_array = bool(IN_ARRAY.search(place))
        self._config = with_export_columns(self._config, names, is_json_array=is_array)
        found = dict(self._columns) | match_columns([*names], self._columns, self.warnings)
        return {field: column_key(name) for field, name in found.items() if name}

    def _parquet_file(self) -> Any:
        from pyarrow.parquet import ParquetFile

        with _explaining_parquet(self._path):
            file = ParquetFile(self._input.stored_at)
            self._config = with_export_columns(self._config, file.schema_arrow.names)
        return file

    def _parquet(self, file: Any) -> PlacedRows:
        with _explaining_parquet(self._path):
            packed = self._input.stored_at.stat().st_size
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_expansion(self._path, packed, sum(group.total_byte_size for group in groups))
            names = file.schema_arrow.names
            columns = find_columns(names, self._columns, str(self._path), self.warnings)
            number = unpacked = 0
            for batch in file.iter_batches(PARQUET_ROWS, columns=sorted(set(columns.values()))):
                for record in batch.to_pylist():
                    number += 1
                    unpacked += sum(len(str(value)) for value in record.values())
                    check_expansion(self._path, packed, unpacked)
                    row = {field: record[name] for field, name in columns.items()}
                    yield f"{self._path}, row {number}", row


class FileSource(_RowFile, Source):
    def __init__(self, file: InputFile, config: SourceConfig) -> None:
        super().__init__(file, config, [])
        self.identity = str(located(file.path))

    def questions(self, row_filter: RowHashFilter | None = None) -> Questions:
        return to_questions(self._rows(), self._config, row_filter, self.warnings)


class ReplyFile(_RowFile):
    @property
    def _columns(self) -> ColumnNames:
        return self._config.reply_columns

    def replies(self, row_filter: RowHashFilter | None = None) -> Replies:
        return to_replies(self._rows(), self._config, row_filter)


@contextmanager
def _explaining_parquet(path: Path) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError, MemoryError) as error:
        reason = str(error).partition("\n")[0] or "out of memory"
        raise InputError(f"Cannot read {path} as Parquet: {reason}") from None


def _id_pattern(cell: str) -> str:
    """Alike for 7 and 12, or for KIT-1 and APP-20, but not for 7 and a word or a phrase."""
    question_id = as_id(cell)
    return "0" if question_id.isdigit() else ALPHANUMERIC.sub("a", question_id)


def _nested(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _is_json(file: TextFile) -> bool:
    with file.open_text() as text:
        return bool(JSON_START.match(text.read(1000)))


def _read_objects(file: TextFile, id_key: str, title_key: str) -> Iterator[tuple[str, Object]]:
    """Each question's object, with words that say where it is."""
    for place, value in _lines(file) if _has_whole_lines(file) else _document(file):
        if isinstance(value, dict) and id_key not in map(column_key, value):
            value = _unwrapped(value, title_key, place)
        if isinstance(value, list):
            if value and all(isinstance(page, list) for page in value):  # from `gh api --slurp`
                value = list(chain.from_iterable(value))
            for number, item in enumerate(value, 1):
                yield _checked(f"{place}, item {number}", item)
        else:
            yield _checked(place, value)


def _checked(place: str, value: object) -> tuple[str, Object]:
    if not isinstance(value, dict):
        raise InputError(f"{place} is not a JSON object. Write one object for each question.")
    return place, value


def _has_whole_lines(file: TextFile) -> bool:
    with file.open_text() as text:
        lines = iter(lambda: text.readline(POST_LIMIT).removeprefix("\ufeff"), "")
        first = next(filter(str.strip, lines), "{}")
    try:
        DECODER.decode(first)
    except (ValueError, RecursionError):
        return False
    return True


def _lines(file: TextFile) -> Iterator[tuple[str, object]]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            try:
                value = DECODER.decode(line)
            except (ValueError, RecursionError):
                value = None
            yield f"{file.path}, line {number}", value


def _document(file: TextFile) -> Iterator[tuple[str, object]]:
    """One value, or several in a row, as jq and paged downloads write them."""
    too_large = InputError(
        f"{file.path} is not JSON Lines, and is too large to read whole (the limit is "
        f"{DOCUMENT_LIMIT // 2**20} MB). Write one object a line, as `jq -c '.[]'` does."
    )
    if file.size > DOCUMENT_LIMIT:
        raise too_large
    with file.open_text() as stream:
        text = stream.read()
    line, start, end = 1, 0, 0
    while (gap := BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = DECODER.raw_decode(text, start)
        except MemoryError:
            raise too_large from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file.path} is broken JSON ({error}). Export it again.") from None
        yield f"{file.path}, line {line}", value


def _unwrapped(wrapper: Object, title_key: str, place: str) -> object:
    """The array of questions in an object such as {"items": [...]}, or else that object."""
    if title_key in map(column_key, wrapper) and "items" not in wrapper:
        return wrapper  # a question without an id
    arrays = dict(_arrays(wrapper, WRAPPER_DEPTH))
    titled = [
        name for name, items in arrays.items() if items and title_key in map(column_key, items[0])
    ]
    if len(titled) > 1:
        raise InputError(
            f"{place} has several arrays that may hold the questions: {', '.join(titled[:9])}. "
            "Keep one."
        )
    return arrays[titled[0]] if titled else max(arrays.values(), key=len, default=wrapper)


def _arrays(wrapper: Object, depth: int, path: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, value in wrapper.items():
        if isinstance(value, list) and (not value or isinstance(value[0], dict)):
            yield path + name[:40], value
        elif isinstance(value, dict) and depth:
            yield from _arrays(value, depth - 1, f"{path}{name[:40]}.")
