"""What the real pg_dump and mariadb-dump write reads as the database that it was made of."""

import gzip
import io
import lzma
import os
import random
import shutil
import subprocess
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.io.database import Database
from dedup.sources import open_source
from dedup.sources.connection import read_only
from dedup.sources.recognise import recognise
from dedup.sources.sqldump import scanner
from tests.sources import engines
from tests.sources.test_dumps import file_of, read
from tests.sources.test_presets import ENGINES
from tests.support import Forum, Site, dedup, facts, refusal, unavailable

FORMS = {
    "postgresql": [[], ["--inserts"], ["--column-inserts", "--rows-per-insert=3", "--clean"]],
    "mysql": [[], ["--complete-insert", "--skip-extended-insert"], ["--compact", "--hex-blob"]],
}
AWKWARD = [
    *"\t\n\r\\'\"`;,()%_$\x1a\x08\x0b\x0c\x7f\xe9\u2028\U0001f6b2",
    *("\r\n", "''", "\\\\", "\\'", "\\.", "\n\\.\n", "\\N", "NULL", "),(", "');\n", "E'", "$$"),
    *("-- ", "/*", "*/", "\\n", "\\0", "\\101", "\nINSERT INTO questions VALUES (0);\n", "word"),
]
TINY = """\
-- PostgreSQL database dump
SET client_encoding = 'UTF8';
CREATE TABLE public.questions (id integer, title text);
{}
-- PostgreSQL database dump complete
"""


def dump_tool(site, *flags):
    url = site.engine.url
    if url.get_backend_name() == "postgresql":
        words = ["pg_dump", "-h", url.host, "-p", url.port, "-U", url.username]
    else:
        words = [
            "mariadb-dump",
            "--no-defaults",
            "-h",
            url.host,
            "-P",
            url.port,
            "-u",
            url.username,
        ]
    if not shutil.which(words[0]):
        unavailable(f"{words[0]} is not installed")
    secret = os.environ | {"PGPASSWORD": url.password, "MYSQL_PWD": url.password}
    command = [*map(str, words), *flags, url.database]
    return subprocess.run(command, env=secret, check=True, stdout=subprocess.PIPE).stdout


def tar(**members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def everything(url, **config):
    source = open_source(SourceConfig(url=url, **config))
    return (
        sorted(source.questions()),
        source.duplicates(),
        sorted(source.replies()),
        source.warnings,
    )


def installed(new_database, engine, kind=None):
    site = Site(new_database(kind or ENGINES[engine][0]))
    getattr(engines, engine)(site)
    return site


@pytest.mark.parametrize(
    ("engine", "kind"), [*((name, ENGINES[name][0]) for name in ENGINES), ("answer", "postgresql")]
)
def test_a_dump_reads_as_its_database(new_database, engine, kind):
    site = installed(new_database, engine, kind)
    if engine == "question2answer":
        site.sql("UPDATE qa_posts SET closedbyid = 1 WHERE postid = 15")
    elif engine == "answer":
        site.sql("DELETE FROM meta WHERE id = 2")
    with read_only(Database(site.url)) as forum:
        live = everything(site.url, **recognise(forum))
    assert (len(live[0]), len(live[2])) == (3, 2)
    assert bool(live[1]) == (engine in ("discourse", "question2answer", "answer"))
    for flags in FORMS[kind]:
        assert everything(file_of(dump_tool(site, *flags), "backup")) == live, flags


@pytest.mark.parametrize("kind", FORMS)
def test_awkward_text_comes_back(new_database, monkeypatch, kind):
    rng, pieces = random.Random(kind), AWKWARD + ["\0"] * (kind == "mysql")
    texts = [*pieces, *("".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(400))]
    rows = [{"id": n, "title": text, "body": texts[-n]} for n, text in enumerate(texts, 1)]
    site = Forum(new_database(kind), rows)
    # A table that is only skipped must be skipped to its true end.
    site.sql("CREATE TABLE messages AS SELECT body, title FROM questions")
    expected = sorted((str(row["id"]), row["title"], row["body"]) for row in rows)
    for flags in FORMS[kind]:
        path = file_of(dump_tool(site, *flags), "backup")
        for block in (scanner.BLOCK, 61):
            with monkeypatch.context() as patch:
                patch.setattr(scanner, "BLOCK", block)
                patch.setattr(scanner, "LOOKAHEAD", min(16 * block, scanner.LOOKAHEAD))
                assert sorted(question[:3] for question in read(path)) == expected, flags


def test_a_backfill_from_a_backup_goes_on_with_the_live_database(new_database):
    site = installed(new_database, "discourse")
    site.sql("CREATE TABLE user_passwords AS SELECT 'SECRET' AS password_hash")
    text = dump_tool(site, "--schema=public", "--no-owner", "--no-privileges")
    backup = tar(**{"dump.sql.gz": gzip.compress(text), "uploads/default/a.png": b"..."})
    found = facts("init", file_of(backup, "forum-2025-03-03.tar.gz"))
    assert (found["engine"], found["questions"]) == ("Discourse", 3)
    assert facts("run")["encoded"] == 3
    later = file_of(gzip.compress(text), "forum-2025-03-04.sql.gz")
    for source in (later, site.url):
        summary = facts("run", source)
        assert [summary[key] for key in ("new", "changed", "removed", "encoded")] == [0] * 4
    assert "--same-forum" in refusal("run", later)  # which would undo the nights since

    dedup("run", site.url, "--store", "live.db")
    store, live = Site("dedup.db"), Site("live.db")
    assert (store.pairs(), store.groups()) == (live.pairs(), live.groups())
    assert store.groups() == [{1, 15}]
    assert b"SECRET" not in Path("dedup.db").read_bytes()


def open_files():
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            yield descriptor, str(descriptor.readlink())


def test_the_scratch_file_is_private_nameless_and_holds_only_what_is_needed(new_database):
    if not Path("/proc/self/fd").is_dir():
        pytest.skip("it takes /proc to find a file without a name")
    site = installed(new_database, "discourse")
    site.sql(
        "ALTER TABLE posts ADD raw text DEFAULT 'UNNEEDED'",
        "UPDATE posts SET cooked = 'UNNEEDED' WHERE post_type = 4 OR topic_id = 102",
        "UPDATE topics SET title = 'UNNEEDED' WHERE archetype = 'private_message'",
        "UPDATE posts SET cooked = repeat('Long. ', 1000000) WHERE topic_id = 7",  # past the cache
        "CREATE TABLE site_settings AS SELECT 's3_secret_access_key' AS name, 'UNNEEDED' AS value",
    )
    before = {name for _, name in open_files()}
    source = open_source(SourceConfig(url=file_of(dump_tool(site), "backup")))
    assert len(list(source.questions())) == 3
    ((scratch, name),) = [file for file in open_files() if "etilqs" in file[1] not in before]
    assert name.endswith("(deleted)")
    assert scratch.stat().st_mode & 0o777 == 0o600
    with source._open() as forum:
        kept = "".join(forum.connection.connection.driver_connection.iterdump())
    assert ("Long." in kept, "UNNEEDED" in kept) == (True, False)


def test_statements_in_routines_and_other_schemas_are_no_rows(new_database):
    site = Forum(new_database("postgresql"), [{"id": 1, "title": "a"}])
    planted = "INSERT INTO public.questions (id, title) VALUES (2, 'b');"
    site.sql(
        f"CREATE FUNCTION f() RETURNS void LANGUAGE sql AS $x$SELECT '$$';\n{planted}\n$x$",
        f"CREATE PROCEDURE p(x text DEFAULT 'a') BEGIN ATOMIC {planted * 2} END",
        "COMMENT ON TABLE questions IS 'It''s;\nCOPY public.questions (id) FROM stdin;\n'",
        "CREATE SCHEMA backup",
        "CREATE TABLE backup.questions AS SELECT 3 AS id, 'c' AS title",
    )
    assert [question.id for question in read(file_of(dump_tool(site), "backup"))] == ["1"]

    site = Forum(new_database("mysql"), [{"id": 1, "title": "a"}])
    planted = planted.replace("public.", "")
    site.sql(f"CREATE PROCEDURE p() BEGIN SELECT '*/';\n{planted}\nEND")
    text = dump_tool(site, "--routines", "--databases")
    assert [question.id for question in read(file_of(text, "backup"))] == ["1"]
    other = text.replace(site.engine.url.database.encode(), b"other")
    assert "Dump one database" in refusal("run", file_of(text + other, "backup"))


@pytest.mark.parametrize(
    ("kind", "flag"),
    [("postgresql", "--encoding=WIN1252"), ("mysql", "--default-character-set=latin1")],
)
def test_the_encoding_is_the_one_that_the_dump_declares(new_database, kind, flag):
    site = Forum(new_database(kind), [{"id": 1, "title": "Caf\xe9 \u20ac5"}])
    text = dump_tool(site, flag)
    warned = b"mysqldump: [Warning] Don't type a password.\n" + text
    for saved in (text, text.replace(b"\n", b"\r\n"), lzma.compress(text), warned):
        assert read(file_of(saved, "backup")) == read(site.url)


@pytest.mark.parametrize("kind", FORMS)
def test_a_dump_that_is_cut_off_anywhere_is_refused(new_database, kind):
    text = dump_tool(Forum(new_database(kind)))
    start, end = text.index(b"CREATE TABLE"), text.rindex(b" complete")
    line_ends = [at + 1 for at in range(start, end) if text[at] == ord("\n")]
    for size in [*line_ends, *range(start, end, 97)]:
        with pytest.raises(InputError, match=r"cut short.*pg_dump"):
            read(file_of(text[:size], "backup"))
    for packed in (gzip.compress(text), tar(**{"dump.sql.gz": gzip.compress(text)})):
        assert "cut short" in refusal("run", file_of(packed[: len(packed) // 2], "backup"))
    assert not Path("dedup.db").exists()


def test_pg_dumps_other_formats(new_database):
    site = Forum(new_database("postgresql"))
    dump_tool(site, "-Fd", "-f", "folder")
    for path in ("folder", *(file_of(dump_tool(site, f"-F{form}"), form) for form in "ct")):
        assert f"pg_restore --file forum.sql {path}" in refusal("run", path)


def test_a_plain_table_in_a_backup_needs_its_public_rows_named(new_database):
    site = Forum(new_database("postgresql"))
    site.sql("ALTER TABLE questions ADD hidden boolean", "UPDATE questions SET hidden = id > 2")
    path = file_of(dump_tool(site), "backup")
    assert "source.where" in refusal("run", path)
    assert [question.id for question in read(path, where="NOT hidden")] == ["1", "2"]


FLAGS = {
    "postgresql": "flag boolean, code char(8), word text, kind mood, day timestamp",
    "mysql": "flag bit(1), code varbinary(8), word text, kind enum('ok', 'bad'), day datetime",
}
CONDITIONS = {
    "both": [
        *("1 = 1", "flag", "NOT flag", "flag IS NOT TRUE", "flag = false OR flag IS NULL"),
        *("code <> 'staff'", "code NOT IN ('staff', 'x')", "word <> 'staff'", "word = 'staff'"),
        *("word NOT LIKE '%taf_'", "NOT (word LIKE 'st%' AND id > 1)", "kind <> 'bad'"),
        *("day >= '2024-05-01'", "id <> '2' AND day IS NOT NULL", "COALESCE(word, '') <> 'a'"),
    ],
    "postgresql": [
        *("flag <> 't'", "flag != 'true'", "flag = 'f'", "NOT COALESCE(flag, false)"),
        *("word IS DISTINCT FROM 'staff'", "word NOT ILIKE 'staff'"),
    ],
    "mysql": ["`flag` = 0", 'NOT (WORD <=> "STAFF")'],
}
DOUBTFUL = {
    "postgresql": ["id::text <> '1'", "word > 'a'", "day < now()", "id IN (SELECT 1)"],
    "mysql": ["kind <> 2", "word <> 0", "word <> 'st\xe4ff'", "word <> 'staff '", "flag <> 't'"],
}


@pytest.mark.parametrize("kind", FORMS)
def test_a_where_on_a_backup_means_what_it_does_live_or_is_refused(new_database, kind):
    site = Site(new_database(kind))
    site.sql(
        *["CREATE TYPE mood AS ENUM ('ok', 'bad')"] * (kind == "postgresql"),
        f"CREATE TABLE questions (id int, title text, {FLAGS[kind]})",
        "INSERT INTO questions VALUES (1, 'a', true, 'staff', 'staff', 'bad', '2024-05-01'), "
        "(2, 'b', false, 'Staff', 'Staff', 'ok', '2024-04-30 23:00'), "
        "(3, 'c', false, 'a', 'a', 'ok', NULL), (4, 'd', NULL, NULL, NULL, NULL, '2025-01-01')",
    )
    path = file_of(dump_tool(site), "backup")
    for where in CONDITIONS["both"] + CONDITIONS[kind]:
        live = [str(number) for (number,) in site.sql(f"SELECT id FROM questions WHERE {where}")]
        assert [question.id for question in read(path, where=where)] == live, where
    for where in DOUBTFUL[kind]:
        with pytest.raises(InputError, match="may mean something else"):
            read(path, where=where)


@pytest.mark.parametrize("flags", [[], ["--inserts"]])
def test_a_generated_column_is_named_if_it_is_needed(new_database, flags):
    site = Site(new_database("postgresql"))
    site.sql(
        "CREATE TABLE questions (id int, title text, gone_at date, "
        "gone boolean GENERATED ALWAYS AS (gone_at IS NOT NULL) STORED)",
        "INSERT INTO questions VALUES (1, 'a', NULL), (2, 'SECRET', '2024-01-01')",
    )
    path = file_of(dump_tool(site, *flags), "backup")
    assert [question.id for question in read(path, where="gone_at IS NULL")] == ["1"]
    with pytest.raises(InputError, match="no values for the column gone of"):
        read(path, where="gone IS NOT TRUE")


def test_a_dump_that_lacks_rows_is_refused(new_database):
    site = installed(new_database, "discourse")
    for flag, cause in [
        ("--schema-only", "has no rows"),
        ("--exclude-table=shared_drafts", "no table 'shared_drafts'.*Dump the whole"),
        ("--exclude-table-data=shared_drafts", "no table 'shared_drafts'.*Dump the whole"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(file_of(dump_tool(site, flag), "backup"))


def test_a_mysql_timestamp_is_in_utc_live_and_in_a_dump(new_database):
    site = Site(new_database("mysql"))
    site.sql(
        "CREATE TABLE questions (id int, title text, created_at timestamp)",
        "INSERT INTO questions VALUES (1, 'a', FROM_UNIXTIME(1700000000))",
    )
    eastern = site.engine.url.update_query_dict({"init_command": "SET time_zone = '+05:00'"})
    for url in (eastern.render_as_string(False), file_of(dump_tool(site), "backup")):
        assert str(read(url)[0].created_at) == "2023-11-14 22:13:20"


def test_the_one_forum_in_an_archive_of_dumps_is_read():
    forum = TINY.format("INSERT INTO questions VALUES (1, 'a');").encode()
    others = {
        "blog.sql": forum.replace(b"questions", b"pages"),
        "install/schema.sql": TINY.format("").encode(),
        "broken.sql": b"INSERT INTO settings VALUES (1); SELECT '",
    }
    assert len(read(file_of(tar(**others, **{"forum.sql": forum}), "backup"))) == 1
    for second in (forum, forum[:-20]):
        with pytest.raises(InputError, match=r"forums in old\.sql and new\.sql"):
            read(file_of(tar(**{"old.sql": forum, "new.sql": second}), "backup"))


QUOTED_TABLE = "CREATE TABLE `questions` (`id` int, `title` text);\n"
PLAIN_TABLE = QUOTED_TABLE.replace("`", "")
PHPMYADMIN = (
    "-- phpMyAdmin SQL Dump\n-- version {}\n"
    "/*!40101 SET @OLD_CHARACTER_SET_CLIENT=@@CHARACTER_SET_CLIENT */;\n"
)


@pytest.mark.parametrize(
    ("start", "cell"),
    [
        (QUOTED_TABLE, r'''"26\" it's\nC:\\"'''),
        (QUOTED_TABLE, r'''"26"" it\'s\nC:\\"'''),
        (PHPMYADMIN.format("3.2.5") + QUOTED_TABLE, r"""'26" it''s\nC:\\'"""),
        (PLAIN_TABLE, """'26" it''s\nC:\\'"""),
        (PLAIN_TABLE, """'26" it''s'||'\n'||'C:\\'"""),
        (PLAIN_TABLE, r"""'26" it''s' || e'\x0a' || 'C:\'"""),
        (
            f"SET sql_mode='NO_BACKSLASH_ESCAPES';\n{QUOTED_TABLE}",
            r"""CONCAT('26" it''s', CHAR(10), 'C:\')""",
        ),
    ],
)
def test_strings_as_other_backup_tools_write_them(start, cell):
    rows = f"INSERT INTO questions (`id`,`title`) VALUES ('1', {cell});\n"
    found = read(file_of(start + rows + rows.replace("'1'", "2"), "forum.sql"))
    assert [question[:2] for question in found] == [(n, "26\" it's\nC:\\") for n in "12"]


def test_no_statement_is_executed():
    statements = (
        "INSERT INTO public.questions VALUES (1, E'a\\'b''\\tc'), (2, NULL) "
        "ON CONFLICT DO NOTHING;\n"
        "\\! touch shell\nATTACH 'attached' AS a;\nCOPY public.questions TO PROGRAM 'touch copy';\n"
        "DELETE FROM public.questions;"
    )
    found = read(file_of(TINY.format(statements), "backup"))
    assert [question[:2] for question in found] == [("1", "a'b'\tc"), ("2", "")]
    assert list(Path().iterdir()) == [Path("backup")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TINY.format("INSERT INTO questions VALUES (1, upper('SECRET'));"), "not plain values"),
        (TINY.format("INSERT INTO questions VALUES (1, 'SECRET', 2);"), "not plain values"),
        (TINY.format("COPY questions (id, title) FROM stdin;\nSECRET\n\\."), "not plain values"),
        (TINY.format("INSERT INTO questions VALUES (1, 'a');").replace("UTF8", "SJIS"), "UTF8"),
        (TINY.format("").replace("questions", "users"), "holds no Discourse"),
        (TINY.format("").encode("utf-16"), "--result-file"),
        ("INSERT INTO `questions` VALUES (1, 'SECRET');", "--no-create-info"),
        ("", "has no tables"),
        (PHPMYADMIN.format("3.4.0") + QUOTED_TABLE, "cut short"),
        (b"PK\x03\x04", "Unpack it"),
        (tar(**{"uploads/a.sql": b"SECRET"}), "holds no dump.sql.gz"),
    ],
    ids=lambda value: value if len(value) < 24 else "",
)
def test_what_is_refused(content, cause):
    message = refusal("run", file_of(content, "forum.sql"))
    assert (cause in message, "SECRET" in message) == (True, False), message


def test_a_row_past_the_limit(monkeypatch):
    monkeypatch.setattr(scanner, "ROW_LIMIT", 2**20)
    text = TINY.format(f"INSERT INTO files VALUES ('{'x' * 2**22}');")
    assert "limit of 1 MB" in refusal("run", file_of(text, "backup"))
