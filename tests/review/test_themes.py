"""Themes: the questions that most people ask."""

from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from dedup import open_store
from dedup.clustering import themes
from dedup.review import charts
from tests.support import Site, dedup, example_rows, read_csv, write_csv

FLAT_TIRES = [
    ("Flat tire: how do I patch the tube?", "I have a puncture. How do I patch the tire's tube?"),
    ("How to fix a flat bike tire", "The tire is flat. How do I remove the tube and patch it?"),
]
OTHER_WORDS = ("Rode over a nail", "There was a hiss, and now the rear wheel has no air.")
BRAKES = ("Why are my disc brakes squealing?", "The disc brakes squeal loudly when I stop.")
REPOSTED = ("Selling a red tandem", "It has new wheels and a bell, and is as good as new.")


def grouped(similar, links, size=30):
    """Group unrelated rows, but for those that `similar` gives a sum of some axes."""
    vectors = np.eye(size, dtype=np.float32)
    for row, axes in similar.items():
        vectors[row] = np.bincount(axes, minlength=size)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    matrix = sparse.csr_array((list(links.values()), tuple(zip(*links, strict=True))), (size, size))
    return themes.group_questions(vectors, matrix + matrix.T)


def test_a_chain_of_look_alikes_falls_apart():
    chain = {row: [row, row + 1, row + 2, row + 3] for row in range(12)}
    groups = grouped(chain, {(row + 1, row): 0.9 for row in range(11)})
    assert max(map(len, groups)) <= 4


def test_pointers_join_questions_that_share_little_wording_but_not_those_that_share_none():
    similar = {row: [row, row, row, 20, 20] for row in range(5)}  # a cosine of 0.31
    assert grouped(similar, {(row, 0): themes.POINTER for row in range(1, 8)}) == [[0, 1, 2, 3, 4]]
    assert grouped(similar, {(row, 0): 0.1 for row in range(1, 8)}) == []


def test_verdicts_bind():
    same = {row: [0] for row in range(3)}
    links = {(1, 0): 0.9, (2, 0): 0.8, (2, 1): themes.REJECTED, (9, 8): themes.CONFIRMED}
    assert grouped(same, links) == [[0, 1], [8, 9]]


@pytest.mark.parametrize(
    ("titles", "body", "expected"),
    [
        (["Club ride, 3 March 2025", "Club ride, 7 April 2025", "Other"], "We meet at ten.", True),
        (["Version 2 released", "Announcement: a new app", "Why no release?"], "Any bugs?", True),
        (["Can't install 5.2", "Can't install 5.3", "Can't install 5.4"], "", False),
        (["Code 503 on display", "Code 504 on display"], "What does it mean?", False),
        (["Password reset", "Password reset", "Password reset"], "", False),
    ],
)
def test_announcements_are_told_from_questions(titles, body, expected):
    assert themes.is_series(titles, [body] * len(titles), authors=len(titles)) == expected


def test_a_few_authors_numbered_posts_are_a_series_whatever_their_bodies():
    titles = [f"Maintenance on {day} May" for day in range(1, 7)]
    assert themes.is_series(titles, ["Any problems?"] * 6, authors=3)


def test_the_label_is_a_typical_and_readable_title():
    titles = [
        "HELP",
        "Queue",
        "[SOLVED] Why is my query stuck in the queue?",
        "Stuck query, v8 AMI",
    ]
    assert themes.choose_label(titles) == "Why is my query stuck in the queue?"
    assert themes.choose_label(titles * 3, "Restarting workers", 5) == "Restarting workers"


def test_a_theme_grows_only_if_it_outgrows_the_forum_beyond_chance():
    cases = [(8, 10, 0.2), (8, 10, 0.7), (2, 3, 0.01), (0, 20, 0.2), (0, 4, 0.2)]
    assert [themes.trend(*case) for case in cases] == "growing steady steady fading steady".split()  # noqa: SIM905


def test_a_chart_spans_the_forums_life_and_ends_with_a_whole_period():
    first, last = datetime(2020, 1, 1), datetime(2023, 12, 31)
    bars = charts.period_bars([datetime(1970, 1, 1), datetime(2023, 11, 1), last], first, last)
    assert (len(bars), bars[0], bars[-1]) == (24, ("2020-01", 1, 0), ("2023-11", 2, 0))


def run_forum(*flags):
    """The example forum, with more of two questions, one person's reposts and a series."""
    rides = [
        (f"Club ride, {day} June 2025", "We meet at the station at ten.") for day in range(1, 7)
    ]
    more = [*FLAT_TIRES, OTHER_WORDS, BRAKES, *rides, *[REPOSTED] * 8]
    rows = example_rows() + [
        {"id": number, "created_at": datetime(2025, 7, number - 39), "title": title, "body": body}
        for number, (title, body) in enumerate(more, 40)
    ]
    for row in rows:
        row["author"] = "seller" if row["title"] == REPOSTED[0] else f"user {row['id']}"
        row["url"] = f"https://forum.example/t/{row['id']}"
    rows[0]["author"] = "user 29"
    rows[1]["title"] += " <img src=x>"
    dedup("run", write_csv("q.csv", rows), *flags)
    return Site("dedup.db")


def listed(*flags):
    dedup("themes", "themes.csv", *flags)
    return read_csv("themes.csv")


def test_themes_without_replies_are_ranked_by_askers_and_obey_verdicts():
    site = run_forum()
    tires, brakes = listed()
    assert list(tires)[:6] == [
        *("label", "askers", "questions", "answer_id", "answer_title", "question_ids")
    ]
    assert (tires["askers"], tires["question_ids"]) == ("4", "1 15 29 40 41")
    assert "flat" in tires["label"].lower()
    assert brakes["question_ids"] == "2 11 43"
    assert [row["question_ids"] for row in listed("--since", "2025-04-01")] == ["29 40 41"]
    frame = open_store("dedup.db").themes(limit=1)
    assert (list(frame), frame["askers"].tolist()) == (list(tires), [4])
    assert open_store("dedup.db").themes(since="2030-01-01").empty
    site.judge({(43, 11): "no"})
    assert listed() == [tires]


def test_a_pointer_brings_in_other_words_and_the_pages_show_the_answer(page):
    answer = "Lever the tire off, find the hole under water, and glue a patch over it."
    replies = [
        {"id": 1, "question_id": 15, "body": answer, "author": "helper"},
        {"id": 2, "question_id": 42, "body": "See https://forum.example/t/15", "author": "helper"},
    ]
    run_forum("--replies", write_csv("replies.csv", replies))
    tires = listed()[0]
    assert "42" in tires["question_ids"].split()
    assert (tires["answer_id"], tires["answer_excerpt"]) == ("15", answer)
    page.resize(360, 640)
    for command in ("themes", "report"):
        dedup(command, f"{command}.html")
        page.open(f"{command}.html")
        assert page.text(".themes h3") == tires["label"]
        assert len(page.find(".themes svg")) == len(page.find(".themes h3")) == 2
        assert answer in Path(f"{command}.html").read_text("utf-8")
        assert not page.find("img")
        assert page.overflow() == 0
