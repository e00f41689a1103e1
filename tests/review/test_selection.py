"""Authors, closed questions and each question's best matches."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import dedup as package
from tests.support import ROOT, Site, configure, dedup, read_csv, refusal, reworded, write_csv

AUTHORS = {1: "margaret", 15: "margaret", 29: "okonkwo", 2: "okonkwo"}


def add_authors(forum):
    forum.sql(
        "ALTER TABLE questions ADD author VARCHAR(40)",
        "ALTER TABLE questions ADD closed INTEGER",
        *(f"UPDATE questions SET author = '{name}' WHERE id = {n}" for n, name in AUTHORS.items()),
        "UPDATE questions SET closed = 1 WHERE id IN (11, 3)",
        "UPDATE questions SET answered = (id = 2)",
    )


def by_pair(rows):
    return {(int(row["question_id"]), int(row["original_id"])): row for row in rows}


def test_an_export_tells_reposts_from_repeats(forum):
    forum.run()
    assert {row["kind"] for row in forum.export()} == {""}
    assert "source.columns.author" in refusal("export", "-", "--kind=repost", "--store", forum.url)

    add_authors(forum)
    summary = forum.run()
    assert (summary["changed"], summary["encoded"]) == (6, 0)
    assert summary["pairs_scored"] > 0  # the author is an input of the score
    rows = by_pair(forum.export())
    assert [rows[pair]["kind"] for pair in [(15, 1), (11, 2), (18, 3)]] == [
        "repost",
        *["repeat"] * 2,
    ]
    assert (rows[18, 3]["original_closed"], rows[18, 3]["question_closed"]) == ("yes", "")
    source = {n: rest for n, *rest in forum.sql("SELECT id, category, answered FROM questions")}
    for (question, original), row in rows.items():
        assert row["question_category"] == source[question][0]
        assert [row["original_category"], bool(row["original_answered"])] == source[original]

    assert forum.queue("--kind", "repost") == [(15, 1)]
    assert forum.queue("--kind", "repeat") == [pair for pair in rows if pair != (15, 1)]
    assert forum.queue("--open") == [pair for pair in rows if pair != (11, 2)]
    reposts = package.open_store(forum.url).queue(kind="repost")
    assert reposts[["question_id", "kind"]].values.tolist() == [["15", "repost"]]


def test_an_author_is_stored_only_as_a_hash_under_the_stores_own_key(lite):
    add_authors(lite)
    hashes = []
    for store in ("one.db", "other.db"):
        lite.run("--store", store)
        assert b"margaret" not in Path(store).read_bytes()
        with closing(sqlite3.connect(store)) as db:
            hashes += db.execute("SELECT author FROM dedup_questions WHERE id = '1'").fetchone()
    assert all(hashes) and hashes[0] != hashes[1]

    lite.add(reworded(1, id=50))
    lite.sql("UPDATE questions SET author = 'margaret' WHERE id = 50")
    lite.run("--store", "one.db")
    dedup("export", "reposts.csv", "--kind", "repost", "--store", "one.db")
    assert (50, 1) in by_pair(read_csv("reposts.csv"))


def test_a_store_of_the_first_release_learns_its_authors(tmp_path):
    shutil.copy(ROOT / "tests/fixtures/0.1.0/store.sqlite", "forum.db")
    old = Site(f"sqlite:///{tmp_path}/forum.db")
    old.sql("ALTER TABLE questions ADD answered INTEGER")
    add_authors(old)
    assert old.run()["changed"] == 1  # the answered one: a new author is no change
    assert (15, 1) in old.queue("--all", "--kind", "repost")


@pytest.mark.parametrize("top", [1, 3])
def test_top_gives_each_new_question_its_best_matches(lite, top):
    configure("match.threshold = 0.999")
    lite.add(reworded(1, id=50), {"id": 51, "title": "Which bell is the loudest?"})
    lite.run()

    def ranked(question):
        own = {pair: score for pair, score in lite.pairs().items() if pair[0] == question}
        return sorted(own, key=lambda pair: -own[pair])

    flags = "--top", top, "--since", "2025-07-01"
    assert len(ranked(50)) >= 3
    assert lite.queue(*flags) == ranked(50)[:top] + ranked(51)[:top]
    assert lite.queue(*flags, "--limit", 2 * top - 1) == ranked(50)[:top]
    lite.judge({ranked(50)[0]: "no"})
    assert lite.queue(*flags) == ranked(50)[1 : top + 1] + ranked(51)[:top]


def test_standard_output_gets_the_csv_and_nothing_else(lite):
    lite.edit(15, title="How do I fix a flat tire – à la maison?")  # noqa: RUF001
    lite.run()
    printed = lite.do("export", "-", "--all")
    lite.do("export", "all.csv", "--all")
    assert b"\xef\xbb\xbf" + printed.stdout_bytes == Path("all.csv").read_bytes()
    assert not Path("-").exists()
    assert "--json" in refusal("export", "-", "--json", "--store", lite.url)


def test_the_sheet_shows_the_answer_and_the_answered_topic_that_is_pointed_to_is_kept(forum):
    def reply(number, question, body):
        return {"id": number, "question_id": question, "body": body, "author": "sam"}

    def canonical(*replies):
        forum.run("--replies", write_csv("replies.csv", replies))
        forum.judge({(15, 1): "yes", (29, 1): "yes"})
        query = "SELECT canonical_id FROM dedup_clusters WHERE canonical_id IN ('1', '15', '29')"
        return forum.sql(query)[0][0]

    configure('source.url_template = "https://forum.example/q/{id}"')
    forum.sql("UPDATE questions SET answered = (id = 0), votes = 0")
    answers = [reply(1, 2, "Clean the rotors."), reply(2, 29, "Patch it.")]
    assert canonical(*answers) == "29"
    row = by_pair(forum.export())[11, 2]
    assert (row["original_answer"], row["original_answered"]) == ("Clean the rotors.", "yes")
    answers += [reply(3, 15, "Use levers."), reply(4, 36, "See https://forum.example/q/29")]
    assert canonical(*answers) == "29"
    assert canonical(*answers[:3]) == "15"
