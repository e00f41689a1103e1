"""Replies from files and tables, and links to a forum's own topics."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from dedup.config import SourceConfig, load_config
from dedup.errors import InputError
from dedup.records import Reply
from dedup.sources import open_source
from dedup.sources.links import TopicLinks

FIELDS = ("id", "question_id", "body", "created_at", "author", "accepted")
ROWS = [(7, 1, "Oil it.", "2024-03-04 10:00", "ann", 1), (8, 1, "Thanks", None, "guest", 0)]
REPLIES = [
    Reply("7", "1", "Oil it.", "auto", datetime(2024, 3, 4, 10), "ann", True),
    Reply("8", "1", "Thanks"),
]


def replies_of(replies, url="questions.csv", **settings):
    Path("questions.csv").write_text("id,title\n1,Chain squeaks\n")
    found = open_source(SourceConfig(url=url, replies=replies, **settings)).replies()
    return found and list(found)


@pytest.mark.parametrize(
    "text",
    [
        "id,question_id,body,created_at,author,accepted\n"
        "7,1,Oil it.,2024-03-04 10:00,ann,1\n8,1,Thanks,,guest,0\n",
        "Replies\n\nID;Question ID;Body;Created At;Author;Accepted\n"
        "7;1.0;Oil it.;04.03.2024 10:00;ann;TRUE\n\n8;1;Thanks;;;0,0E+00\n",
        "\n".join(json.dumps(dict(zip(FIELDS, row, strict=True))) for row in ROWS),
    ],
)
def test_a_file_of_replies_is_read_as_people_save_it(text):
    Path("replies").write_text(text)
    assert replies_of("replies") == REPLIES


def test_a_file_has_no_replies_of_its_own():
    assert replies_of(None) is None
    assert replies_of("") is None


@pytest.mark.parametrize("named", ["answers", "SELECT * FROM answers"])
def test_replies_come_from_a_table_or_a_select(named):
    with closing(sqlite3.connect("forum.db")) as db, db:
        db.execute("CREATE TABLE questions (id, title)")
        db.execute("CREATE TABLE answers (id, topic, body, created_at, author, accepted)")
        db.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?)", ROWS)
    assert replies_of(named, "forum.db", reply_columns={"question_id": "topic"}) == REPLIES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no file of replies at replies.csv"),
        ("", "It is empty"),
        ("id,topic,body\n7,1,Oil it.\n", r"question_id .*\[source.reply_columns\]"),
        ("id,question_id,body\n7,,Oil it.\n", "line 2 has no question_id"),
        ("id,question_id,body,created_at\n7,1,Oil it.,soon\n", "line 2: 'soon' is not a date"),
    ],
)
def test_a_faulty_file_of_replies_is_refused_with_its_cause(text, cause):
    if text is not None:
        Path("replies.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        replies_of("replies.csv")


@pytest.mark.parametrize(
    ("named", "meant"),
    [("r.csv", "etc/r.csv"), ("forum.answers", "forum.answers"), ("SELECT 4 / 2", "SELECT 4 / 2")],
)
def test_only_a_file_of_replies_starts_at_the_configs_folder(named, meant):
    Path("etc").mkdir()
    Path("etc/a.toml").write_text(f"source.replies = '{named}'")
    assert load_config("etc/a.toml").source.replies == meant


@pytest.mark.parametrize(
    ("url", "own", "foreign"),
    [
        (
            "https://forum.example/t/12",
            "http://www.Forum.example/t/12/3 /t/a-slug/12/3?u=ann forum.example/t/12#post_2 "
            "//forum.example/t/2020-plans/12",
            "https://other.example/t/12 /u/12 https://forum.example/viewtopic.php?t=12 mailto:t/12",
        ),
        (
            "https://example.org/board/viewtopic.php?f=2&t=12",
            "viewtopic.php?t=12 ./viewtopic.php?f=3&amp;t=12#p40 /board/viewtopic.php?t=12&start=9",
            "https://example.org/old/viewtopic.php?t=12 viewforum.php?f=12 viewtopic.php?start=12",
        ),
        (
            "https://git.example/team/app/issues/12",
            "https://git.example/team/app/issues/12#comment-3 /team/app/issues/12/",
            "https://git.example/team/lib/issues/12 /team/app/issues/123 /team/app http://[",
        ),
        (
            "https://help.example/topic/12/a-slug",
            "https://help.example/topic/12 /topic/12/an-older-slug/2",
            "https://help.example/topic/1 https://help.example/",
        ),
        ("https://help.example/view?id=12", "/view?page=2&id=12", "/view?id=1 /view"),
        ("https://help.example/how-to-oil", "/how-to-oil/?utm=1", "/how-to"),
        ("https://forum.example/t/a-slug/900", "/t/900", "/t/12"),
    ],
)
def test_links_are_known_by_the_questions_own_addresses(url, own, foreign):
    found = TopicLinks([("12", url)]).questions([*own.split(), *foreign.split()])
    assert found == dict.fromkeys(own.split(), "12")


def test_a_table_of_replies_is_judged_by_its_columns_as_a_file_is():
    with closing(sqlite3.connect("forum.db")) as db, db:
        db.execute("CREATE TABLE questions (id, title)")
        db.execute("CREATE TABLE answers (id, question_id, body, hidden, status)")
        db.execute("INSERT INTO answers VALUES (8, 1, 'Thanks', 0, 2), (9, 1, 'SECRET', 1, 2)")
    with pytest.raises(InputError, match=r"status is '2'.*source\.public_replies"):
        replies_of("answers", "forum.db")
    assert replies_of("answers", "forum.db", public_replies={"status": ["2"]}) == REPLIES[1:]
