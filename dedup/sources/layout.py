"""Which columns of a file or a DataFrame hold which field, and which of its rows are read."""

from collections.abc import Iterable, Mapping
from typing import Any
from xml.sax.saxutils import unescape

from dedup.config import ColumnNames, SourceConfig
from dedup.errors import InputError
from dedup.io.files import column_key
from dedup.sources.exports import NO_EXPORT, find_export, with_export_columns
from dedup.sources.json_objects import nested, path_to_text, rich_text, unwrapped
from dedup.sources.rows import PlacedRows, find_columns, is_true, match_columns, warn_once
from dedup.sources.visibility import WORKFLOW, PublicRows, rule_for

Record = dict[str, Any]  # a row's cells, by column key

SINGLE_VALUES = ("id", "question_id", "title", "body", "created_at", "url")
OBJECTS = frozenset((dict, list))
PARENT_KEYS = ("parentid", "inreplyto", "inreplytoid", "replyto")


class Layout:
    def __init__(
        self,
        names: Iterable[str],
        config: SourceConfig,
        place: str,
        warnings: list[str],
        *,
        of_replies: bool = False,
        is_json_array: bool = False,
    ) -> None:
        """`names` are the columns, or for JSON the keys of the first objects."""
        names = list(names)
        self._place, self._warnings = place, warnings
        self._names = {column_key(name): name for name in names}
        self._export = export = NO_EXPORT if of_replies else find_export(self._names.keys())
        self.config = with_export_columns(config, export, self._names, is_json_array=is_json_array)
        self._columns: ColumnNames = config.reply_columns if of_replies else self.config.columns
        self._setting = "source.public_replies" if of_replies else "source.public"
        self._public = config.public_replies if of_replies else export.public | config.public
        named = [*dict(self._columns).values(), *self._public]
        self._paths = [name for name in named if "." in name]
        self.found = match_columns(names, self._columns, warnings)
        self._named = dict(self._columns) | self.found
        self.keys = {field: column_key(name) for field, name in self._named.items() if name}
        self.category_keys = [key for field, key in self.keys.items() if field == "category"]
        if "category" not in config.columns.model_fields_set:
            self.category_keys += {*export.more_categories} - {*self.category_keys}
        self._markup = export.markup if config.markup == "auto" else config.markup

    def reads(self, name: str) -> bool:
        """Say whether a column matters, so that the others need not be loaded."""
        key = column_key(name)
        return (
            name in self.found.values()
            or any(path.startswith(f"{name}.") for path in self._paths)
            or key in (*self.category_keys[1:], *PARENT_KEYS, *map(column_key, self._public))
            or bool(rule_for(key))
        )

    def check(self, place: str = "") -> None:
        """Refuse a source that lacks a column which is required, or which the config names."""
        find_columns(self._names.values(), self._columns, place or self._place)

    def keyed(self, cells: Mapping[str, Any]) -> Record:
        """Key an object's values, and add those that the config reaches with a dotted path."""
        inner = {path: value for path in self._paths if (value := nested(cells, path)) is not None}
        for path in list(inner):  # beside `fields.summary` there may be `fields.security`
            if path == self._named.get("title"):
                beside = nested(cells, path.rpartition(".")[0]).items()
                inner |= {name: value for name, value in beside if rule_for(column_key(name))}
        cells = {**inner, **cells} if inner else cells
        record = {column_key(name): value for name, value in cells.items()}
        if not record.keys() <= self._names.keys():
            self._names.update((column_key(name), name) for name in cells)
        return record

    def rows(self, records: Iterable[tuple[str, Record]]) -> PlacedRows:
        """Yield the public rows, by our own field names."""
        ignored = [key for field, key in self.keys.items() if field in SINGLE_VALUES]
        if self._export.has_workflow:
            ignored += [key for key in self._names if rule_for(key) is WORKFLOW]
        public = PublicRows(self._public, self._setting, ignored)
        parents = [key for key in PARENT_KEYS if key in self._names and "title" in self.keys]
        for place, record in records:
            if not public.admits(record, self._names, place):
                continue
            row = self._row(record, place)
            if row.get("id") is None:
                self.check(place)
            if (
                parents
                and not row.get("title")
                and any(is_true(record.get(key)) for key in parents)
            ):
                said = f"{self._place}: rows with a parent and no title are replies, and left out."
                warn_once(self._warnings, said)
            else:
                yield place, row
        # Writers of JSON leave out a null, so a key is only missing if no object has it.
        if self._names:
            self.check()
            if lacking := [name for name in self._public if column_key(name) not in self._names]:
                raise InputError(
                    f"{self._place} has no column {lacking[0]!r}, which {self._setting} names. "
                    "Check its spelling."
                )
        for warning in public.warnings(self._names, self._place):
            warn_once(self._warnings, warning)

    def _row(self, record: Record, place: str) -> dict[str, Any]:
        row: dict[str, Any] = {f: record[key] for f, key in self.keys.items() if key in record}
        if len(self.category_keys) > 1:
            cells = map(record.get, self.category_keys)
            row["category"] = [n for c in cells for n in (c if isinstance(c, list) else [c])]
        if self._markup != "auto":
            row["markup"] = self._markup
        if not OBJECTS.isdisjoint(map(type, row.values())):
            self._open_objects(row, place)
        if self._export.is_escaped and isinstance(row.get("body"), str):
            row["body"] = unescape(row["body"])
        return row

    def _open_objects(self, row: dict[str, Any], place: str) -> None:
        if (text := rich_text(row.get("body"))) is not None:
            row["body"], row["markup"] = text, "plain"
        for field, value in row.items():
            row[field] = value = unwrapped(value)
            if field in SINGLE_VALUES and (path := path_to_text(value)):
                raise InputError(
                    f"{place}: {self._named[field]!r} is an object, not text. Name the value in "
                    f'it, as in {self._columns.setting}.{field} = "{self._named[field]}.{path}".'
                )
