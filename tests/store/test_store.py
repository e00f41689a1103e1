import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from dedup.errors import DedupError
from dedup.store import connection, locks, open_store, schema
from tests.support import EXAMPLE_CLUSTERS, ROOT, Forum, Site, facts, read_csv, refusal, unavailable


def test_the_migrations_build_the_declared_tables(forum):
    forum.run()
    ours = {
        "version_table": schema.VERSION_TABLE,
        "include_name": lambda name, kind, _: kind != "table" or name.startswith("dedup_"),
    }
    with forum.engine.connect() as db:
        assert compare_metadata(MigrationContext.configure(db, opts=ours), schema.all_tables) == []
    assert ScriptDirectory(schema.MIGRATIONS).get_current_head() == schema.REVISION


def test_a_store_of_the_first_format_is_migrated(forum):
    forum.run()
    forum.judge({(11, 2): "no"})
    before = forum.pairs(), forum.clusters()
    forum.sql(
        "CREATE INDEX dedup_pending_pairs_by_original_id ON dedup_pending_pairs (original_id)",
        f"UPDATE {schema.VERSION_TABLE} SET version_num = '0001'",
    )
    assert forum.run()["pairs_scored"] == 0
    assert (forum.pairs(), forum.clusters()) == before
    assert not sa.inspect(forum.engine).get_indexes("dedup_pending_pairs")


def test_the_forums_own_alembic_table_is_left_alone(forum):
    forum.sql("CREATE TABLE alembic_version (version_num VARCHAR(32))")
    forum.sql("INSERT INTO alembic_version VALUES ('theirs')")
    forum.run()
    assert forum.sql("SELECT * FROM alembic_version") == [("theirs",)]


def test_drop_asks_and_saves_the_verdicts_first(forum):
    forum.sql("CREATE TABLE dedup_notes (note TEXT)")
    forum.run()
    forum.judge({(11, 2): "no", (36, 19): "yes"})
    judged, everything = forum.groups(), forum.tables()

    forum.do("drop", typed="n\n", status=1)
    forum.do("drop", "--yes", "--verdicts", "no/such/folder.csv", status=1)
    assert forum.tables() == everything

    forum.do("drop", typed="y\n")
    assert forum.tables() == ["dedup_notes", "questions"]
    (saved,) = Path().glob("dedup-verdicts-*.csv")
    assert sorted(row["verdict"] for row in read_csv(saved)) == ["no", "yes"]
    forum.run()
    assert forum.groups() == EXAMPLE_CLUSTERS
    assert "exists already" in refusal("drop", "-y", "--verdicts", saved, "--store", forum.url)
    forum.do("import", saved)
    assert forum.groups() == judged


def test_a_new_sqlite_store_is_its_owners_alone(lite):
    forum_file = Path(lite.engine.url.database)
    forum_file.chmod(0o664)
    lite.run()
    lite.run("--store", "own.db")
    assert [path.stat().st_mode & 0o777 for path in (Path("own.db"), forum_file)] == [0o600, 0o664]


def older_store():
    return Site(f"sqlite:///{shutil.copy(ROOT / 'tests/fixtures/0.2.0/store.sqlite', 'old.db')}")


def test_a_store_is_not_migrated_under_a_run_of_an_older_release(monkeypatch):
    monkeypatch.setattr(connection, "REVISION", "9999")
    old = older_store()
    before = old.dump()
    with locks.on_file(Path("old.db").resolve(), locks.RUN):
        assert "Another run" in refusal("status", "--store", old.url, status=75)
    assert old.dump() == before


def test_the_verdicts_are_saved_before_a_migration_that_fails(monkeypatch):
    def fail(_):
        raise DedupError("The disk broke.")

    old = older_store()
    with monkeypatch.context() as patch:
        patch.setattr(connection, "REVISION", "9999")
        patch.setattr(schema, "upgrade", fail)
        said = refusal("status", "--store", old.url, status=1)
    (saved,) = Path().glob("dedup-verdicts-*.csv")
    assert saved.name in said
    expected = read_csv(ROOT / "tests/fixtures/0.2.0/exports/verdicts.csv")
    assert sorted(read_csv(saved), key=str) == sorted(
        (
            {key: row[key] for key in ("pair", "verdict", "origin", "decided_at")}
            for row in expected
        ),
        key=str,
    )
    old.do("drop", "--yes", "--verdicts", "unused.csv")
    old.run()
    old.do("import", saved)
    restored = {row["pair"]: row["verdict"] for row in old.export("--verdicts")}
    assert restored == {row["pair"]: row["verdict"] for row in expected}


@contextmanager
def pgbouncer(url, settings):
    """The same database, through a pool of its own."""
    program = shutil.which("pgbouncer") or unavailable("PgBouncer is not installed")
    server = sa.make_url(url)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    target = f"host={server.host} port={server.port} user={server.username}"
    Path("pool.ini").write_text(
        f"[databases]\n* = {target} password={server.password}\n[pgbouncer]\nauth_type = any\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n{settings}\n"
        + "user = nobody\n"
        * (os.getuid() == 0)
    )
    with subprocess.Popen([program, "pool.ini"], stderr=subprocess.PIPE, text=True) as pool:
        try:
            assert any("process up" in line for line in pool.stderr)
            yield server.set(host="127.0.0.1", port=port).render_as_string(hide_password=False)
        finally:
            pool.kill()


def test_a_transaction_pool_is_a_source_but_no_store(new_database):
    forum = Forum(new_database("postgresql"))
    with pgbouncer(forum.url, "pool_mode = transaction") as url:
        assert "transaction pool" in refusal("run", url)
        assert forum.tables() == ["questions"]
        assert facts("run", url, "--store", "own.db")["questions"] == 36


def test_a_session_pool_holds_the_lock(new_database):
    forum = Forum(new_database("postgresql"))
    with pgbouncer(forum.url, "pool_mode = session") as url:
        assert facts("run", url)["questions"] == 36
        with open_store(url, exclusive=True):
            assert "Another run" in refusal("run", url, status=75)
