"""Any history of nights ends with the scores of one backfill, but for what was frozen."""

import random
import shutil
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count

import numpy as np
import pytest
import sqlalchemy as sa

from dedup.config import load_config
from dedup.job import displace, encode, rerank
from dedup.job.pipeline import run_job
from dedup.models.bundle import load_model, save_model
from dedup.models.info import Adaptation
from dedup.records import Text
from dedup.text.tfidf import CorpusStats
from tests.support import Site, configure
from tests.toy_forum import PLACES, toy_forum

SIZE = 60
SETTINGS = [
    "match.candidates = 3",
    "match.shortcuts = false",
    "policy.within_category = true",
    "policy.max_age_gap_days = 30",
    "learn.auto = true",
    "match.rerank_since = 2024-02-01",
]


class KilledError(Exception):
    pass


@contextmanager
def killed_at(commit):
    commits = count()

    def stop(_):
        if next(commits) >= commit:
            raise KilledError

    sa.event.listen(sa.Engine, "commit", stop)
    try:
        with suppress(KilledError):
            yield
    finally:
        sa.event.remove(sa.Engine, "commit", stop)


class History:
    """A forum that changes at random, and can take every change back."""

    def __init__(self, url, seed, flags):
        self.forum, _ = toy_forum(url, SIZE)
        self.draw, self.flags, self.hidden, self.verdicts = random.Random(seed), flags, {}, set()
        self.first, self.new_ids = self.rows(), count(SIZE + 1)
        self.configure("")

    def rows(self):
        found = self.forum.sql("SELECT id, title, category, created_at FROM questions")
        return {
            n: {"id": n, "title": title, "category": kind, "created_at": datetime.fromisoformat(at)}
            for n, title, kind, at in found
        }

    def configure(self, setting):
        configure(setting if "candidates" in setting else f"match.candidates = 4\n{setting}")

    def run(self, **flags):
        return run_job(load_config(source=self.forum.url, **self.flags | flags), same_forum=True)

    def title(self):
        title = self.draw.choice(list(self.rows().values()))["title"]
        more = " ".join(self.draw.sample(PLACES, 2))
        return self.draw.choice([title, f"{title} {more}", f"{title} {more}", "?!"])

    def date(self):
        return datetime(2024, 1, 1) + timedelta(days=self.draw.uniform(0, 2 * SIZE))

    def add(self, _):
        row = {"id": next(self.new_ids), "title": self.title(), "category": "a"}
        self.forum.add(row | {"created_at": self.date()})

    def edit(self, number):
        self.forum.edit(number, title=self.title())

    def move(self, number):
        self.forum.edit(
            number, **self.draw.choice([{"created_at": self.date()}, {"category": "b"}])
        )

    def hide(self, number):
        self.hidden[number] = self.rows()[number]
        self.forum.delete(number)

    def restore(self, _):
        if self.hidden:
            self.forum.add(self.hidden.popitem()[1])

    def judge(self, _):
        pairs = self.draw.sample(
            sorted(p for p in self.forum.pairs() if set(p) <= set(self.rows())), 3
        )
        self.verdicts.update(pairs)
        self.forum.judge(dict.fromkeys(pairs, "yes"))

    def withdraw(self, _):
        if self.verdicts:
            self.forum.judge({self.draw.choice(sorted(self.verdicts)): "undo"})

    def night(self):
        changes = [self.edit] * 4 + [self.hide] * 3 + [self.restore] * 2
        changes += [self.add, self.move, self.judge, self.withdraw]
        for change in self.draw.choices(changes, k=3):
            change(self.draw.choice(sorted(self.rows())))
        if self.draw.random() < 0.2:
            self.configure(self.draw.choice(SETTINGS))
            self.run()
            self.configure("")
        if self.draw.random() < 0.4:
            with killed_at(self.draw.randrange(10, 50)):
                self.run(budget=self.draw.choice([None, 0, 1e-4]))
        else:
            self.run()

    def undo_all(self):
        self.forum.delete(*self.rows())
        self.forum.add(*self.first.values())
        if self.verdicts:
            self.forum.judge(dict.fromkeys(self.verdicts, "undo"))


@pytest.fixture(params=["cnn", "adapted", pytest.param("reranked", marks=pytest.mark.slow)])
def flags(request, monkeypatch, tmp_path):
    monkeypatch.setattr(displace, "MAX_CHANGED_SHARE", 1)
    monkeypatch.setattr(rerank, "TEXTS_PER_COMMIT", 16)
    if request.param == "adapted":
        model = load_model("cnn")
        weights = dict.fromkeys(["text", "group_size", "group_meaning", "times_original"], 1)
        model.config.adaptation = Adaptation(base="cnn", weights=weights, bias=0)
        save_model(model, tmp_path / "adapted")
        return {"model": tmp_path / "adapted"}
    if request.param == "reranked":
        return {"reranker": request.getfixturevalue("tiny_transformer")}
    return {}


def fix_statistics(monkeypatch, history, gap_log_odds):
    stats = CorpusStats.fit([Text(row["title"]) for row in history.first.values()])
    stats = replace(stats, gap_log_odds=np.array(gap_log_odds, float))
    monkeypatch.setattr(encode.CorpusStats, "fit", lambda *_, **__: stats)


def test_nights_end_as_a_backfill_does(new_database, monkeypatch, flags):
    history = History(new_database("sqlite"), 0, flags)
    fix_statistics(monkeypatch, history, [0])  # a removed question's place is frozen too
    history.run()
    for _ in range(3):
        for _ in range(3):
            history.night()
        history.run()
        shutil.copy(history.forum.engine.url.database, "copy.db")
        run_job(load_config(source="copy.db"), full=True)
        backfill = Site("sqlite:///copy.db")
        assert history.forum.pairs() == pytest.approx(backfill.pairs(), abs=2e-4)
        assert history.forum.groups() == backfill.groups()


def test_changes_that_are_taken_back_leave_no_other_score(new_database, monkeypatch, flags):
    history = History(new_database("sqlite"), 2, flags)
    fix_statistics(monkeypatch, history, [3, 2, 1, 0, -1, -2])
    history.add = history.edit  # a removed newcomer would keep its place
    history.run()
    before = history.forum.pairs()
    for _ in range(6):
        history.night()
    history.undo_all()
    history.run()
    assert history.forum.pairs() == pytest.approx(before, abs=2e-4)
