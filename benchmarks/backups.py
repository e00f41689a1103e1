"""Read a backup, beside restoring it: Discourse's from pg_dump, and MyBB's from mariadb-dump.

    .ci/with-servers python benchmarks/backups.py DATA --megabytes 50 200

Nine posts in ten are replies. Their text is the bodies of the forum `cooking`, over and over.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
import sqlalchemy as sa
from common import parser, print_header, print_row, questions
from measure import measure

from dedup.io.database import Database

POSTS_IN_TOPIC = 10
NAME = "dedup_backup_benchmark"
# Reads every question and reply as a run does, and stops before they are cleaned.
READ = """
import sys
from dedup.config import SourceConfig
from dedup.sources import open_source
source = open_source(SourceConfig(url=sys.argv[1]))
print(sum(1 for _ in source.questions()) + sum(1 for _ in source.replies()))
"""
COUNTERS = ", ".join(f"counter_{number} int DEFAULT 0" for number in range(36))
# As wide as the engines' own tables of posts. These have more indexes, which slow a restore.
DISCOURSE = f"""
CREATE TABLE categories AS SELECT 1 AS id, 'Cooking' AS name, false AS read_restricted;
CREATE TABLE shared_drafts (topic_id int);
CREATE TABLE topics (id int PRIMARY KEY, title text, category_id int DEFAULT 1,
    created_at timestamp DEFAULT now(), archetype text DEFAULT 'regular', deleted_at timestamp,
    visible boolean DEFAULT true);
CREATE TABLE posts (id int, user_id int, topic_id int, post_number int, raw text, cooked text,
    created_at timestamp DEFAULT now(), updated_at timestamp DEFAULT now(), deleted_at timestamp,
    hidden boolean DEFAULT false, user_deleted boolean DEFAULT false, post_type int DEFAULT 1,
    {COUNTERS});
INSERT INTO topics (id, title) SELECT i, title
    FROM generate_series(1, :topics) i JOIN texts ON n = i % :texts;
INSERT INTO posts (id, user_id, topic_id, post_number, raw, cooked)
    SELECT i, n, i / {POSTS_IN_TOPIC} + 1, i % {POSTS_IN_TOPIC} + 1, body, body
    FROM generate_series(0, :topics * {POSTS_IN_TOPIC} - 1) i JOIN texts ON n = i % :texts;
ALTER TABLE posts ADD PRIMARY KEY (id), ADD UNIQUE (topic_id, post_number);
CREATE INDEX ON posts (user_id, created_at)
"""
MYBB = f"""
CREATE TABLE mybb_forums AS SELECT 1 AS fid, 0 AS pid, 'Cooking' AS name, 1 AS active,
    '' AS password;
CREATE TABLE mybb_usergroups AS SELECT 1 AS gid, 1 AS canview, 1 AS canviewthreads;
CREATE TABLE mybb_forumpermissions (fid int, gid int, canview int, canviewthreads int,
    canonlyviewownthreads int);
CREATE TABLE mybb_threads (tid int PRIMARY KEY, fid int DEFAULT 1, subject text,
    dateline int DEFAULT 1700000000, firstpost int, closed varchar(30) DEFAULT '',
    visible int DEFAULT 1);
CREATE TABLE mybb_posts (pid int PRIMARY KEY, tid int, replyto int DEFAULT 0, fid int DEFAULT 1,
    subject text, icon int DEFAULT 0, uid int, username varchar(80) DEFAULT 'someone',
    dateline int DEFAULT 1700000000, message text, ipaddress varbinary(16) DEFAULT '',
    includesig int DEFAULT 0, smilieoff int DEFAULT 0, edituid int DEFAULT 0,
    edittime int DEFAULT 0, editreason varchar(150) DEFAULT '', visible int DEFAULT 1,
    KEY (tid, uid), KEY (uid));
INSERT INTO mybb_threads (tid, subject, firstpost)
    SELECT seq, title, (seq - 1) * {POSTS_IN_TOPIC} + 1
    FROM seq_1_to_:topics STRAIGHT_JOIN texts ON n = seq % :texts;
INSERT INTO mybb_posts (pid, tid, subject, uid, message)
    SELECT seq, (seq - 1) DIV {POSTS_IN_TOPIC} + 1, title, n, body
    FROM seq_1_to_:posts STRAIGHT_JOIN texts ON n = seq % :texts
"""


class Server:
    def __init__(self, kind: str) -> None:
        self.is_postgresql = kind == "postgresql"
        self.url = url = Database(os.environ[f"TEST_{kind.upper()}_URL"]).url
        os.environ["PGPASSWORD" if self.is_postgresql else "MYSQL_PWD"] = url.password
        with self.connect(url.database) as db:
            if self.is_postgresql:
                self.process = psutil.Process(
                    db.scalar(sa.text("SELECT pg_backend_pid()"))
                ).parent()
                login = f"-h {url.host} -p {url.port} -U {url.username} {NAME}"
                self.dump, self.restore = f"pg_dump {login}", f"psql -q -v ON_ERROR_STOP=1 {login}"
            else:
                pid_file = Path(db.scalar(sa.text("SELECT @@pid_file")))
                self.process = psutil.Process(int(pid_file.read_text()))
                login = f"--no-defaults -h {url.host} -P {url.port} -u {url.username} {NAME}"
                self.dump, self.restore = f"mariadb-dump {login}", f"mariadb {login}"

    def connect(self, database: str) -> sa.Connection:
        options = {"poolclass": sa.NullPool, "isolation_level": "AUTOCOMMIT"}
        return sa.create_engine(self.url.set(database=database), **options).connect()

    @contextmanager
    def empty_database(self) -> Iterator[None]:
        with self.connect(self.url.database) as db:
            db.exec_driver_sql(f"CREATE DATABASE {NAME}")
            try:
                yield
            finally:
                db.exec_driver_sql(f"DROP DATABASE {NAME}")

    def cpu_seconds(self) -> float:
        """With its processes that have ended."""
        total = 0.0
        for process in (self.process, *self.process.children()):
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
        return total

    def write_dump(self, texts: pd.DataFrame, megabytes: int, path: Path) -> int:
        """Of about that size. Returns the number of its topics."""
        title, body = (texts[name].str.len().mean() for name in ("title", "body"))
        post_bytes = 2 * body + 185 if self.is_postgresql else title + body + 85
        topics = int(megabytes * 1e6 / post_bytes / POSTS_IN_TOPIC)
        script = DISCOURSE if self.is_postgresql else MYBB
        sizes = {"topics": topics, "posts": topics * POSTS_IN_TOPIC, "texts": len(texts)}
        for name, size in sizes.items():
            script = script.replace(f":{name}", str(size))
        with self.empty_database(), self.connect(NAME) as db:
            if not self.is_postgresql:
                db.exec_driver_sql("ALTER DATABASE CHARACTER SET utf8mb4")
            db.exec_driver_sql("CREATE TABLE texts (n int PRIMARY KEY, title text, body text)")
            texts.to_sql("texts", db, if_exists="append", index_label="n")
            for statement in (*script.split(";"), "DROP TABLE texts"):
                db.execute(sa.text(statement))
            with path.open("wb") as file:
                subprocess.run(self.dump.split(), stdout=file, check=True)
        return topics


def compare(server: Server, texts: pd.DataFrame, megabytes: int, folder: Path) -> None:
    dump = folder / "forum.sql"
    topics = server.write_dump(texts, megabytes, dump)
    ours = measure(sys.executable, "-c", READ, dump, cwd=folder)
    if int(ours.output) != topics * POSTS_IN_TOPIC:
        raise SystemExit(f"The dump has {topics * POSTS_IN_TOPIC} posts, not {ours.output}")
    with server.empty_database():
        before = server.cpu_seconds()
        theirs = measure("sh", "-c", f"{server.restore} < {dump.name}", cwd=folder)
        their_cpu = theirs.core_seconds + server.cpu_seconds() - before
    print_row(
        server.dump.split()[0],
        f"{dump.stat().st_size / 1e6:,.0f}",
        f"{topics * POSTS_IN_TOPIC:,}",
        f"{ours.peak_gib * 2**30 / 1e6:.0f}",
        *(f"{s:.1f}" for s in (ours.seconds, theirs.seconds, ours.core_seconds, their_cpu)),
    )


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--megabytes", type=int, nargs="+", default=[50, 200])
    args = arguments.parse_args()
    texts = pd.read_csv(questions(args.data, "cooking"), usecols=["title", "body"]).fillna("")
    costs = ("peak MB", "seconds", "to restore", "CPU seconds", "to restore")
    print_header("dump", "MB", "posts", *costs)
    for kind in ("postgresql", "mysql"):
        for megabytes in args.megabytes:
            with tempfile.TemporaryDirectory() as folder:
                compare(Server(kind), texts, megabytes, Path(folder))


if __name__ == "__main__":
    main()
