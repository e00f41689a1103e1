from datetime import datetime
from operator import itemgetter

import pytest

from dedup.sources.sql import SqlSource
from tests.support import EXAMPLE_CLUSTERS, Forum, configure, dedup, example, example_rows, reworded


@pytest.mark.parametrize(
    ("policy", "groups"),
    [
        ("include_categories = ['Gear', 'fit']", [{3, 18}, {4, 25}]),
        ("exclude_categories = ['repair', 'gear', 'fit']", [{6, 27}, {13, 31}]),
        ("ignore_titles = ['^(how|which) ', 'BRAKES']", [{6, 27}]),
        ("max_age_gap_days = 60", [{1, 15}, {2, 11}]),
    ],
)
def test_what_the_policy_leaves(lite, policy, groups):
    configure(f"[policy]\n{policy}")
    lite.run()
    assert lite.groups() == groups


def test_a_category_that_is_left_out_never_reaches_the_store(lite):
    configure("[policy]\nexclude_categories = ['travel']")
    lite.run()
    assert "Budapest" not in str(lite.dump())


def test_matching_within_a_category(lite):
    lite.add(example(7, id=40, category="fit"), example(7, id=41, category="fit"))
    lite.edit(11, category="gear")
    lite.run()
    assert {7, 40, 41} in lite.groups()
    configure("[policy]\nwithin_category = true")
    lite.run()
    assert lite.groups() == [group for group in EXAMPLE_CLUSTERS if 2 not in group] + [{40, 41}]
    lite.edit(2, category="gear")
    lite.run()
    assert {2, 11} in lite.groups()


def test_a_recent_copy_is_found_when_its_original_is_too_old(lite):
    lite.add(example(7, id=40, created_at=datetime(2026, 1, 1)))
    lite.add(reworded(7, id=41, created_at=datetime(2026, 1, 2)))
    configure("[policy]\nmax_age_gap_days = 10")
    lite.run()
    assert lite.queue() == [(41, 40)]


TEMPLATE = """Hello everyone,

### Before you post
- [x] I have searched the forum and found no thread about my problem.
- [x] I have read the workshop manual and the list of frequent questions.
- [x] I understand that advice given here comes without any warranty.

**Describe the problem:** {}

Thanks in advance for any help! Sent from my phone using the forum app."""


def test_a_template_does_not_make_posts_alike(new_database):
    rows = [
        row | {"title": f"[SOLVED] {row['title']}", "body": TEMPLATE.format(row["body"] or "")}
        for row in example_rows()
        if row["id"] not in (15, 33)
    ]
    forum = Forum(new_database("sqlite"), rows)
    forum.run()
    assert forum.groups() == [group - {15} for group in EXAMPLE_CLUSTERS]


def test_an_excerpt_is_not_spent_on_the_template(new_database):
    rows = [row | {"body": TEMPLATE.format(row["body"] or "")} for row in example_rows()]
    forum = Forum(new_database("sqlite"), rows)
    forum.run()
    excerpts = [row["question_excerpt"] for row in forum.export()]
    assert any(excerpt.startswith("Describe the problem: ") for excerpt in excerpts)
    assert not any("…" in excerpt and "manual" in excerpt for excerpt in excerpts)


def test_posts_that_are_only_a_label_and_a_picture_are_no_duplicates(lite):
    for number in (40, 41):
        lite.add(
            {"id": number, "title": "[BUG]", "body": f"![image](https://example.org/{number})"}
        )
    lite.run()
    assert not [pair for pair in lite.pairs() if 41 in pair]


def test_a_template_left_blank_does_not_make_posts_alike(lite):
    untouched = (7, 8, 9, 14, 16, 17, 19, 21)
    for number in untouched:
        lite.edit(number, body=TEMPLATE.format(""))
    lite.run()
    assert max(score for pair, score in lite.pairs().items() if pair[0] in untouched) < 0.1


@pytest.mark.parametrize(
    ("original", "renumbered", "rewording"),
    [
        (
            "App crashes on startup after upgrading to version 4.2",
            "App crashes on startup after upgrading to version 5.1",
            "After the upgrade to version 4.2 the app crashes when starting",
        ),
        (
            "Why does the installer fail with error 1603?",
            "Why does the installer fail with error 2755?",
            "Installer fails with error 1603, what is the cause?",
        ),
        (
            "Is the service down on 2025-03-01?",
            "Is the service down on 2025-04-17?",
            "Was the service down on 2025-03-01 for anyone else?",
        ),
    ],
)
def test_another_number_ranks_below_a_rewording(lite, original, renumbered, rewording):
    titles = enumerate([original, renumbered, rewording], 40)
    lite.add(*({"id": number, "title": title} for number, title in titles))
    lite.run()
    best = {
        question: score for (question, _), score in sorted(lite.pairs().items(), key=itemgetter(1))
    }
    assert lite.pairs()[42, 40] > best[41]
    assert (41, 40) not in lite.queue()


@pytest.mark.parametrize(
    "title",
    [
        "¿Cómo puedo arreglar una rueda pinchada en mi bicicleta?",
        "Warum quietschen meine Scheibenbremsen bei Regen so laut?",
        "Comment régler la hauteur de ma selle pour un long trajet ?",
        "自転車のパンクを修理する方法を教えてください",
    ],
)
def test_a_forum_in_another_language_gets_a_warning(lite, title):
    assert lite.run()["warnings"] == []
    lite.add(*({"id": n, "title": f"{title} {n}"} for n in range(100, 140)))
    assert "not in English" in dedup("run", lite.url, "--quiet").stderr


def test_a_category_that_the_engine_lists_may_be_excluded_before_it_has_posts(lite, monkeypatch):
    monkeypatch.setattr(SqlSource, "category_names", lambda _: {"Staff"})
    configure("policy.exclude_categories = ['staff']")
    assert lite.run()["warnings"] == []
