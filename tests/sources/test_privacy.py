"""What is private stays out of the store, the exports and the terminal."""

import unicodedata
from pathlib import Path

import pytest

from dedup.job import scan
from dedup.sources.visibility import visibility_columns
from dedup.store import results
from tests.support import (
    EXAMPLE_CLUSTERS,
    Site,
    configure,
    dedup,
    example,
    facts,
    refusal,
    write_csv,
)


@pytest.mark.parametrize(
    "column",
    "status show is_deleted deletedAt IsHidden private post_state visibility approved is_draft "  # noqa: SIM905
    "removed_at isdeleted published_at".split(),
)
def test_signs_of_hidden_rows(column):
    harmless = ["id", "title", "model", "statement", "view_count", "last_activity_at", "delta"]
    assert visibility_columns([*harmless, column]) == [column]


def test_a_guessed_table_is_not_read_until_its_public_rows_are_named(forum):
    forum.sql("ALTER TABLE questions ADD COLUMN status INTEGER DEFAULT 1")
    forum.sql("UPDATE questions SET status = 10, title = 'SECRET' WHERE id = 11")
    for words in (["run", forum.url], ["init", forum.url], ["run"]):
        message = refusal(*words)
        assert "column status" in message
        assert "source.where" in message
    assert forum.tables() == ["questions"]
    where = "where = \"status = 1 AND title NOT LIKE '%:x%' -- open\""
    configure(Path("dedup.toml").read_text().replace('where = ""', where))
    assert facts("run")["questions"] == 35
    assert "SECRET" not in str(forum.dump())


def test_a_named_table_stops_being_read_when_it_gains_such_a_column(lite):
    configure("source.table = 'questions'")
    lite.run()
    lite.sql("ALTER TABLE questions ADD COLUMN hidden INTEGER")
    assert "column hidden" in refusal("run", lite.url)
    configure("source.where = '1 = 1'")
    assert lite.run()["warnings"] == []


@pytest.mark.parametrize("setting", ["exclude_categories", "include_categories"])
@pytest.mark.parametrize("extra", [{}, {"category": ""}, {"board": "Staff"}])
def test_a_filter_without_categories_is_refused(setting, extra):
    configure(f"policy.{setting} = ['Staff']")
    source = write_csv("q.csv", [{"id": 1, "title": "SECRET plans", **extra}])
    assert "source.columns.category" in refusal("run", source)
    assert not Path("dedup.db").exists()


def test_a_mistyped_category_stops_the_run_before_its_posts_are_stored(lite):
    configure("policy.exclude_categories = [' TRAVEL', 'repairs']")
    message = refusal("run", lite.url)
    assert "'repairs', which no public question has. Did you mean 'repair'?" in message
    assert lite.tables() == ["questions"]


def test_an_excluded_category_that_was_emptied_stops_no_night(lite):
    configure("policy.exclude_categories = ['Travel']")
    questions = lite.run()["questions"]
    lite.sql("DELETE FROM questions WHERE category = 'travel'")
    assert [lite.run(*flags)["questions"] for flags in ([], ["--full"])] == [questions] * 2


def test_a_list_of_categories_is_excluded_by_any_of_them():
    configure("policy.exclude_categories = ['Staff']")
    cells = ["Billing, staff", "Staff;Gear", "Gear|Staff", "Staffing"]
    rows = [example(number, category=cell) for number, cell in enumerate(cells, 1)]
    assert facts("run", write_csv("q.csv", rows))["questions"] == 1


def test_a_hidden_post_is_not_exported_after_an_unfinished_run(lite, monkeypatch):
    lite.run()
    lite.judge({(15, 1): "yes"})
    lite.delete(1)

    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(results, "publish_pairs", killed)
        dedup("run", lite.url, status=1)
    for rows in (lite.export(), lite.export("--all"), lite.export("--clusters")):
        assert rows
        assert "1" not in {row.get(key) for row in rows for key in ("question_id", "original_id")}
    canonical = {row["question_id"] for row in rows if row["is_canonical"] == "1"}
    assert "15" in canonical
    lite.do("report", "report.html")
    shown = Path("report.html").read_text() + lite.do("similar", "flat tire").stdout
    assert example(1)["title"] not in shown + str(lite.dump())


@pytest.mark.parametrize(
    "url",
    [
        "postgresql//me:hunter2@127.0.0.1/forum",
        "postgresql:me:hunter2@127.0.0.1/forum",
        "me:hunter2@127.0.0.1/forum",
        "host=127.0.0.1 user=me password=hunter2",
        "postgresql://me:hunter2/forum",
        "postgresql://me:x@hunter2/y@127.0.0.1/forum",
        "postgresql://me:x@hunter2?y@127.0.0.1/forum",
        "jdbc:postgresql://me:hunter2@127.0.0.1/forum",
        "nosuch://127.0.0.1/forum?password=hunter2",
        "nosuch://127.0.0.1/forum;password=hunter2",
    ],
)
def test_no_message_repeats_the_password_of_a_malformed_url(url):
    for words in (["run", url], ["init", url], ["status", "--store", url], ["status", url], [url]):
        assert "hunter2" not in refusal(*words)


def test_no_control_character_in_a_store_reaches_the_terminal(lite):
    lite.run()
    hostile = "\x1b[2J\x9b31m\x9d\u202e\u2066\r\n\x07"
    lite.sql(f"UPDATE dedup_questions SET title = 'a{hostile}b', url = 'c{hostile}d'")
    for flags in ([], ["--json"]):
        shown = lite.do("similar", "flat tire", "--limit", 1, *flags).stdout_bytes.decode()
        assert not [c for c in shown.removesuffix("\n") if unicodedata.category(c) in ("Cc", "Cf")]
    Path("q.csv").write_text("id,title,x\x9b\u202ey\n", encoding="utf-8")
    configure("source.columns.body = 'text'")
    assert refusal("run", "q.csv").isascii()


def test_questions_that_an_earlier_release_cleaned_are_cleaned_again(lite, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(scan, "_row_digest", lambda question: scan.digest(*question[:-2]))
        lite.run()
    lite.sql("UPDATE dedup_questions SET body = 'STALE'")
    summary = lite.run()
    assert (summary["new"], summary["changed"], summary["encoded"]) == (0, 0, 0)
    assert "STALE" not in str(lite.dump())
    assert Site(lite.url).groups() == EXAMPLE_CLUSTERS
