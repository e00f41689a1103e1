"""Work out from a database's tables where its questions are."""

from collections.abc import Iterator
from typing import Any

from dedup.errors import InputError
from dedup.io.files import column_key
from dedup.sources.connection import ForumDatabase
from dedup.sources.presets import PRESETS
from dedup.sources.presets.base import Preset
from dedup.sources.visibility import visibility_columns

# Only tables that are named for questions. One named `posts` or `topics` may hold private ones too.
QUESTION_TABLES = ("questions", "question")
USUAL_NAMES = {
    "id": "id questionid qid uuid",
    "title": "title subject questiontitle question",
    "body": "body content text description message details originaltext",
    "created_at": "createdat created createdon creationdate postedat askedat date",
    "author": "author authorid userid ownerid owneruserid username",
    "closed": "closed isclosed closedat locked islocked",
}


class NoForumError(InputError):
    """No table looks like a forum's."""


def recognise(forum: ForumDatabase, prefix: str | None = None) -> dict[str, Any]:
    """Return the settings under [source] that read this database."""
    tables = forum.table_names()
    engines = [
        {"preset": name, "prefix": found}
        for name, preset in PRESETS.items()
        for found in _prefixes(forum, tables, preset)
        if prefix in (None, found)
        and (not preset.is_installed or preset.is_installed(forum.for_engine(found, preset.tables)))
    ]
    if len(engines) > 1:
        prefixes = ", ".join(repr(engine["prefix"]) for engine in engines)
        raise InputError(
            f"{forum.name} holds several forums: {prefixes}. "
            "Name one with `dedup init --prefix`, or in source.prefix."
        )
    return engines[0] if engines else _question_table(forum, tables)


def _prefixes(forum: ForumDatabase, tables: list[str], preset: Preset) -> Iterator[str]:
    main, column, other = preset.signature
    for table in tables:
        prefix = table.removesuffix(main)
        if prefix != table and prefix + other in tables and column in forum.column_names(table):
            yield prefix


def _question_table(forum: ForumDatabase, tables: list[str]) -> dict[str, Any]:
    for table in sorted(tables, key=len):
        if table.lower().rpartition("_")[2] in QUESTION_TABLES:
            names = forum.column_names(table)
            by_key = {column_key(name): name for name in names}
            columns = {
                field: by_key[key]
                for field, keys in USUAL_NAMES.items()
                for key in reversed(keys.split())
                if key in by_key
            }
            if "id" in columns and "title" in columns:
                undecided = {"where": ""} if visibility_columns(names) else {}
                return {"table": table, **undecided, "columns": columns}
    raise NoForumError(
        f"{forum.name} holds no {', '.join(preset.title for preset in PRESETS.values())} or table "
        "of questions. Copy config.example.toml to dedup.toml and set source.table or source.query."
    )
