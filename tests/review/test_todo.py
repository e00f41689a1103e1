"""From a confirmed pair to a closed topic."""

from pathlib import Path

import dedup as package
from tests.support import configure, example, read_csv, refusal, write_csv

LINKS = 'source.url_template = "https://forum.example/q/{id}"\n'


def todo(forum):
    forum.do("todo", "todo.csv")
    return [(int(row["question_id"]), int(row["original_id"])) for row in read_csv("todo.csv")]


def prepare(forum):
    forum.sql(
        "ALTER TABLE questions ADD closed INTEGER",
        "UPDATE questions SET answered = (id IN (11, 3)), votes = 0",
    )


def test_the_answered_topic_is_kept_and_a_row_leaves_once_the_forum_has_acted(forum):
    prepare(forum)
    forum.run()
    assert todo(forum) == []
    confirmed = [(11, 2), (18, 3), (29, 15), (15, 1), (22, 5), (27, 6)]
    forum.judge(dict.fromkeys(confirmed, "yes") | {(25, 4): "related", (31, 13): "no"})
    assert todo(forum) == [(29, 1), (27, 6), (22, 5), (18, 3), (15, 1), (2, 11)]

    # 3 is closed as solved, and 5 in favour of the newer 22.
    forum.sql("UPDATE questions SET closed = 1 WHERE id IN (2, 3, 5)")
    forum.delete(15)
    forum.run()
    forum.do("import", write_csv("closed.csv", [{"duplicate_id": 27, "original_id": 6}]))
    assert todo(forum) == [(29, 1), (18, 3)]


def test_the_reply_takes_the_configs_wording_and_the_api_gives_the_same_rows(lite):
    configure(LINKS + "review.reply = 'See {title} ({url})'")
    lite.edit(2, title="Why do {id} brakes squeal?", answered=True, votes=99)
    lite.run()
    lite.judge({(11, 2): "yes"})
    todo(lite)
    (row,) = read_csv("todo.csv")
    assert row["reply"] == "See Why do {id} brakes squeal? (https://forum.example/q/2)"
    assert row["question_url"] == "https://forum.example/q/11"
    frame = package.open_store(lite.url).todo("See {title} ({url})")
    assert (list(frame), frame["reply"].tolist()) == (list(row), [row["reply"]])
    configure("review.reply = 'See {link}'")
    assert "{link} stands for nothing" in refusal("todo", "-", "--store", lite.url)


def test_a_pair_goes_from_the_page_to_the_list_and_leaves_when_the_forum_closes_it(page, lite):
    prepare(lite)
    lite.sql("UPDATE questions SET answered = 0")
    configure(LINKS + "review.folder = 'review'\nreview.format = 'html'")
    page.open(lite.run()["sheet"])
    assert not Path("review/todo.html").exists()
    newer, older = page.pair()
    page.press("y")
    page.save("review/saved.csv")
    assert lite.run()["warnings"] == []

    page.open("review/todo.html")
    assert page.texts("table a") == [example(newer)["title"], example(older)["title"]]
    assert f"https://forum.example/q/{older} " in page.copied_by("table button")
    lite.sql(f"UPDATE questions SET closed = 1 WHERE id = {newer}")
    lite.run()
    page.open("review/todo.html")
    assert not page.find("table a")
