"""One source against another, from the command line and from Python."""

import csv
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import dedup
from tests.support import dedup as command
from tests.support import facts, refusal, write_csv

FLAT, GLOVES = (
    "How do I fix a flat tire on a road bike?",
    "Which gloves are warm enough for winter?",
)
REWORDED, VISA = "How can I fix a flat tire on my road bike?", "Do I need a visa for Canada?"


def write(name, year, *titles, **more):
    rows = [{"id": n, "title": t, "created_at": year, **more} for n, t in enumerate(titles, 1)]
    return write_csv(name, rows)


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def test_each_new_question_gets_its_best_old_ones_whatever_the_ids_and_dates():
    new = write("new.csv", 2001, VISA, REWORDED, GLOVES, GLOVES, "???")
    old = write("old.csv", 2020, GLOVES, "Best saddle for touring?", FLAT, GLOVES)
    summary = facts("compare", new, old, "out.csv", "--top", "2")
    assert [summary[key] for key in ("new", "old", "flagged", "pairs")] == [4, 4, 3, 8]
    rows = rows_of("out.csv")
    flagged = [row["question_id"] + row["original_id"] for row in rows if row["flagged"]]
    assert flagged == ["31", "34", "41", "44", "23"]
    assert (rows[4]["question_title"], rows[4]["original_title"]) == (REWORDED, FLAT)
    assert [row["question_id"] for row in rows[6:]] == ["1", "1"]
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv", "old.csv", "out.csv"]


def test_each_side_may_have_a_config_and_private_rows_stay_out():
    write("new.csv", 2001, FLAT, VISA)
    Path("old.csv").write_text(
        f"no,subject,category,private\n7,{FLAT},Staff,0\n8,{FLAT},Help,1\n9,{REWORDED},Help,0\n"
    )
    Path("old.toml").write_text(
        "source.url = 'old.csv'\nsource.columns = {id = 'no', title = 'subject'}\n"
        "policy.exclude_categories = ['Staff']"
    )
    command("compare", "new.csv", "old.toml", "out.html", "--threshold", "0.5")
    page = Path("out.html").read_text()
    assert (page.count(FLAT), page.count(REWORDED), page.count(VISA)) == (1, 1, 0)


def test_what_cannot_be_compared_is_refused():
    new, empty = write("new.csv", 2001, FLAT), Path("empty.csv")
    empty.write_text("id,title\n")
    Path("twice.csv").write_text("id,title\n1,a\n1,b\n")
    assert "one of the two sources" in refusal("compare", new, empty, new)
    assert "empty.csv has no public questions" in refusal("compare", new, empty, "out.csv")
    assert "have the id 1" in refusal("compare", new, "twice.csv", "out.csv")
    with closing(sqlite3.connect("forum.db")) as db:
        db.execute("CREATE TABLE questions (id, title, private)")
    assert "source.where" in refusal("compare", new, "forum.db", "out.csv")
    assert not Path("out.csv").exists()


def test_frames_keep_their_own_ids_and_no_new_question_changes_anothers_score():
    old = pd.DataFrame({"id": ["a", "b"], "title": [GLOVES, FLAT]})
    found = dedup.find_duplicates([REWORDED] * 5 + [VISA, VISA], against=old)
    assert found[["question_id", "original_id"]].values.tolist() == [[n, "b"] for n in range(5)]
    alone = dedup.find_duplicates([REWORDED], against=old, threshold=0)
    assert alone["original_id"].tolist() == ["b", "a"]
    assert found["score"].tolist() == pytest.approx([alone["score"][0]] * 5, abs=2e-4)
    assert dedup.find_duplicates([FLAT], against=[]).empty
    with pytest.raises(dedup.InputError, match=r"^against: The DataFrame has no column 'title'"):
        dedup.find_duplicates([FLAT], against=old[["id"]])


def test_within_category():
    new = pd.DataFrame({"title": FLAT, "category": ["road", "none"]})
    old = pd.DataFrame({"title": [FLAT, FLAT, REWORDED], "category": ["city", "road", "city"]})
    found = dedup.find_duplicates(new, against=old, within_category=True, threshold=0)
    assert found.values.tolist() == [[0, 1, 1]]


def test_given_pairs_are_scored_each_by_itself():
    pairs = [(REWORDED, FLAT), (VISA, FLAT), (FLAT, FLAT), ("", None)]
    same, different, identical, empty = scores = dedup.score_pairs(pairs)
    assert different < 0.2 < 0.6 < same < identical == 1 and empty == 0
    frame = pd.DataFrame({"id": [7], "Question1": REWORDED, "Question2": FLAT})
    assert dedup.score_pairs(frame) == pytest.approx(scores[:1], abs=2e-4)
    assert not len(dedup.score_pairs([]))


@pytest.mark.parametrize("pairs", [(FLAT, VISA), [(FLAT, 7)], [(FLAT, VISA, FLAT)], None])
def test_what_is_no_pair_is_refused(pairs):
    with pytest.raises(dedup.InputError, match=r"[pP]air"):
        dedup.score_pairs(pairs)
