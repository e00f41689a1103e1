"""In any order of runs, exports, edits and imports, no verdict is lost and no rejection undone."""

import random
import shutil
from pathlib import Path

import pytest
from openpyxl import load_workbook

import dedup as package
from tests.support import configure, example, read_csv, reworded, write_csv

STEPS = 30
EXPORTS = [[], ["--new"], ["--all"], ["--top", "3"], ["--limit", "3"]]


def ends(key):
    return frozenset(key[1:].split("_"))


def cells(path):
    """A sheet's verdict for each of its pairs, in order."""
    if path.suffix == ".csv":
        return {ends(row["pair"]): row["verdict"] for row in read_csv(path)}
    rows = load_workbook(path).active.iter_rows(min_row=2, max_col=2, values_only=True)
    return {ends(pair): verdict or "" for pair, verdict in rows}


def write_cell(path, row, verdict):
    if path.suffix == ".csv":
        rows = read_csv(path)
        rows[row]["verdict"] = verdict
        write_csv(path, rows, "utf-8-sig")
    else:
        book = load_workbook(path)
        book.active.cell(row + 2, 2, verdict)
        book.save(path)


class Story:
    """Random steps, beside a plain record of what the store should hold."""

    def __init__(self, forum, seed):
        self.forum, self.rng = forum, random.Random(seed)
        self.expected = {}
        self.unread = {}  # verdicts that are written in a sheet, and not yet imported
        self.hidden, self.last_id = [], 100

    def run(self):
        summary = self.forum.run(*self.rng.choice([[], [], ["--full"], ["--threshold", "0.3"]]))
        self.expected |= self.unread
        self.unread = {}
        if summary["sheet"]:
            self.check_sheet(Path(summary["sheet"]))

    def export(self):
        """Often over a sheet that is half reviewed."""
        path = Path("review", self.rng.choice(["mine.csv", "mine.xlsx"]))
        flags = self.rng.choice(EXPORTS)
        self.forum.do("export", path, *flags)
        self.check_sheet(path)

    def review(self):
        path = self.rng.choice(self.sheets())
        sheet = cells(path)
        for row, pair in enumerate(sheet):
            # Two unread sheets that disagree are settled by their times, which have their own test.
            if pair not in self.unread and pair not in self.expected and self.rng.random() < 0.2:
                self.unread[pair] = self.rng.choice(["yes", "no"])
                write_cell(path, row, self.unread[pair])

    def copy_sheet(self):
        path = self.rng.choice(self.sheets())
        self.run()
        self.last_id += 1
        shutil.copy(path, path.with_stem(f"copy-{self.last_id}"))

    def import_sheet(self):
        """With --force, which applies all that the moderators wrote in it."""
        path = self.rng.choice(self.sheets())
        said = {pair: verdict for pair, verdict in cells(path).items() if verdict}
        self.forum.do("import", path, "--force")
        self.expected |= said
        self.unread = {pair: self.unread[pair] for pair in self.unread.keys() - said}

    def overrule(self):
        if self.expected:
            pair = self.rng.choice(sorted(self.expected, key=sorted))
            self.expected[pair] = self.rng.choice(["yes", "no", "no", "undo"])
            self.forum.judge({tuple(sorted(pair)): self.expected[pair]})

    def change_forum(self):
        number, self.last_id = self.rng.choice([1, 2, 3, 11, 15, 18, 25]), self.last_id + 1
        self.forum.add(reworded(number, id=self.last_id))
        if number in self.hidden:
            self.hidden.remove(number)
            self.forum.add(example(number))
        elif self.rng.random() < 0.5:
            self.hidden.append(number)
            self.forum.delete(number)
        else:
            self.forum.edit(number, body=f"Edit {self.last_id}.")

    def sheets(self):
        return sorted(path for path in Path("review").iterdir() if path.stem != "todo")

    def rejected(self):
        return {pair for pair, verdict in self.expected.items() if verdict == "no"}

    def check_sheet(self, path):
        assert not cells(path).keys() & self.rejected()

    def check_store(self):
        rows = package.open_store(self.forum.url).verdicts().values
        stored = {frozenset(row[:2]): "yes" if row[2] else "no" for row in rows}
        assert stored == {pair: said for pair, said in self.expected.items() if said != "undo"}
        for members in self.forum.groups():
            assert not any(pair <= set(map(str, members)) for pair in self.rejected())


@pytest.mark.parametrize("seed", range(2))
def test_no_verdict_is_lost_and_no_rejected_pair_returns(lite, seed):
    configure(f"review.folder = 'review'\nreview.format = '{['csv', 'xlsx'][seed % 2]}'")
    story = Story(lite, seed)
    steps = [story.run, story.export, story.review, story.overrule, story.change_forum] * 2
    steps += [story.copy_sheet, story.import_sheet]
    for step in [story.run, story.review, *story.rng.choices(steps, k=STEPS), story.run]:
        step()
        story.check_store()
    assert story.expected
