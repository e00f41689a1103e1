"""Write a config for a database, and say what using it will cost."""

from pathlib import Path
from typing import NamedTuple

import tomli_w

from dedup.config import SourceConfig
from dedup.database import Database
from dedup.errors import InputError
from dedup.sources import open_source
from dedup.sources.presets import PRESETS
from dedup.sources.recognise import recognise
from dedup.text.markup import clean

BYTES_PER_QUESTION = 1600  # its encoding, pairs and indexes, besides its text
TEXT_SAMPLE = 1000

TEMPLATE = """\
# config.example.toml, in dedup's repository, explains every key.

[store]
# Without a URL here, dedup's tables (all named dedup_*) go into the forum's own database.
{store}
[source]
# The links in the exports start with this address.
{site}
{source}"""


class Survey(NamedTuple):
    engine: str
    questions: int
    store_bytes: int


def write_config(url: str, store: str | None, prefix: str | None, path: Path) -> Survey:
    if path.exists():
        raise InputError(f"{path} exists already. Move it, or name another file with --config.")
    database = Database(url)
    source = {"url": _anchored(url), **recognise(database, prefix)}

    is_preset = "preset" in source
    body = tomli_w.dumps({"source": source}).removeprefix("[source]\n")
    outside = tomli_w.dumps({"url": _anchored(store)}) if store else '# url = "dedup.db"\n'
    site = (
        '# site_url = "https://forum.example.org"'
        if is_preset
        else '# url_template = "https://forum.example.org/questions/{id}"'
    )
    path.touch(mode=0o600)  # it may hold a password
    path.write_text(TEMPLATE.format(store=outside, site=site, source=body), encoding="utf-8")
    try:
        return _survey(SourceConfig(**source))
    except InputError as error:
        raise InputError(f"Wrote {path}, but it needs your help. {error}") from None


def _anchored(url: str) -> str:
    """The same database from any folder."""
    file = Database(url).file
    return f"sqlite:///{file}" if file else url


def _survey(config: SourceConfig) -> Survey:
    """Read the source as a run would, which proves that the config works."""
    sizes = []
    total = 0
    for total, question in enumerate(open_source(config).questions(), 1):
        if total <= TEXT_SAMPLE:
            sizes.append(len("".join(clean(question)).encode()))
    each = BYTES_PER_QUESTION + sum(sizes) // max(len(sizes), 1)
    engine = PRESETS[config.preset].title if config.preset else f"the table {config.table}"
    return Survey(engine, total, total * each)
