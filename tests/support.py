"""What the tests share: a forum to change, and the command as a user runs it."""

import csv
import json
import os
import sqlite3
from contextlib import closing, suppress
from copy import deepcopy
from datetime import datetime
from functools import cache
from pathlib import Path

import pytest
import sqlalchemy as sa
import torch
from click.testing import CliRunner

from dedup.cli import main
from dedup.errors import InputError
from dedup.io.database import Database
from dedup.models import bundle
from dedup.models.bundle import load_model

ROOT = Path(__file__).parents[1]
EXAMPLE_CLUSTERS = [{1, 15, 29}, {2, 11}, {3, 18}, {4, 25}, {5, 22}, {6, 27}, {13, 31}]

QUESTIONS = sa.Table(
    "questions",
    sa.MetaData(),
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("created_at", sa.DateTime),
    sa.Column("category", sa.Text),
    sa.Column("title", sa.Text),
    sa.Column("body", sa.Text(2**24).with_variant(sa.Text, "postgresql")),
    sa.Column("votes", sa.Integer),
    sa.Column("answered", sa.Boolean),
    mysql_charset="utf8mb4",
)


def load_shipped_models_once():
    """Loading is a third of a small run. Each caller still gets weights of its own."""
    load = bundle._load
    loaded = cache(load)

    def copied(folder):
        if folder.parent != bundle.SHIPPED:
            return load(folder)
        tokenizer = loaded(folder).encoder.tokenizer
        return deepcopy(loaded(folder), {id(tokenizer): tokenizer})

    bundle._load = copied
    torch.set_num_threads(1)  # a forked process would wait for ever on OpenMP's threads
    loaded(bundle.SHIPPED / "cnn")  # before any process is forked


load_shipped_models_once()


@sa.event.listens_for(sa.Engine, "connect")
def _skip_fsync(connection, _):
    """As on the test servers. It only matters when the power fails, not when a process dies."""
    if isinstance(connection, sqlite3.Connection):
        with suppress(sqlite3.Error):  # a damaged file is for dedup to report
            connection.execute("PRAGMA synchronous = OFF")


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def fetched(name):
    """The name of a model that the hub, or its cache, has served."""
    pytest.importorskip("sentence_transformers")
    try:
        load_model(name, "cpu")
    except InputError as error:
        unavailable(str(error))
    return name


def engine_for(url):
    return sa.create_engine(Database(url).url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")


def example_rows():
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript((ROOT / "examples/forum.sql").read_text(encoding="utf-8"))
        db.row_factory = sqlite3.Row
        rows = [dict(row) for row in db.execute("SELECT * FROM questions")]
    return [row | {"created_at": datetime.fromisoformat(row["created_at"])} for row in rows]


def dedup(*words, status=0, typed=None):
    result = CliRunner().invoke(main, list(map(str, words)), input=typed, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def facts(*words):
    return json.loads(dedup(*words, "--json").stdout)


def refusal(*words, status=2):
    """The error that a command ends with, which must be short."""
    result = dedup(*words, status=status)
    assert not result.stdout
    assert len(result.stderr) < 700
    return result.stderr


def configure(text):
    Path("dedup.toml").write_text(text, encoding="utf-8")


def read_csv(path, **dialect):
    with Path(path).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream, **dialect))


def write_csv(path, rows, encoding="utf-8", **dialect):
    with Path(path).open("w", encoding=encoding, newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


class Site:
    """A database that is both a source and its store."""

    def __init__(self, url):
        self.url, self.engine = url, engine_for(url)

    def sql(self, *statements):
        with self.engine.connect() as db:
            for statement in statements:
                result = db.exec_driver_sql(statement, execution_options={"no_parameters": True})
            return [tuple(row) for row in result] if result.returns_rows else None

    def tables(self):
        return sorted(sa.inspect(self.engine).get_table_names())

    def dump(self):
        """All that our tables hold."""
        ours = [table for table in self.tables() if table.startswith("dedup_")]
        return {table: sorted(map(str, self.sql(f"SELECT * FROM {table}"))) for table in ours}

    def results(self):
        """All that our tables hold, but for the log of runs, which a refused run adds to."""
        return {table: rows for table, rows in self.dump().items() if table != "dedup_runs"}

    def run(self, *flags):
        return facts("run", self.url, *flags)

    def do(self, *words, **options):
        return dedup(*words, "--store", self.url, **options)

    def export(self, *flags):
        self.do("export", "out.csv", *flags)
        return read_csv("out.csv")

    def pairs(self):
        rows = self.sql("SELECT question_id, original_id, score FROM dedup_pairs")
        return {(int(question), int(original)): score for question, original, score in rows}

    def queue(self, *flags):
        return [(int(row["question_id"]), int(row["original_id"])) for row in self.export(*flags)]

    def clusters(self):
        found = {}
        for cluster, member in self.sql(
            "SELECT cluster_id, question_id FROM dedup_cluster_members"
        ):
            found.setdefault(cluster, set()).add(int(member))
        assert dict(self.sql("SELECT id, size FROM dedup_clusters")) == {
            cluster: len(members) for cluster, members in found.items()
        }
        return found

    def groups(self):
        return sorted(self.clusters().values(), key=min)

    def judge(self, verdicts):
        rows = [{"pair": f"p{a}_{b}", "verdict": word} for (a, b), word in verdicts.items()]
        return self.do("import", write_csv("verdicts.csv", rows))


class Forum(Site):
    def __init__(self, url, rows=None):
        super().__init__(url)
        QUESTIONS.create(self.engine)
        self.add(*(example_rows() if rows is None else rows))

    def add(self, *rows):
        blank = dict.fromkeys(QUESTIONS.c.keys()) | {"created_at": datetime(2025, 7, 1)}
        with self.engine.connect() as db:
            if rows:
                db.exec_driver_sql("BEGIN")  # or each row would be a commit
                db.execute(QUESTIONS.insert(), [blank | row for row in rows])
                db.exec_driver_sql("COMMIT")

    def edit(self, number, **values):
        with self.engine.connect() as db:
            db.execute(QUESTIONS.update().where(QUESTIONS.c.id == number).values(values))

    def delete(self, *numbers):
        with self.engine.connect() as db:
            db.execute(QUESTIONS.delete().where(QUESTIONS.c.id.in_(numbers)))


def example(number, **changes):
    return example_rows()[number - 1] | changes


def reworded(number, **changes):
    """An example question's title and body, with a word more."""
    row = example(number)
    return {"title": row["title"].replace("?", ", please?"), "body": row["body"], **changes}
