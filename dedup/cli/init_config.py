"""Write a config for a database, a backup or a file, and say what using it will cost."""

import textwrap
from pathlib import Path
from typing import NamedTuple

import tomli_w

from dedup.cli import advice
from dedup.cli.advice import Suggestion
from dedup.config import DEFAULT_STORE, SourceConfig, is_database, names_file
from dedup.errors import InputError
from dedup.io.database import Database
from dedup.sources import Source, open_source
from dedup.sources.backups import open_backup
from dedup.sources.base import located
from dedup.sources.connection import read_only
from dedup.sources.dated import series_of
from dedup.sources.presets import PRESETS
from dedup.sources.recognise import recognise
from dedup.sources.sql import TableSource
from dedup.sources.stackexchange import StackExchangeDump
from dedup.store import open_store
from dedup.text.markup import clean

BYTES_PER_QUESTION = 2000  # its encoding, pairs and indexes, besides its text
TEXT_SAMPLE = 1000

TEMPLATE = """\
# config.example.toml, in dedup's repository, explains the keys.

[store]
# Without a URL here, dedup's tables (all named dedup_*) go into the forum's own database.
{store}{match}
[source]
# The links in the exports start with this address.
{site}
{source}"""
WHERE_HELP = """\
# Nothing is read until you say which rows are public, in SQL: "status = 1 AND NOT deleted", say,
# or "1 = 1" if all are."""


class Survey(NamedTuple):
    engine: str
    questions: int
    store_bytes: int
    warnings: list[str]
    suggestion: Suggestion
    obstacle: str | None  # to that suggestion, which is then written as a comment
    series: str | None  # the pattern of its dated files


class StorePlan(NamedTuple):
    url: str | None  # None for the forum's own database
    schema: str | None = None  # if it has one of its own
    warnings: tuple[str, ...] = ()
    is_displaced: bool = False  # from the forum's database, where it could have no schema


def plan_store(url: str, store: str | None, config_file: Path) -> StorePlan:
    """Find a place for the store that can be written, and that breaks no backup of the forum."""
    with open_store(store or url, may_be_new=True) as opened:
        opened.check_writable()
        placement = opened.placement
        if store or not (placement and placement.forum_owners) or opened.exists():
            schema = placement.schema if placement and placement.is_own_schema else None
            return StorePlan(store, schema, tuple(opened.warnings()))
    outside = plan_store(url, str(config_file.with_name(DEFAULT_STORE)), config_file)
    return outside._replace(is_displaced=True)


def write_config(
    url: str, store: str | None, prefix: str | None, replies: str | None, path: Path
) -> tuple[Survey, StorePlan]:
    if path.exists():
        raise InputError(f"{path} exists already. Move it, or name another file with --config.")
    file, series = Path(url).expanduser(), None
    backup = open_backup(url, prefix)
    if backup or (not is_database(url) and _is_dump(file)):
        series = series_of(located(file))
        source = {"url": series or str(located(file)), **(backup.recognised if backup else {})}
        # Named in the config, so that the nights on the live database go on in the same store.
        plan = plan_store(url, store or str(path.with_name(DEFAULT_STORE)), path)
    else:
        with read_only(Database(url)) as forum:
            source = {"url": _anchored(url), **recognise(forum, prefix)}
        plan = plan_store(url, store, path)
    if replies and names_file(replies):
        replies_file = located(Path(replies).expanduser())
        replies = series_of(replies_file) or str(replies_file)
    source |= {} if replies is None else {"replies": replies}

    is_preset = "preset" in source
    body = tomli_w.dumps({"source": source}).removeprefix("[source]\n")
    body = body.replace('where = ""', f'{WHERE_HELP}\nwhere = ""')
    outside = tomli_w.dumps({"url": _anchored(plan.url)}) if plan.url else '# url = "dedup.db"\n'
    site = (
        '# site_url = "https://forum.example.org"'
        if is_preset
        else '# url_template = "https://forum.example.org/questions/{id}"'
    )

    def write(match: str) -> None:
        text = TEMPLATE.format(store=outside, match=match, site=site, source=body)
        path.write_text(text, encoding="utf-8")

    path.touch(mode=0o600)  # it may hold a password
    write(match="")
    try:
        config = SourceConfig(**source)
        opened = backup if backup and not replies else open_source(config)
        survey = _survey(opened, config, series)
    except InputError as error:
        raise InputError(f"Wrote {path}, but it needs your help. {error}") from None
    write(_match_section(survey))
    return survey, plan


def _match_section(survey: Survey) -> str:
    section = tomli_w.dumps({"match": survey.suggestion.settings})
    reason = textwrap.fill(survey.suggestion.reason, 98) + "\n"
    if survey.obstacle:
        return "\n" + textwrap.indent(f"{reason}{survey.obstacle}\n{section}", "# ")
    return "\n" + textwrap.indent(reason, "# ") + section


def _is_dump(path: Path) -> bool:
    """Whether it is a file or folder of questions. A SQLite database may have any name too."""
    if not path.is_file():
        return path.is_dir()
    with path.open("rb") as stream:
        return stream.read(6) != b"SQLite"


def _anchored(url: str) -> str:
    """Make a SQLite URL's path absolute, so that it names the same file from any folder."""
    file = Database(url).file
    return f"sqlite:///{file}" if file else url


def _describe(source: Source, config: SourceConfig) -> str:
    if config.preset:
        return PRESETS[config.preset].title
    if isinstance(source, TableSource):
        return f"the table {config.table}"
    return "a Stack Exchange dump" if isinstance(source, StackExchangeDump) else "a file"


def _survey(source: Source, config: SourceConfig, series: str | None) -> Survey:
    """Read the source as a run would, which proves that the config works."""
    texts = []
    total = 0
    for total, question in enumerate(source.questions(), 1):
        if total <= TEXT_SAMPLE:
            texts.append(clean(question))
    each = BYTES_PER_QUESTION + sum(len("".join(text).encode()) for text in texts) // max(
        len(texts), 1
    )
    warnings = list(dict.fromkeys(source.warnings))
    suggestion = advice.suggest(texts, total, has_gpu=advice.find_gpu())
    obstacle = advice.obstacle(suggestion)
    return Survey(
        _describe(source, config), total, total * each, warnings, suggestion, obstacle, series
    )
