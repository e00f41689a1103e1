"""A run that is killed anywhere resumes, and ends as an undisturbed one does."""

import multiprocessing
import shutil
import signal
from pathlib import Path

import pytest

from tests.job.victim import pretend_large, run_until
from tests.support import Forum, Site, configure, example, reworded

pytestmark = pytest.mark.slow

KILLS = {"sqlite": 16, "postgresql": 4, "mysql": 3}  # in each kind of run

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["tests.support", "tests.job.victim", "faiss", "alembic.command"])


def first_run(forum):
    """The store does not exist yet."""


def next_night(forum):
    forum.run()
    forum.judge({(18, 3): "no", (36, 19): "yes"})
    forum.add(*(reworded(n, id=40 + n) for n in range(1, 12)), example(7, id=60))
    forum.edit(2, **reworded(32))
    forum.delete(1, 25)


def published(forum):
    tables = forum.dump()
    return [tables.get(f"dedup_{name}", []) for name in ("pairs", "clusters", "cluster_members")]


def outcome(forum):
    kept = forum.sql("SELECT id, text_digest, state FROM dedup_questions")
    return published(forum), sorted(kept), len(forum.dump()["dedup_encodings"])


# A first run creates the tables, which MySQL cannot roll back. --full needs no server of its own.
@pytest.mark.parametrize(
    ("kind", "prepare", "full"),
    [
        *((kind, next_night, False) for kind in KILLS),
        ("sqlite", first_run, False),
        ("mysql", first_run, False),
        ("sqlite", next_night, True),
    ],
)
def test_killed_runs_resume(new_database, kind, prepare, full):
    kill_and_resume(new_database, kind, prepare, full)


def test_a_killed_night_resumes_in_a_forum_with_a_cache(new_database, monkeypatch):
    pretend_large(monkeypatch.setattr)
    kill_and_resume(new_database, "sqlite", next_night, full=False, large=True)


def kill_and_resume(new_database, kind, prepare, full, large=False):
    configure("[match]\nbatch_size = 8")
    config = Path("dedup.toml").resolve()

    def afresh():
        forum = Forum(new_database(kind))
        prepare(forum)
        return forum

    template = Path(afresh().engine.url.database) if kind == "sqlite" else None

    def prepared():
        if not template:
            return afresh()
        copy = Site(new_database(kind))
        shutil.copy(template, copy.engine.url.database)
        if large:
            shutil.copytree(f"{template}.dedup-cache", f"{copy.engine.url.database}.dedup-cache")
        return copy

    undisturbed = prepared()
    before = published(undisturbed)
    whole, steps = run_until(None, undisturbed.url, config, full)
    expected = outcome(undisturbed)

    left = []
    for step in [steps * (number + 1) // KILLS[kind] for number in range(KILLS[kind])]:
        forum = prepared()
        victim = processes.Process(target=run_until, args=(step, forum.url, config, full, large))
        victim.start()
        victim.join(60)
        assert victim.exitcode == -signal.SIGKILL
        assert published(forum) == before, f"readers saw half a run at step {step}"
        resumed = forum.run(*["--full"] * full)
        assert outcome(forum) == expected, f"killed at step {step}"
        left.append(resumed["encoded"] + resumed["pairs_scored"])

    # The later the kill, the less is left to do.
    assert left == sorted(left, reverse=True)
    assert left[-1] == 0
    assert left[0] > 0
    if kind == "sqlite":  # whose kills are close enough for one to fall between two batches
        assert any(0 < work < whole.pairs_scored for work in left)
