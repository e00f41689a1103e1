"""What only a large forum gets, tried on small ones: the index, the cache and light nights."""

import shutil
from datetime import datetime
from pathlib import Path

import pytest

from dedup.job import publish
from dedup.retrieval import ivfpq, retriever, vectors
from dedup.retrieval.ivfpq import IvfPqIndex
from dedup.sources import rows
from dedup.store import cache, encodings, open_store, questions
from tests.job.victim import pretend_large
from tests.support import EXAMPLE_CLUSTERS, Forum, configure, example, facts, refusal, reworded
from tests.toy_forum import toy_forum

LATER = datetime(2030, 1, 1)


@pytest.fixture(autouse=True)
def _large(monkeypatch):
    pretend_large(monkeypatch.setattr)


@pytest.fixture
def calls(monkeypatch):
    """Notes the arguments of each call to a function."""

    def watch(owner, name):
        seen, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: seen.append(a) or function(*a, **k))
        return seen

    return watch


def cache_files():
    return sorted(Path().glob("**/*.dedup-cache/*"))


def test_the_index_is_built_once_and_finds_what_exact_search_does(new_database, monkeypatch, calls):
    monkeypatch.setattr(ivfpq, "MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(vectors, "MAX_PARTIAL_SHARE", 0.5)
    forum, _ = toy_forum(new_database("sqlite"), 1500)
    built = calls(IvfPqIndex, "build")
    forum.run()

    fetched, (title,) = (
        calls(encodings, "load_batches"),
        forum.sql("SELECT title FROM questions")[700],
    )
    forum.add({"id": 2000, "title": f"{title} please", "created_at": LATER})
    assert forum.run()["pairs_scored"] == 20
    assert 10 < sum(len(digests) for _, _, digests in fetched) < 300

    forum.add({"id": 2001, "title": f"{title} please now", "created_at": LATER})
    forum.edit(300, title=f"{title} now")
    forum.delete(*range(200, 220))
    forum.run()
    indexed = set(forum.queue())
    assert {(2001, 2000), (701, 300)} <= indexed
    assert len(built) == 1

    configure("match.search = 'exact'")
    forum.run()
    exact = set(forum.queue())
    assert len(indexed & exact) > 0.98 * len(exact)
    assert len(built) == 1


def test_a_few_changes_are_searched_without_saving_the_index(new_database, monkeypatch, calls):
    monkeypatch.setattr(ivfpq, "MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(vectors, "MAX_PARTIAL_SHARE", 0.9)
    forum, _ = toy_forum(new_database("sqlite"), 1500)
    forum.run()
    saved, titles = calls(IvfPqIndex, "state"), dict(forum.sql("SELECT id, title FROM questions"))
    for number, title in enumerate(
        ["Why is my violin out of tune?", "Why is a violin out of tune?"]
    ):
        forum.add({"id": 2000 + number, "title": title, "created_at": LATER})
        forum.delete(10 + number)
        forum.run()
    assert (2001, 2000) in forum.pairs()
    assert not saved

    def best(text):
        return facts("similar", text, "--limit", 1, "--store", forum.url)["matches"][0]["title"]

    fetched = calls(encodings, "load_batches")
    assert "violin" in best("violin out of tune")
    assert best(titles[700]) == titles[700]
    assert max(len(digests) for _, _, digests in fetched) < 300

    forum.delete(*range(100, 120))
    forum.add({"id": 2002, "title": "Who won at Hastings?", "created_at": LATER})
    forum.run()
    assert len(saved) == 1


@pytest.mark.parametrize("policy", ["", "within_category = true", "max_age_gap_days = 900"])
def test_similar_finds_by_the_index_what_it_finds_without(lite, calls, policy):
    lite.sql("UPDATE questions SET category = 'Large' WHERE id < 30")
    lite.add(example(1, id=40, category="Large"), example(1, id=41, category="Small"))
    configure(f"[policy]\n{policy}")
    lite.run()
    restored, built = calls(IvfPqIndex, "restore"), calls(IvfPqIndex, "build")
    words = "similar", example(1)["title"], "--limit", 5, "--store", lite.url
    indexed = facts(*words)
    configure(f"match.search = 'exact'\n[policy]\n{policy}")
    assert facts(*words) == indexed
    assert (len(restored), built) == ("within" not in policy, [])
    assert {"1", "40", "41"} <= {match["id"] for match in indexed["matches"]}


def test_evaluate_reads_no_text_and_few_records(new_database, monkeypatch, calls):
    monkeypatch.setattr(ivfpq, "MAX_EXACT_ROWS", 100)
    forum, _ = toy_forum(new_database("sqlite"), 1500)
    (title,) = forum.sql("SELECT title FROM questions WHERE id = 700")[0]
    forum.add({"id": 2000, "title": f"{title} please", "created_at": LATER})
    forum.run()
    forum.judge({(2000, 700): "yes"})
    built, read = calls(IvfPqIndex, "build"), calls(questions, "texts")
    fetched = calls(encodings, "load_batches")
    result = facts("evaluate", "--store", forum.url)
    assert (result["questions"], result["duplicates"], result["lost_in_retrieval"]) == (1, 1, 0)
    assert sum(len(digests) for _, _, digests in fetched) < 300
    assert built == read == []


def test_nights_with_a_cache_end_as_those_without(forum, new_database, monkeypatch):
    def live(site):
        site.run()
        site.judge({(18, 3): "no"})
        site.add(reworded(2, id=40), example(7, id=41), {"id": 42, "title": "?!"})
        site.edit(4, **reworded(32))
        site.edit(5, created_at=LATER)
        site.edit(29, votes=99)
        site.delete(1)
        first = site.run()
        site.add(example(1))
        site.delete(40)
        counts = [(run["new"], run["changed"], run["removed"]) for run in (first, site.run())]
        return counts, site.pairs(), site.clusters(), site.sql("SELECT * FROM dedup_clusters")

    configure("store.cache = 'kept.dedup-cache'")
    *cached, heads = live(forum)
    assert len(list(Path("kept.dedup-cache").glob("*/*"))) == 3
    monkeypatch.setattr(cache, "MIN_QUESTIONS", 1000)
    monkeypatch.setattr(retriever, "MIN_ROWS_FOR_IVFPQ", 1000)
    monkeypatch.setattr(publish, "INCREMENTAL_SHARE", -1)
    *plain, plain_heads = live(Forum(new_database("sqlite")))
    assert cached == plain
    assert sorted(heads) == sorted(plain_heads)


def test_only_rows_that_changed_are_parsed(lite, calls):
    lite.run()
    parsed = calls(rows, "Question")
    lite.edit(7, votes=9)
    assert lite.run()["changed"] == 1
    assert [fields[0] for fields in parsed] == ["7"]


def test_new_settings_reach_rows_that_did_not_change(lite):
    lite.run()
    links = "source.url_template = 'https://forum.example.org/{id}'"
    configure(links)
    assert lite.run()["changed"] == 36
    configure(f"{links}\npolicy.ignore_titles = ['tire']")
    assert lite.run()["removed"] > 0


def test_a_second_question_with_a_known_id_is_refused():
    Path("q.csv").write_text("id,title\n1,How do I fix a tire?\n2,Where can I camp?\n")
    facts("run", "q.csv")
    with Path("q.csv").open("a") as file:
        file.write("1,Something else\n")
    assert "Two different questions have the id 1" in refusal("run", "q.csv")


@pytest.mark.parametrize("harm", ["deleted", "cut", "flipped", "outdated"])
def test_a_harmed_cache_is_made_again(lite, harm):
    lite.run()
    old = {file: file.read_bytes() for file in cache_files()}
    lite.add(reworded(2, id=40))
    lite.run()
    assert len(old) == 3
    for file, outdated in old.items():
        data = file.read_bytes()
        if harm == "deleted":
            file.unlink()
        else:
            harmed = {"cut": data[:30], "flipped": data[:-1] + bytes([data[-1] ^ 1])}
            file.write_bytes(harmed.get(harm, outdated))
    lite.add(reworded(3, id=41))
    lite.delete(40)
    summary = lite.run()
    assert (summary["new"], summary["changed"], summary["removed"]) == (1, 0, 1)
    assert lite.groups() == [group | {41} if 3 in group else group for group in EXAMPLE_CLUSTERS]
    assert cache_files() == sorted(old)


def test_a_cached_index_with_other_columns_is_made_again(lite):
    lite.run()
    with open_store(lite.url) as store:
        files = cache.Cache(store, None)
        columns = dict(files.load(cache.QUESTION_INDEX))
        columns["moments"] = columns.pop("times")  # as release 0.1.0 named it
        files.save(cache.QUESTION_INDEX, columns, 36)
    lite.add(reworded(3, id=41))
    assert lite.run()["new"] == 1
    assert {3, 18, 41} in lite.groups()


def test_a_store_from_a_backup_does_not_trust_a_newer_cache(lite):
    facts("run", lite.url, "--store", "own.db")
    shutil.copy("own.db", "backup.db")
    lite.add(reworded(2, id=40))
    facts("run", lite.url, "--store", "own.db")
    shutil.copy("backup.db", "own.db")
    assert facts("run", lite.url, "--store", "own.db")["new"] == 1


def test_a_cache_that_cannot_be_written_only_warns(lite):
    Path("taken").touch()
    configure("store.cache = 'taken'")
    assert lite.do("run", lite.url).stderr.count("Set store.cache") == 1
    assert lite.groups() == EXAMPLE_CLUSTERS


def test_drop_deletes_the_cache(lite):
    lite.run()
    assert cache_files()
    lite.do("drop", "--yes")
    assert not list(Path().glob("*.dedup-cache"))


def test_a_night_clusters_as_a_whole_run_does(new_database):
    forum, _ = toy_forum(new_database("sqlite"), 600)
    forum.run()
    before, titles = forum.groups(), forum.sql("SELECT title FROM questions")[::60]
    forum.add(*({"id": 700 + n, "title": f"{title} now"} for n, (title,) in enumerate(titles)))
    forum.delete(*range(5, 600, 100))
    threshold = forum.run()["threshold"]
    nightly = forum.groups()
    forum.run("--threshold", threshold + 0.01)
    forum.run("--threshold", threshold)
    assert nightly != before
    assert nightly == forum.groups()
