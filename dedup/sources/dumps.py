"""Questions in a CSV, TSV, JSON Lines or Parquet file."""

import json
from pathlib import Path

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.files import Table, check_expansion, column_key, read_lines
from dedup.sources.base import Questions, Source, located
from dedup.sources.rows import REQUIRED, PlacedRows, find_columns, to_questions
from dedup.sources.sieve import Sieve


class DumpFile(Source):
    def __init__(self, path: Path, config: SourceConfig) -> None:
        self._path, self._config = path, config
        self.identity = str(located(path))

    def questions(self, sieve: Sieve | None = None) -> Questions:
        suffix = Path(self._path.name.lower().removesuffix(".gz")).suffix
        if suffix in (".parquet", ".pq"):
            return to_questions(self._parquet, self._config, sieve)
        if suffix in (".jsonl", ".ndjson", ".json"):
            return to_questions(self._json_lines, self._config, sieve)
        return to_questions(self._delimited, self._config, sieve)

    def _delimited(self) -> PlacedRows:
        needed = [getattr(self._config.columns, field) for field in REQUIRED]
        table = Table(
            self._path,
            lambda keys: keys >= set(map(column_key, needed)),
            f"the columns {' and '.join(needed)} (set other names under [source.columns])",
            self._config.encoding,
        )
        columns = find_columns(table.columns, self._config, str(self._path))
        for line, cells in table.rows(*columns.values()):
            row = {field: cells.get(name) for field, name in columns.items()}
            yield f"{self._path}, line {line}", row

    def _json_lines(self) -> PlacedRows:
        # Writers leave out keys whose value is null, so a key is only missing if no line has it.
        fields = {column_key(name): field for field, name in self._config.columns if name}
        seen: dict[str, None] = {}
        for number, line in enumerate(read_lines(self._path, self._config.encoding), 1):
            if not line.strip():
                continue
            place = f"{self._path}, line {number}"
            try:
                record = json.loads(line, strict=False)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(f"{place} is not a JSON object. Write one whole object a line.")
            seen.update(dict.fromkeys(record))
            keyed = {column_key(name): value for name, value in record.items()}
            row = {field: keyed.get(key) for key, field in fields.items()}
            if row.get("id") is None:
                find_columns(seen, self._config, place)
            yield place, row
        if seen:
            find_columns(seen, self._config, str(self._path))

    def _parquet(self) -> PlacedRows:
        import pyarrow
        from pyarrow.parquet import ParquetFile

        try:
            file = ParquetFile(self._path)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            unpacked = sum(group.total_byte_size for group in groups)
            check_expansion(self._path, self._path.stat().st_size, unpacked)
            columns = find_columns(file.schema_arrow.names, self._config, str(self._path))
            batches = file.iter_batches(1000, columns=sorted(set(columns.values())))
            records = (record for batch in batches for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                row = {field: record[name] for field, name in columns.items()}
                yield f"{self._path}, row {number}", row
        except (pyarrow.ArrowException, OSError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"Cannot read {self._path} as Parquet: {reason}") from None
