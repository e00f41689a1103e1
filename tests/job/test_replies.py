import pytest

from dedup.sources import RepliesWithheldError, Source
from dedup.store import open_store, replies
from tests.support import configure, refusal
from tests.threads import Threads, day, link


@pytest.fixture
def threads(new_database):
    return Threads(new_database("sqlite"))


def stored(threads):
    """Each topic's answer, and the pointers."""
    with open_store(threads.url) as store, store.reading() as db:
        answers = replies.answers(db, map(str, threads.questions))
        pointers = {(int(new), int(old)) for new, old, _ in replies.pointers(db)}
    return {int(topic): answer.excerpt for topic, answer in answers.items()}, pointers


def test_the_store_follows_the_sources_replies(new_database, kind):
    threads = Threads(new_database(kind))
    threads.reply(1, "<p>Within <b>minutes</b>, mostly ☺</p>")
    edited = threads.reply(4, f"See {link(2)}.")
    deleted = threads.reply(6, f"A secret: {link(1)}")
    threads.reply(7, "Another secret")
    threads.run()
    answers, pointers = stored(threads)
    assert (answers[1], pointers) == ("Within minutes, mostly ☺", {(4, 2), (6, 1)})

    threads.replies[edited]["body"] = f"Wrong link, sorry: {link(1)}"
    del threads.replies[deleted], threads.questions[7]
    threads.run()
    answers, pointers = stored(threads)
    assert (answers.keys(), pointers) == ({1, 4}, {(4, 1)})
    assert not {"secret", "helper"} & set(str(threads.dump()).replace("'", " ").split())

    threads.replies.clear()
    threads.run()
    assert threads.sql("SELECT * FROM dedup_reply_links") == []
    assert stored(threads) == ({}, set())


def test_a_pointer_leads_to_an_older_topic_and_is_not_the_askers(threads):
    threads.reply(4, f"{link(1)} and {link(4)} and {link(6)} and {link(99)}")
    threads.reply(4, f"As I said: {link(1)}/3")
    threads.reply(5, link(1), author="asker5")
    threads.reply(6, f"[quote]{link(2)}[/quote] https://other.example/t/3")
    threads.run()
    assert stored(threads)[1] == {(4, 1)}


def test_the_answer_is_the_accepted_reply_or_a_full_one_by_someone_else(threads):
    full = "Open the settings, and press the red button at the bottom."
    for topic in (1, 2):
        threads.reply(topic, "Which browser do you use? Does it happen in another one too?")
        threads.reply(topic, "I have the same problem, and I have tried everything since Monday.")
        threads.reply(topic, full)
    threads.reply(2, "Restart it.", author="asker2", accepted=1)
    threads.reply(3, "Can nobody help me with this.", author="asker3")
    threads.run()
    assert stored(threads)[0] == {1: full, 2: "Restart it."}


def test_replies_to_unknown_questions_are_counted_unless_the_policy_left_them_out(threads):
    configure("[policy]\nignore_titles = ['bakery']")
    for topic in (1, 5, 98, 98, 99):
        threads.reply(topic, "An answer")
    (warning,) = threads.run()["warnings"]
    assert warning.startswith("3 replies were left out")
    assert warning.endswith("98, 99.")
    assert stored(threads)[0].keys() == {1}


def test_a_faulty_file_of_replies_changes_nothing(threads):
    for number in range(30):
        threads.reply(1, f"Answer {number}")
    threads.run()
    before, good = threads.dump(), dict(threads.replies)
    threads.ask("A new question")
    twice = good[2] | {"body": "Other words"}
    for rows, cause in (
        (good | {31: twice}, "Two different replies have the id 2."),
        (good | {31: twice | {"id": 31}, 32: good[3] | {"id": 31}}, "have the id 31."),
        ({1: good[1]}, "lacks 29 of the store's 30 replies"),
    ):
        threads.replies = rows
        assert cause in refusal(*threads.command())
    assert threads.dump() | {"dedup_runs": []} == before | {"dedup_runs": []}


def test_unchanged_replies_are_not_cleaned_again(threads, monkeypatch):
    threads.reply(1, "An answer")
    threads.run()
    cleaned = []
    monkeypatch.setattr("dedup.job.replies.read_reply", lambda b, _: cleaned.append(b) or (b, []))
    threads.reply(2, "A new answer", created_at=day(30))
    threads.run()
    assert cleaned == ["A new answer"]


def test_replies_that_cannot_be_read_tonight_stay(threads, monkeypatch):
    def withhold(*_):
        raise RepliesWithheldError("GRANT SELECT ON posts")

    threads.reply(1, "An answer")
    threads.run()
    monkeypatch.setattr(Source, "replies", withhold)
    assert threads.run()["warnings"] == ["GRANT SELECT ON posts"]
    assert stored(threads)[0] == {1: "An answer"}
