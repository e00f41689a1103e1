"""Write a config for a database, a backup or a file, and say what using it will cost."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import tomli_w

from dedup.config import DEFAULT_STORE, SourceConfig, is_database
from dedup.errors import InputError
from dedup.io.database import Database
from dedup.models.info import DEFAULT_MODEL, PRIOR, SHIPPED
from dedup.records import Text, now
from dedup.sources import Source, open_source
from dedup.sources.backups import open_backup
from dedup.sources.base import located
from dedup.sources.connection import read_only
from dedup.sources.dated import series_of
from dedup.sources.presets import PRESETS
from dedup.sources.recognise import recognise
from dedup.sources.sql import TableSource
from dedup.store import open_store
from dedup.text.markup import clean
from dedup.text.tfidf import MAX_FOREIGN_SHARE, CorpusStats, foreign_share

BYTES_PER_QUESTION = 2000  # its encoding, pairs and indexes, besides its text
TEXT_SAMPLE = 1000
MULTILINGUAL = "paraphrase-multilingual-MiniLM-L12-v2"
POSTS_A_SECOND, TITLES_A_SECOND = 3, 25  # read by mpnet on one core
MINILM_SPEEDUP = 7
MAX_BACKFILL_SECONDS = 2 * 3600

TEMPLATE = """\
# config.example.toml, in dedup's repository, explains the keys.

[store]
# Without a URL here, dedup's tables (all named dedup_*) go into the forum's own database.
{store}
[source]
# The links in the exports start with this address.
{site}
{source}"""
WHERE_HELP = """\
# Nothing is read until you say which rows are public, in SQL: "status = 1 AND NOT deleted", say,
# or "1 = 1" if all are."""


class Suggestion(NamedTuple):
    """The settings that suit a forum. They need an extra and a download, so none is written."""

    model: str
    reranker: str | None
    rerank_since: str | None
    reason: str


class Survey(NamedTuple):
    engine: str
    questions: int
    store_bytes: int
    warnings: list[str]
    suggestion: Suggestion
    series: str | None  # the pattern of its dated files


class StorePlan(NamedTuple):
    url: str | None  # None for the forum's own database
    schema: str | None = None  # if it has one of its own
    warnings: tuple[str, ...] = ()
    is_displaced: bool = False  # from the forum's database, where it could have no schema


def plan_store(url: str, store: str | None, config_file: Path) -> StorePlan:
    """A place for the store that can be written, and that the forum's backups will not mind."""
    with open_store(store or url, may_be_new=True) as opened:
        opened.check_writable()
        placement = opened.placement
        if store or not (placement and placement.forum_owners) or opened.exists():
            schema = placement.schema if placement and placement.is_own_schema else None
            return StorePlan(store, schema, tuple(opened.warnings()))
    outside = plan_store(url, str(config_file.with_name(DEFAULT_STORE)), config_file)
    return outside._replace(is_displaced=True)


def write_config(
    url: str, store: str | None, prefix: str | None, path: Path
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

    is_preset = "preset" in source
    body = tomli_w.dumps({"source": source}).removeprefix("[source]\n")
    body = body.replace('where = ""', f'{WHERE_HELP}\nwhere = ""')
    outside = tomli_w.dumps({"url": _anchored(plan.url)}) if plan.url else '# url = "dedup.db"\n'
    site = (
        '# site_url = "https://forum.example.org"'
        if is_preset
        else '# url_template = "https://forum.example.org/questions/{id}"'
    )
    path.touch(mode=0o600)  # it may hold a password
    path.write_text(TEMPLATE.format(store=outside, site=site, source=body), encoding="utf-8")
    try:
        config = SourceConfig(**source)
        return _survey(backup or open_source(config), config, series), plan
    except InputError as error:
        raise InputError(f"Wrote {path}, but it needs your help. {error}") from None


def _is_dump(path: Path) -> bool:
    """Whether it is a file or folder of questions. A SQLite database may have any name too."""
    if not path.is_file():
        return path.is_dir()
    with path.open("rb") as stream:
        return stream.read(6) != b"SQLite"


def _anchored(url: str) -> str:
    """The same database from any folder."""
    file = Database(url).file
    return f"sqlite:///{file}" if file else url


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
    engine = f"the table {config.table}" if isinstance(source, TableSource) else "a dump"
    engine = PRESETS[config.preset].title if config.preset else engine
    warnings = list(dict.fromkeys(source.warnings))
    return Survey(engine, total, total * each, warnings, suggest(texts, total), series)


def suggest(sample: Sequence[Text], questions: int) -> Suggestion:
    extra = "That needs pip install '.[transformers]'."
    english = CorpusStats.from_bytes((SHIPPED / DEFAULT_MODEL / PRIOR).read_bytes())
    if (share := foreign_share(sample, english)) > MAX_FOREIGN_SHARE:
        reason = (
            f"About {share:.0%} of the posts are not in English, which is all that the default "
            f"model reads. Run with --model {MULTILINGUAL}. {extra}"
        )
        return Suggestion(MULTILINGUAL, None, None, reason)

    bodies = sum(bool(text.body) for text in sample) / max(len(sample), 1)
    seconds = questions * (bodies / POSTS_A_SECOND + (1 - bodies) / TITLES_A_SECOND)
    reason = (
        f"The default model, {DEFAULT_MODEL}, suits this forum. With --reranker mpnet it finds "
        f"more, after about {_duration(seconds)} of reading on one core"
    )
    if seconds <= MAX_BACKFILL_SECONDS:
        return Suggestion(DEFAULT_MODEL, "mpnet", None, f"{reason}. {extra}")
    today = now().date().isoformat()
    reason += (
        f" (minilm: {_duration(seconds / MINILM_SPEEDUP)}). To rerank only new questions, set "
        f"rerank_since = {today} under [match]. A reranker needs pip install '.[transformers]'."
    )
    return Suggestion(DEFAULT_MODEL, "mpnet", today, reason)


def _duration(seconds: float) -> str:
    if seconds > MAX_BACKFILL_SECONDS:
        return f"{seconds / 3600:,.0f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds >= 90 else "a minute"
