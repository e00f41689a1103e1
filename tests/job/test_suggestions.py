"""The suggestions that a run stores: what they read, and that nights agree with a backfill."""

import random

import pytest

from dedup.job import plan, suggest
from dedup.models import bundle
from dedup.scoring import suggester, suggestion_weights
from dedup.store import open_store
from dedup.text.tfidf import CorpusStats
from tests.support import configure
from tests.threads import TITLES, Threads, day, link
from tests.toy_pairs import ACTS, FORMS, THINGS

RENDERING, ROAD, HOUSE, FOOTPATH = 1, 4, 6, 8


@pytest.fixture
def threads(new_database):
    threads = Threads(new_database("sqlite"))
    threads.reply(RENDERING, "Tiles are rendered within minutes, but your browser caches them.")
    threads.reply(2, "Use WGS84.")
    return threads


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for question, scores in expected.items():
        assert found[question] == pytest.approx(scores, abs=2e-4), question


def test_a_topic_that_like_questions_were_pointed_to_is_suggested(threads):
    threads.run()
    before = threads.suggestions()[FOOTPATH]
    for question in (ROAD, HOUSE):
        threads.reply(question, f"See {link(RENDERING)}")
    threads.run()
    after = threads.suggestions()[FOOTPATH]
    assert after[RENDERING] > 5 * before[RENDERING]
    assert RENDERING in list(after)[:2]
    assert sum(after.values()) < 1


def test_topics_are_found_through_replies_and_pointers_too(threads, monkeypatch):
    for search in ("BY_TOWER", "BY_REPLIES", "BY_POINTERS"):
        monkeypatch.setattr(suggester, search, 1)
    threads.reply(3, "A footpath stays invisible until it has a highway tag.")
    threads.reply(HOUSE, link(RENDERING))
    threads.run()
    assert threads.suggestions()[FOOTPATH].keys() == {HOUSE, 3, RENDERING}


def test_nothing_newer_than_a_question_feeds_its_score(threads):
    threads.run()
    before = threads.suggestions()
    # Its own replies, even if misdated, and others' from its very moment on.
    threads.reply(FOOTPATH, f"An invisible footpath? {link(2)}", created_at=day(0))
    threads.reply(HOUSE, f"An invisible footpath? {link(2)}", created_at=day(FOOTPATH))
    threads.reply(2, "An invisible footpath has the wrong datum.", created_at=day(20), accepted=1)
    threads.replies[1]["accepted"] = 1
    assert threads.run("--full")["suggested"] == len(TITLES)
    assert threads.suggestions() == before


def test_a_night_of_new_replies_loads_no_model(threads, monkeypatch):
    threads.run()
    monkeypatch.delattr(bundle, "load_ranker")
    threads.reply(ROAD, link(RENDERING), created_at=day(30))
    assert threads.run()["replies"] == 3


def test_without_replies_the_suggestions_are_the_pairs(new_database, kind):
    threads = Threads(new_database(kind))
    repost = threads.ask(TITLES[HOUSE - 1])

    def check():
        threads.run()
        found = threads.suggestions()
        assert found.pop(repost) == {HOUSE: 1} | found[HOUSE]
        pairs = {(new, old): score for new in found for old, score in found[new].items()}
        assert pairs | {(repost, HOUSE): 1} == threads.pairs()

    check()
    del threads.questions[ROAD]
    check()
    threads.reply(RENDERING, "Within minutes.")
    assert threads.run()["suggested"] == len(threads.questions)
    assert next(iter(threads.suggestions()[repost])) == HOUSE
    assert RENDERING in threads.suggestions()[repost]
    threads.replies.clear()
    check()


def test_the_policy_holds_for_suggestions(threads):
    configure("policy.within_category = true\npolicy.max_age_gap_days = 5")
    for number, row in threads.questions.items():
        row["category"] = "ab"[number % 2]
    threads.reply(2, "An invisible footpath has the wrong datum.")
    threads.reply(HOUSE, f"{link(2)} {link(5)}")
    threads.run()
    assert threads.suggestions()[FOOTPATH].keys() == {ROAD, HOUSE}


def test_the_reranker_feeds_the_score_and_can_be_taken_back(threads, tiny_transformer):
    threads.run()
    plain = threads.suggestions()
    threads.run("--reranker", tiny_transformer)
    assert threads.suggestions()[FOOTPATH] != plain[FOOTPATH]
    reranked = threads.suggestions()
    added = threads.reply(3, "A footpath stays invisible until it has a highway tag.")
    threads.run()
    assert threads.suggestions()[FOOTPATH][3] > reranked[FOOTPATH][3]
    del threads.replies[added]
    threads.run("--reranker", "none")
    assert threads.suggestions() == plain


def random_title(draw):
    return draw.choice(FORMS).format(draw.choice(ACTS), draw.choice(THINGS))


def random_reply(threads, draw):
    question = draw.choice(list(threads.questions))
    body = f"{random_title(draw)} {link(draw.randint(1, question)) * (draw.random() < 0.4)}"
    author = draw.choice(["helper", f"asker{question}"])
    threads.reply(question, body, author=author, created_at=day(question + draw.expovariate(0.3)))


def random_change(threads, draw, hidden):
    question, reply = draw.choice(list(threads.questions)), draw.choice(list(threads.replies))
    match draw.randrange(8):
        case 0:
            threads.ask(random_title(draw))
        case 1:
            threads.questions[question]["title"] = draw.choice([random_title(draw), "?"])
        case 2:
            threads.questions[question]["author"] = "helper"
        case 3 if question < max(threads.questions):
            hidden[question] = threads.questions.pop(question)
        case 4:
            del threads.replies[reply]
        case 5:
            threads.replies[reply]["body"] = random_title(draw)
        case _:
            random_reply(threads, draw)


def test_nights_give_the_suggestions_of_a_backfill(new_database, monkeypatch):
    fixed = CorpusStats.fit_titles(TITLES)
    monkeypatch.setattr(CorpusStats, "fit", lambda *_, **__: fixed)
    monkeypatch.setattr(plan, "_frozen", lambda _, model, __: {"model": model, "size": 60})
    for search in ("BY_TOWER", "BY_REPLIES", "BY_POINTERS"):
        monkeypatch.setattr(suggester, search, 3)
    configure("match.candidates = 1")  # so that few questions are redone merely for their pairs
    draw, hidden = random.Random(0), {}
    threads = Threads(new_database("sqlite"), [f"{random_title(draw)} {n}" for n in range(60)])
    for _ in range(80):
        random_reply(threads, draw)
    threads.run()
    for _ in range(4):
        for _ in range(4):
            random_change(threads, draw, hidden)
        threads.run()
        # A removed question keeps its place among the others, so compare once it is back.
        threads.questions |= hidden
        hidden.clear()
        threads.run()
        backfill = Threads(new_database("sqlite"))
        backfill.questions, backfill.replies = threads.questions, threads.replies
        backfill.run()
        assert_same(threads.suggestions(), backfill.suggestions())

    threads.reply(1, "Nobody else says zeppelin.")
    assert 0 < threads.run()["suggested"] < len(threads.questions) / 2


def test_a_killed_run_goes_on_with_the_questions_that_are_left(threads, monkeypatch):
    def die_after_one_batch(*given):
        return suggest_batch(*given) if given[-1][0] == 0 else 1 / 0

    suggest_batch = suggest._suggest_batch
    monkeypatch.setattr(suggest, "BATCH_SIZE", 5)
    monkeypatch.setattr(suggest, "_suggest_batch", die_after_one_batch)
    with pytest.raises(ZeroDivisionError):
        threads.run()
    monkeypatch.setattr(suggest, "_suggest_batch", suggest_batch)
    assert threads.run()["suggested"] == len(TITLES) - 5


def test_own_weights_score_only_the_questions_after_their_pointers(new_database, monkeypatch):
    """Here helpers point to the topic just before, whatever it is about."""
    monkeypatch.setattr(suggestion_weights, "FIRST_REFIT", 30)
    draw = random.Random(0)
    threads = Threads(new_database("sqlite"), [f"{random_title(draw)} {n}" for n in range(38)])
    for question in range(2, 38):
        threads.reply(question, link(question - 1))
    threads.run()
    refitted = threads.suggestions()
    with open_store(threads.url) as store:
        (fit,) = store.load_metadata().suggestion_fits
    assert (fit["labels"], fit["first_question"][0]) == (30, "32")

    monkeypatch.setattr(suggest, "refit", lambda _: None)
    threads.run("--full")
    shipped = threads.suggestions()
    assert all(refitted[question] == shipped[question] for question in range(2, 32))
    assert all(refitted[q][q - 1] > 2 * shipped[q].get(q - 1, 0) for q in range(32, 39))
