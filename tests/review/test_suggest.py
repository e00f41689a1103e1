"""What people see of suggestions: `dedup suggest`, `similar`, `evaluate` and the digest."""

from pathlib import Path

import pytest

import dedup as package
from dedup.errors import DedupError
from dedup.review import digest, notify
from tests.support import configure, facts, read_csv, refusal
from tests.threads import TITLES, Threads, day, link

ANSWER = "Tiles are rendered within minutes, but your browser caches them."
DIGEST = "[review]\nfolder = 'review'\nnotify = 'json://127.0.0.1'\ntop_up = 0\n"


@pytest.fixture
def threads(new_database):
    threads = Threads(new_database("sqlite"))
    threads.reply(1, ANSWER, accepted=1)
    threads.reply(4, f"See {link(1)}")
    threads.reply(6, f"See {link(1)}")
    threads.reply(8, "Anyone?", author="asker8")
    return threads


@pytest.fixture
def notices(monkeypatch):
    sent = []
    monkeypatch.setattr(notify, "send_notice", lambda _url, _title, body: sent.append(body))
    return sent


def suggested(threads, *flags):
    threads.do("suggest", "out.csv", *flags)
    return [(int(row["question_id"]), int(row["original_id"])) for row in read_csv("out.csv")]


def test_suggest_lists_each_questions_best_topics_with_their_answers(threads):
    threads.run()
    stored, queue = threads.suggestions(), threads.sql("SELECT * FROM dedup_exported")
    assert suggested(threads) == [(q, old) for q in range(8, 1, -1) for old in list(stored[q])[:3]]
    rows = read_csv("out.csv")
    assert list(rows[0])[:6] == [
        *("question_id", "original_id", "score"),
        *("question_title", "original_title", "answer_excerpt"),
    ]
    last = rows[-1]
    assert (last["original_title"], last["answer_excerpt"]) == (TITLES[0], ANSWER)
    assert (last["original_url"], last["answer_accepted"]) == (link(1), "yes")
    assert threads.sql("SELECT * FROM dedup_exported") == queue

    frame = package.open_store(threads.url).suggestions()
    assert list(frame.columns) == list(last)
    assert list(frame["original_id"]) == [row["original_id"] for row in rows]

    def questions(*flags):
        return [question for question, _ in suggested(threads, *flags)]

    assert questions("--top", 1, "--unanswered") == [8, 7, 5, 3, 2]
    assert questions("--top", 1, "--since", day(7).date()) == [8, 7]
    assert questions("--limit", 1) == [8, 8, 8]
    assert "1 to 10" in refusal("suggest", "out.csv", "--top", 11, "--store", threads.url)
    threads.do("suggest", "out.html")
    assert ANSWER in Path("out.html").read_text(encoding="utf-8")

    first, second, third, fourth, *_ = stored[8]
    threads.judge({(8, first): "no", (8, second): "related"})
    assert suggested(threads, "--limit", 1) == [(8, second), (8, third), (8, fourth)]


def test_similar_shows_the_answer_and_evaluate_needs_no_verdicts(threads):
    threads.run()
    assert ANSWER in threads.do("similar", "When are tiles rendered?", "--limit", 1).stdout

    best = {question: next(iter(threads.suggestions()[question])) for question in (4, 6)}
    result = facts("evaluate", "--store", threads.url)["pointers"]
    assert (result["questions"], result["hits"]["hit@10"]) == (2, 1)
    assert result["hits"]["hit@1"] == list(best.values()).count(1) / 2
    assert "Helpers pointed 2 questions" in threads.do("evaluate").stdout


def test_the_digest_lists_each_new_unanswered_question_once(threads, notices, monkeypatch):
    configure(DIGEST)
    threads.ask("How often are tiles rendered?")
    threads.run()
    assert ANSWER[:20] not in "".join(notices)

    configure(f"{DIGEST}digest = true")
    threads.run()
    notices.clear()
    waiting = threads.ask("How often are the tiles of the map rendered again, @everyone?")
    answered = threads.ask("How often do the map tiles get rendered again?")
    threads.reply(answered, "Daily.")
    unlike = threads.ask("Is pineapple allowed on pizza?")

    def fail(*_):
        raise DedupError("it is down")

    with monkeypatch.context() as patch:
        patch.setattr(notify, "send_notice", fail)
        assert "it is down" in threads.run()["warnings"][0]
    threads.run()
    threads.run()
    (notice,) = notices
    assert f" {link(waiting)}\nSee: {TITLES[0]} {link(1)}\nAnswer: {ANSWER}" in notice
    assert not any(text in notice for text in (link(answered), link(unlike), "@"))


def test_a_posts_text_takes_no_effect_in_a_notice():
    post = "<!here> @all [a](https://b.example) **c**\n# d `e` :smile: www.f.example /ban"
    assert digest.inert(post, 200) == (
        "＜!here＞ ＠all ［a］(https：／／b․example) ＊＊c＊＊ "  # noqa: RUF001
        "＃ d ｀e｀ ：smile: www․f․example ／ban"  # noqa: RUF001
    )
    assert digest.inert("Why is it slow? It isn't: try again.", 24) == "Why is it slow? It isn't…"
