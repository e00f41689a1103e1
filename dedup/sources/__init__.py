"""Databases, their backups and files of questions, all read as questions and replies."""

import os
from pathlib import Path

from dedup.config import SourceConfig, is_database, names_file
from dedup.errors import InputError
from dedup.io.streams import InputFile, plain_name
from dedup.sources.archives import is_backup
from dedup.sources.backups import BackupSource
from dedup.sources.base import RepliesWithheldError, Source
from dedup.sources.dated import newest
from dedup.sources.files import FileSource, ReplyFile
from dedup.sources.sql import SqlSource, TableSource
from dedup.sources.stackexchange import StackExchangeDump

__all__ = ["RepliesWithheldError", "Source", "name_replies", "open_source"]


def open_source(config: SourceConfig) -> Source:
    config = config.model_copy(update={"url": config.url and newest(config.url)})
    source = _open_questions(config)
    if config.public and not isinstance(source, FileSource):
        raise InputError(
            "source.public picks the rows of a CSV, JSON or Parquet file, and this source is none. "
            "Remove it. For a database's table, use source.where."
        )
    name_replies(source, config)
    return source


def name_replies(source: Source, config: SourceConfig) -> None:
    """Have a source read what `source.replies` names, in place of its own replies."""
    if config.replies == "":
        source.named_replies = lambda _: None
    elif config.replies and isinstance(source, TableSource) and not names_file(config.replies):
        source.named_replies = source.replies_in_table
    elif config.replies:
        path = Path(newest(config.replies)).expanduser()
        if not os.path.exists(path):  # noqa: PTH110 (it never raises)
            raise InputError(f"There is no file of replies at {path}. Check the path.")
        source.named_replies = ReplyFile(InputFile(path), config, source.warnings).replies
    if config.public_replies and not config.replies:
        raise InputError(
            "source.public_replies picks the rows of a file or a table of replies, and "
            "source.replies names none. Remove it."
        )


def _open_questions(config: SourceConfig) -> Source:
    if not config.url:
        raise InputError(
            "No source. Name a database URL or a dump, as in `dedup run questions.csv`, "
            "or write a config with `dedup init URL`."
        )
    if is_database(config.url):
        return SqlSource(config.url, config)
    path = Path(config.url).expanduser()
    if not path.exists():
        # What looks like a mistyped URL may hold a password.
        shown = "The source" if "@" in config.url or "password=" in config.url else path
        raise InputError(f"{shown} does not exist. Name a file, or a URL such as sqlite:///a.db.")
    file, is_stack_exchange = InputFile(path), plain_name(path).suffix in (".7z", ".xml")
    if not is_stack_exchange and is_backup(file):
        return BackupSource(file, config)
    if config.where:
        raise InputError(
            "source.where filters a database's table, not a file. In its place, list a column's "
            'public values under [source.public], as Confidential = "No".'
        )
    if is_stack_exchange or path.is_dir():
        return StackExchangeDump(path, config)
    return FileSource(file, config)
