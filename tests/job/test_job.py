import random
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest

import dedup as package
from dedup.models.distilled import DistilledModel
from dedup.store import verdicts
from tests.support import (
    EXAMPLE_CLUSTERS,
    Forum,
    Site,
    configure,
    dedup,
    example,
    example_rows,
    facts,
    read_csv,
    write_csv,
)


def test_leaves_clusters_in_the_forums_database_and_its_tables_alone(forum):
    before = forum.sql("SELECT * FROM questions")
    summary = forum.run()
    assert forum.groups() == EXAMPLE_CLUSTERS
    assert (summary["questions"], summary["new"], summary["clusters"]) == (36, 36, 7)
    assert summary["flagged"] == len(forum.queue())
    assert forum.sql("SELECT * FROM questions") == before
    assert [table for table in forum.tables() if not table.startswith("dedup_")] == ["questions"]


def test_every_question_keeps_its_best_older_match(lite):
    lite.run()
    pairs = lite.pairs()
    assert {question for question, _ in pairs} == set(range(2, 37)) - {33}
    assert all(question > original and 0 <= s <= 1 for (question, original), s in pairs.items())


def test_older_goes_by_date_before_id(lite):
    lite.edit(11, created_at=datetime(2020, 1, 1))
    lite.run()
    assert (2, 11) in lite.queue()


def test_the_canonical_question_is_answered_then_best_voted_then_oldest(lite):
    def canonical():
        lite.run()
        return lite.sql("SELECT id, canonical_id FROM dedup_clusters WHERE size = 3")

    ((cluster, oldest),) = canonical()
    assert oldest == "1"
    lite.edit(29, votes=5)
    assert canonical() == [(cluster, "29")]
    lite.edit(15, answered=True)
    assert canonical() == [(cluster, "15")]


def test_500_identical_posts_are_encoded_once_and_make_one_cluster(forum):
    forum.add(*(example(7, id=number) for number in range(100, 599)))
    assert forum.run()["encoded"] == 35
    assert {7, *range(100, 599)} in forum.groups()


def test_shuffling_the_rows_changes_nothing():
    rows = example_rows() + [example(7, id=number) for number in (40, 41)]
    results = []
    for name in ("first", "second"):
        dedup("run", write_csv(f"{name}.csv", rows), "--store", f"{name}.db")
        site = Site(f"{name}.db")
        results.append((site.export("--all"), site.export("--clusters")))
        random.Random(0).shuffle(rows)
    assert results[0] == results[1]


def test_a_chain_of_look_alikes_is_not_one_cluster(new_database, monkeypatch):
    def by_shared_words(model, lists):
        """The classifier would see a series, and flag no chain."""
        outputs = predict(model, lists)
        outputs[..., 0] = 20 * (outputs[..., 1] - 0.75)
        return outputs

    predict = DistilledModel.predict_lists
    monkeypatch.setattr(DistilledModel, "predict_lists", by_shared_words)
    words = (
        "garden tomato ladder violin harbour pencil volcano blanket engine saddle lantern walnut "
        "glacier trumpet carpet falcon mirror anchor pepper tunnel magnet orchard helmet canyon "
        "biscuit rocket marble otter window compass barley chimney"
    )
    windows = (words.split()[start : start + 12] for start in range(20))
    rows = [{"id": n, "title": " ".join(window)} for n, window in enumerate(windows, 1)]
    chain = Forum(new_database("sqlite"), rows)
    chain.run("--threshold", 0.5)
    assert {(n + 1, n) for n in range(1, 20)} <= set(chain.queue())
    assert 0 < max(map(len, chain.groups())) <= 7


def test_an_empty_forum_is_ordinary(new_database, kind):
    empty = Forum(new_database(kind), [])
    assert empty.run()["questions"] == 0
    assert empty.export() == empty.export("--clusters") == []
    empty.do("report", "report.html")
    assert "no questions" in empty.do("similar", "anything").stdout
    empty.add(example(1))
    assert empty.run()["new"] == 1


def test_odd_posts_are_ordinary_and_match_nothing(forum):
    forum.add(
        {"id": 50, "title": ""},
        {"id": 51, "title": None, "created_at": None},
        {"id": 52, "title": "🔥🔥"},
        {"id": 53, "title": "🎉"},
        {"id": 54, "title": "A very long log", "body": "<div>line 🚲 " * 80_000},
        {"id": 55, "title": "x" * 5000},
        {"id": 56, "title": "วิธีซ่อมยางรถจักรยาน"},
        {"id": 57, "title": "ราคาข้าวในตลาดวันนี้"},
        {"id": 58, "title": "'); DROP TABLE questions; -- %s :name \\"},
    )
    assert forum.run()["questions"] == 45
    assert forum.groups() == EXAMPLE_CLUSTERS


def test_text_ids_keep_their_case(new_database, kind):
    rows = [example(1, id="a"), example(15, id="A"), example(2, id="b\u00e9 🚲")]
    store = Site(new_database(kind))
    store.do("run", write_csv("questions.csv", rows))
    assert [(row["question_id"], row["original_id"]) for row in store.export()] == [("A", "a")]


def test_a_table_with_other_names(forum):
    forum.sql("CREATE VIEW threads AS SELECT id AS nr, title AS subject, body FROM questions")
    configure('[source]\ntable = "threads"\ncolumns = {id = "nr", title = "subject"}')
    forum.run()
    assert forum.groups() == EXAMPLE_CLUSTERS


def test_a_select_with_colons_and_percent_signs(forum):
    configure(
        "[source]\nurl_template = 'https://example.org/q/{id}'\n"
        "query = \"SELECT * FROM questions WHERE category LIKE 'rep%' AND title <> ' :x';\""
    )
    forum.run()
    assert forum.groups() == [{1, 15, 29}, {2, 11}, {5, 22}]
    assert "https://example.org/q/11" in [row["question_url"] for row in forum.export()]


def test_a_separate_store_needs_no_source_afterwards(lite, new_database, kind):
    store = Site(new_database(kind))
    lite.run("--store", store.url)
    assert lite.tables() == ["questions"]
    lite.sql("DROP TABLE questions")
    assert store.groups() == EXAMPLE_CLUSTERS
    assert (11, 2) in store.queue()


def test_the_summary_names_a_next_command_that_works(lite):
    result = dedup("run", lite.url)
    assert result.stderr == ""  # no progress bars without a terminal
    dedup(*result.stdout.rpartition("Next: dedup ")[2].split())
    assert read_csv("pairs.csv")
    assert dedup("run", lite.url, "--quiet").output == ""


def test_status_lists_the_runs(lite):
    lite.run()
    lite.run()
    status = facts("status", "--store", lite.url)
    assert [(run["status"], run["new"]) for run in status["runs"]] == [("done", 0), ("done", 36)]
    assert "36 questions, 7 clusters" in lite.do("status").stdout


def test_from_python():
    path = Path(write_csv("questions.csv", example_rows()))
    assert package.run(path).clusters == 7
    assert Site("dedup.db").groups() == EXAMPLE_CLUSTERS
    with pytest.raises(package.InputError, match="does not exist"):
        package.run("missing.csv")


@pytest.mark.parametrize("words", [["--help"], ["status"], ["export", "out.csv"]])
def test_light_commands_load_no_heavy_library(lite, words, monkeypatch):
    lite.run()
    monkeypatch.setenv("DEDUP_STORE", lite.url)
    command = [sys.executable, "-X", "importtime", "-m", "dedup", *words]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "click" in loaded
    assert not loaded & {"torch", "faiss", "pandas", "alembic"}


def test_a_command_loads_the_verdicts_once(lite, monkeypatch):
    lite.run()
    loads, load = [], verdicts.load
    monkeypatch.setattr(verdicts, "load", lambda db: loads.append(db) or load(db))
    lite.judge({(18, 3): "no", (15, 1): "yes"})
    lite.run("--full")
    for words in ("export out.csv", "export out.csv", "status", "report out.html", "evaluate"):
        lite.do(*words.split())
    assert len(loads) == 7
