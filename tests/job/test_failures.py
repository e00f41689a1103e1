"""Each failure names its cause, shows no password and leaves the store as it was."""

import shutil
import socket
import uuid
from pathlib import Path

import pytest
import sqlalchemy as sa
import torch

from dedup.config import load_config
from dedup.errors import InputError
from dedup.job.pipeline import run_job
from dedup.models.distilled import DistilledModel
from dedup.models.info import SHIPPED
from dedup.store import connection, open_store
from tests.support import EXAMPLE_CLUSTERS, Forum, configure, facts, refusal, reworded

SERVERS = ["postgresql", "mysql"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[source]\ntable = 'threads'", "no table 'threads'"),
        ("[source.columns]\ntitle = 'subject'", "no column 'subject'"),
        ("[source.columns]\nbody = 'content'", "no column 'content'"),
        ("[source]\npreset = 'phpbb'", "no table 'phpbb_topics'"),
        ("[source]\nquery = 'DELETE FROM questions'", "one SELECT"),
        ("[source]\nquery = 'SELECT 1 AS id, title FROM questions'", "have the id 1"),
    ],
)
def test_bad_source_settings_create_nothing(forum, config, cause):
    configure(config)
    assert cause in refusal("run", forum.url)
    assert forum.tables() == ["questions"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[match]\ntreshold = 0.5", "Did you mean match.threshold?"),
        ("[match]\nmodel = 'nothing'", "no model nothing"),
    ],
)
def test_bad_match_settings_create_nothing(lite, config, cause):
    configure(config)
    assert cause in refusal("run", lite.url)
    assert lite.tables() == ["questions"]


def test_a_refused_source_is_let_go_while_the_error_lives(forum, monkeypatch):
    connections, connect = [], sa.Engine.connect

    def noted(engine):
        connections.append(connect(engine))
        return connections[-1]

    monkeypatch.setattr(sa.Engine, "connect", noted)
    configure("[source]\nquery = 'SELECT 1 AS id, title FROM questions'")
    with pytest.raises(InputError) as kept:
        run_job(load_config(Path("dedup.toml"), source=forum.url))
    assert {each.closed for each in connections} == {True}
    kept.match("have the id 1")


def test_a_query_cannot_write(forum, kind):
    query = {
        "sqlite": "WITH x AS (SELECT 1) DELETE FROM questions RETURNING id, title",
        "postgresql": "SELECT id, title, nextval('counter') FROM questions",
        "mysql": "SELECT id, title, NEXTVAL(counter) FROM questions",
    }[kind]
    if kind != "sqlite":
        forum.sql("CREATE SEQUENCE counter")
    configure(f'[source]\nquery = "{query}"')
    assert "read" in refusal("run", forum.url, status=1).lower()
    assert forum.sql("SELECT count(*) FROM questions") == [(36,)]


def test_a_missing_sqlite_file_is_not_created():
    assert "does not exist" in refusal("run", "sqlite:///typo.db")
    assert "dedup run" in refusal("export", "out.csv")
    assert not list(Path().glob("*.db"))


@pytest.mark.parametrize("scheme", SERVERS)
def test_an_unreachable_database(scheme):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"{scheme}://me:hunter2@127.0.0.1:{silent.getsockname()[1]}/forum"
        for words in (["run", url], ["run", url, "--store", "own.db"], ["init", url]):
            message = refusal(*words, status=1)
            assert "is up" in message
            assert "hunter2" not in message
    assert not Path("own.db").exists()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@x@127.0.0.1/forum",
        "postgresql://me:x@hunter2@127.0.0.1/forum",
        "postgresql://me:hunter2@127.0.0.1:port/forum",
        "postgresql:/me:hunter2@127.0.0.1/forum",
        "nosuch://me:hunter2@127.0.0.1/forum",
    ],
)
def test_a_mistyped_url_shows_no_password(url):
    assert "hunter2" not in refusal("run", url, "--store", "own.db")


@pytest.mark.parametrize("server", SERVERS)
def test_the_password_reaches_no_table_and_no_output(new_database, server):
    forum = Forum(new_database(server))
    shown = forum.do("run", forum.url).output + forum.do("status").output
    forum.do("report", "report.html")
    assert forum.engine.url.password not in shown + Path("report.html").read_text()
    assert forum.engine.url.password not in str(forum.dump())
    wrong = forum.url.replace(forum.engine.url.password, "hunter2")
    assert "hunter2" not in refusal("run", wrong, status=1)


@pytest.mark.parametrize("server", SERVERS)
def test_a_read_only_user_with_a_separate_store(new_database, server):
    forum, user = Forum(new_database(server)), f"reader_{uuid.uuid4().hex[:8]}"
    account = user if server == "postgresql" else f"{user}@'127.0.0.1'"
    secret = "PASSWORD" if server == "postgresql" else "IDENTIFIED BY"
    forum.sql(f"CREATE USER {account} {secret} 'p@ss/%'", f"GRANT SELECT ON questions TO {account}")
    url = forum.engine.url.set(username=user, password="p@ss/%").render_as_string(False)
    try:
        assert "--store" in refusal("run", url, status=1)
        assert facts("run", url, "--store", "own.db")["clusters"] == 7
    finally:
        forum.sql(f"REVOKE SELECT ON questions FROM {account}", f"DROP USER {account}")


@pytest.mark.parametrize("file", sorted(path.name for path in (SHIPPED / "cnn").iterdir()))
@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:99])]
)
def test_a_damaged_model(lite, file, harm):
    lite.run()
    before = lite.results()
    harm(Path(shutil.copytree(SHIPPED / "cnn", "copy")) / file)
    message = refusal("run", lite.url, "--model", "copy")
    assert "damaged" in message
    assert file in message
    assert lite.results() == before


def test_cuda_without_a_gpu(lite, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "needs a GPU" in refusal("run", lite.url, "--device", "cuda")
    assert lite.tables() == ["questions"]


def test_a_second_run_exits_75_while_readers_go_on(forum):
    forum.run()
    with open_store(forum.url, exclusive=True):
        assert "Another run" in refusal("run", forum.url, status=75)
        assert "Another run" in refusal("drop", "--yes", "--store", forum.url, status=75)
        assert forum.queue()
    assert forum.run()["clusters"] == 7


@pytest.mark.parametrize("server", SERVERS)
def test_a_dropped_connection(new_database, server, monkeypatch):
    forum, score = Forum(new_database(server)), DistilledModel.predict_lists

    def drop_then_score(*arguments):
        if server == "postgresql":
            forum.sql(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
        else:
            others = "SELECT id FROM information_schema.processlist WHERE db = DATABASE()"
            for (number,) in forum.sql(f"{others} AND command = 'Sleep'"):
                forum.sql(f"KILL {number}")
        return score(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(DistilledModel, "predict_lists", drop_then_score)
        assert "connection dropped" in refusal("run", forum.url, status=1)
    assert forum.run()["encoded"] == 0
    assert forum.groups() == EXAMPLE_CLUSTERS


def test_a_full_disk(lite, monkeypatch):
    lite.run()
    lite.add(*(reworded(1, id=n, body=f"Puncture {n}. " * 300) for n in range(100, 130)))
    # SQLite reports a file that may not grow just as it reports a full disk.
    with monkeypatch.context() as patch:
        patch.setitem(connection.SESSION_SETUP, "sqlite", ["PRAGMA max_page_count = 1"])
        assert "disk has room" in refusal("run", lite.url, status=1)
    assert lite.groups() == EXAMPLE_CLUSTERS
    assert facts("status", "--store", lite.url)["runs"][0]["status"] == "failed"
    assert lite.run()["questions"] == 66


def test_a_store_that_is_no_database(lite):
    Path("notes.db").write_text("Not a database, but precious. " * 9)
    assert "not a database" in refusal("run", lite.url, "--store", "notes.db", status=1)
    assert Path("notes.db").read_text().startswith("Not a database")


def test_damaged_encodings_are_reported_and_full_mends_them(lite):
    lite.run()
    lite.sql("UPDATE dedup_encodings SET data = x'00'")
    lite.add(reworded(7, id=40))
    assert "--full" in refusal("run", lite.url, status=1)
    assert lite.run("--full")["clusters"] == 8


def test_a_store_from_a_newer_release(lite):
    lite.run()
    lite.sql("UPDATE dedup_alembic_version SET version_num = '9999'")
    assert "Upgrade dedup" in refusal("run", lite.url)
