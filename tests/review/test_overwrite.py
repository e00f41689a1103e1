"""No review is lost: not to an export, a report or a file of closures."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dedup.review.export import export_pairs
from dedup.review.selection import Selection
from dedup.store import open_store
from tests.support import facts, read_csv, write_csv

EDITS = {
    "a verdict": lambda text: text.replace("p11_2,,", "p11_2,no,"),
    "a verdict in other words": lambda text: text.replace("p11_2,,", "p11_2,nein danke,"),
    "a note in a further cell": lambda text: text.rstrip() + ",ask Sam\r\n",
    "a note in one of ours": lambda text: text.replace("puncture", "puncture (old?)"),
    "a renamed column": lambda text: text.replace("verdict", "decision"),
    "a deleted row": lambda text: text.rstrip().rpartition("\r\n")[0],
    "another file altogether": lambda _: "shopping list",
}


@pytest.fixture
def site(lite):
    lite.run()
    return lite


def edit(path, change):
    before = Path(path).read_bytes()
    after = change(before.decode()).encode()
    assert after != before
    Path(path).write_bytes(after)
    return after


def sheets():
    return sorted(path.name for path in Path().glob("out*"))


def test_a_file_that_someone_wrote_in_is_set_aside(site):
    for name, change in EDITS.items():
        for words in (["export"], ["export", "--clusters"], ["export", "--verdicts"], ["report"]):
            site.export()
            edited = edit("out.csv", change)
            assert "It is now out-reviewed.csv" in site.do(*words, "out.csv").stderr, name
            assert Path("out-reviewed.csv").read_bytes() == edited
            Path("out-reviewed.csv").unlink()


def test_an_untouched_file_is_replaced(forum):
    forum.run()
    for words in (["export"], ["export", "--clusters"], ["report"], ["export", "--semicolons"]) * 2:
        assert not forum.do(*words, "out.csv").stderr
    assert sheets() == ["out.csv"]


def test_new_twice_to_one_name_loses_no_pair(site):
    for _ in range(3):
        site.export("--new", "--limit", 2)
    site.export("--new")
    site.export("--new")
    listed = [row["pair"] for name in sheets() for row in read_csv(name)]
    assert sorted(listed) == sorted(row["pair"] for row in site.export())


def test_exports_at_once_list_each_pair_once(forum):
    flagged = forum.run()["flagged"]

    def export(_):
        with open_store(forum.url) as store:
            return export_pairs(store, Path("out.csv"), Selection(new=True, limit=3))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(export, range(4))) == flagged
    listed = [row["pair"] for name in sheets() for row in read_csv(name)]
    assert len(listed) == len(set(listed)) == flagged


@pytest.mark.parametrize("verdict", ["no", "undo"])
def test_closures_do_not_overturn_a_moderator(site, verdict):
    closures = write_csv("closed.csv", [{"duplicate_id": 36, "original_id": 19}])
    site.do("import", closures)
    site.do("export", "backup.csv", "--verdicts")
    site.judge({(36, 19): verdict})
    for again in (closures, "backup.csv"):
        outcome = facts("import", again, "--store", site.url)
        assert (outcome["confirmed"], outcome["overruled"]) == (0, 1)
        assert {19, 36} not in site.groups()
