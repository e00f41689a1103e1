"""Whatever happens to the files, each verdict is logged once and the last decision holds."""

import os
import random
import shutil
import stat
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config

import dedup as package
from dedup.config import load_config
from dedup.records import Link
from dedup.review import output
from dedup.review.folder import import_folder, send_sheet
from dedup.store import open_store, schema, verdicts
from tests.support import (
    Forum,
    Site,
    configure,
    example,
    facts,
    read_csv,
    refusal,
    reworded,
    write_csv,
)

HOUR = 3600


class Office:
    """A store and its review folder. It reads and sends sheets as a run does, without the rest."""

    def __init__(self, forum):
        configure("review.folder = 'review'\nreview.top_up = 0")
        self.forum, self.config = forum, load_config(None)
        self.sheet = Path(forum.run()["sheet"])

    def read(self):
        with open_store(self.forum.url) as store:
            return import_folder(store, self.config).warnings

    def send(self):
        with open_store(self.forum.url) as store:
            sheet = send_sheet(store, self.config.review).sheet
        return [row["pair"] for row in read_csv(sheet)] if sheet else []

    def held(self):
        with open_store(self.forum.url) as store:
            log = store.load_verdicts()
        return {key(*link): last.verdict for link, last in log.items()}


@pytest.fixture
def office(lite):
    return Office(lite)


def key(*ends):
    return "p{}_{}".format(*sorted(map(int, ends), reverse=True))


def saved(path, seconds_ago):
    os.utime(path, (time.time() - seconds_ago,) * 2)
    return path


def fill_in(sheet, to=None, **verdicts):
    rows = [row | {"verdict": verdicts.get(row["pair"], row["verdict"])} for row in read_csv(sheet)]
    Path(to or sheet).parent.mkdir(exist_ok=True)
    return write_csv(to or sheet, rows)


def page_file(name, reviewer, **verdicts):
    """Each verdict comes with how many seconds ago it was given."""
    rows = [
        {"pair": pair, "verdict": verdict, "reviewer": reviewer}
        | {"reviewed_at": (datetime.now(UTC) - timedelta(seconds=ago)).isoformat()}
        for pair, (verdict, ago) in verdicts.items()
    ]
    return write_csv(name, rows)


class History:
    """Moderators decide, and meanwhile every version of every file may turn up again anywhere."""

    def __init__(self, office, seed):
        self.office, self.rng = office, random.Random(seed)
        self.pairs = [row["pair"] for row in read_csv(office.sheet)][:4]
        self.sheets = {office.sheet: office.sheet.read_bytes()}  # each export, as last saved
        self.said = set()  # each sheet's cells, with every verdict that they have had
        self.page = {}  # all that one browser holds
        self.versions, self.expected, self.names = [], {}, iter(range(10**6))

    def name(self):
        folder = Path("review", self.rng.choice([".", "done"]))
        folder.mkdir(exist_ok=True)
        return folder / f"file{next(self.names)}.csv"

    def choose(self):
        return self.rng.choice(self.pairs), self.rng.choice(["yes", "no", "related", "undo"])

    def write_in_a_sheet(self):
        sheet, (pair, verdict) = self.rng.choice(sorted(self.sheets)), self.choose()
        sheet.write_bytes(self.sheets[sheet])
        cells = {row["pair"]: row for row in read_csv(sheet)}
        if pair not in cells or cells[pair]["verdict"] == verdict:
            return
        # Going back to an earlier verdict has a test of its own: it can equal an old copy.
        if (cell := (pair, cells[pair]["export"], verdict)) not in self.said:
            self.said.add(cell)
            self.sheets[sheet] = fill_in(sheet, **{pair: verdict}).read_bytes()
            self.versions.append(self.sheets[sheet])
            self.expected[pair] = verdict

    def save_the_page(self):
        pair, verdict = self.choose()
        self.page[pair] = {"verdict": verdict, "reviewed_at": datetime.now(UTC).isoformat()}
        rows = [{"pair": pair} | cells for pair, cells in self.page.items()]
        self.versions.append(write_csv(self.name(), rows).read_bytes())
        self.expected[pair] = verdict

    def export_again(self):
        self.office.forum.do("export", sheet := self.name(), "--all", "--limit", 5)
        self.sheets[sheet] = sheet.read_bytes()

    def bring_an_old_copy(self):
        if self.versions:
            self.name().write_bytes(self.rng.choice(self.versions))

    def half_save(self):
        path = self.rng.choice(self.files())
        whole = path.read_bytes()
        path.write_bytes(whole[: self.rng.randrange(len(whole))])
        self.check()
        path.write_bytes(whole)

    def move_or_touch(self):
        path = saved(self.rng.choice(self.files()), self.rng.choice([-HOUR, 0, HOUR]))
        if self.rng.random() < 0.7:
            moved = path.rename(self.name())
            if path in self.sheets:
                self.sheets[moved] = self.sheets.pop(path)

    def import_by_hand(self):
        self.office.forum.do("import", self.rng.choice(self.files()))

    def files(self):
        return sorted(Path("review").rglob("*.csv"))

    def check(self):
        self.office.read()
        assert self.office.held() == self.expected


@pytest.mark.parametrize("seed", range(3))
def test_reading_any_file_again_changes_nothing_and_corrections_win(office, seed):
    history = History(office, seed)
    steps = [history.write_in_a_sheet] * 4 + [history.bring_an_old_copy] * 2
    steps += [history.save_the_page, history.export_again, history.import_by_hand]
    steps += [history.half_save, history.move_or_touch]
    for step in history.rng.choices(steps, k=50):
        step()
        history.check()
    assert len(history.versions) > 5


def test_a_cell_corrects_itself_whatever_the_clock_says(office):
    saved(fill_in(office.sheet, p11_2="yes"), HOUR)
    office.read()
    saved(fill_in(office.sheet, p11_2="no"), 2 * HOUR)
    assert (office.read(), office.held()) == ([], {"p11_2": "no"})

    # These are the first version's very bytes, so it may be an old copy that was saved over it.
    fill_in(office.sheet, p11_2="yes")
    assert "import --force" in office.read()[0]
    assert (office.read(), office.held()) == ([], {"p11_2": "no"})
    fill_in(office.sheet, p11_2="no")
    office.read()
    fill_in(office.sheet, p11_2="yes", p18_3="yes")
    assert "has gone back" in office.read()[0]
    assert office.held() == {"p11_2": "yes", "p18_3": "yes"}


@pytest.mark.parametrize("flaw", ["cut short", "older"])
def test_an_old_copy_that_is_saved_over_its_sheet_changes_nothing(office, flaw):
    first, *_, last = (row["pair"] for row in read_csv(office.sheet))
    old = fill_in(office.sheet, **{first: "yes", last: "yes"}).read_bytes()
    office.read()
    fill_in(office.sheet, **{first: "no"})
    office.read()
    if flaw == "older":  # and in bytes that no run has read
        office.sheet.write_bytes(old + b"\r\n")
        saved(office.sheet, HOUR)
    else:
        office.sheet.write_bytes(b"".join(old.splitlines(keepends=True)[:3]))
    assert "disagrees with later verdicts" in office.read()[0]
    assert office.held() == {first: "no", last: "yes"}


@pytest.mark.parametrize("on_the_page", [False, True])
@pytest.mark.parametrize("order", [("alice", "bob"), ("bob", "alice")])
def test_of_two_moderators_the_later_holds_and_both_files_are_named(office, on_the_page, order):
    given = {"alice": ("yes", 2 * HOUR), "bob": ("no", HOUR)}
    for name in order:
        path, (verdict, ago) = f"review/{name}.csv", given[name]
        if on_the_page:
            page_file(path, name, p11_2=(verdict, ago))
        else:
            saved(fill_in(office.sheet, path, p11_2=verdict), ago)
        warnings = office.read()
    (warning,) = warnings
    assert all(part in warning for part in ("alice.csv", "bob.csv", "11 and 2 (no, not yes)"))
    assert (office.read(), office.held()) == ([], {"p11_2": "no"})


def test_a_clock_that_is_ahead_blocks_no_correction(office):
    page_file("review/ahead.csv", "ann", p11_2=("yes", -24 * HOUR))
    office.read()
    page_file("review/later.csv", "bo", p11_2=("no", 0))
    office.read()
    shutil.copy("review/ahead.csv", "review/again.csv")
    office.read()
    assert office.held() == {"p11_2": "no"}


def test_a_backup_restores_dates_and_can_be_edited(office):
    page_file("review/page.csv", "ann", p11_2=("related", 48 * HOUR), p18_3=("no", HOUR))
    office.read()
    backup = office.forum.export("--verdicts")
    office.forum.do("drop", "--yes", "--verdicts", "backup.csv")
    shutil.rmtree("review")
    office.forum.run()
    office.forum.do("import", "backup.csv")
    assert office.forum.export("--verdicts") == backup
    office.forum.do("import", fill_in("backup.csv", p18_3="yes"))
    assert office.held() == {"p11_2": "related", "p18_3": "yes"}


def test_one_faulty_row_costs_only_itself(office):
    Path("review/typed.csv").write_text(
        'pair,verdict\np11_2,maybe\np15_1,1.0\np25_4,no,ask Sam\n"p22_5"x,no\np18_3,"0,0"\n'
        "p999_1,no\np27_6,0.5\np31_13,yes\np13_31,no\n"
    )
    (warning,) = office.read()
    assert [line.split()[1] for line in warning.splitlines()[1:]] == [
        f"{line}:" for line in (2, 4, 5, 7, 8, 10)
    ]
    assert office.held() == {"p15_1": "yes", "p18_3": "no"}
    assert office.read() == [warning]
    Path("review/done").mkdir()
    Path("review/typed.csv").rename("review/done/typed.csv")
    assert (len(office.read()), office.read()) == (1, [])


@pytest.mark.parametrize("dropped", [[], ["export"], ["question_title", "original_title"]])
def test_another_forums_sheet_is_refused(office, new_database, dropped):
    titles = {2: "How long should I boil eggs?", 11: "How long should I boil eggs, please?"}
    other = Forum(new_database("sqlite"), [{"id": n, "title": titles[n]} for n in titles])
    configure("")
    other.run()
    (row,) = other.export("--all")
    row = {name: cell for name, cell in row.items() if name not in dropped} | {"verdict": "yes"}
    theirs = write_csv("review/theirs.csv", [row])
    assert "another forum's" in office.read()[0]
    assert "another forum's" in refusal("import", theirs, "--store", office.forum.url)
    assert office.held() == {}
    office.forum.do("import", theirs, "--force")
    assert office.held() == {"p11_2": "yes"}


def test_our_sheet_is_known_though_its_posts_were_retitled_or_hidden(office):
    office.forum.do("export", "all.csv", "--all")
    unsent = read_csv("all.csv")[-1]
    for number in (2, 11):
        office.forum.edit(number, title=f"Withdrawn by author {number}")
    office.forum.delete(int(unsent["question_id"]), int(unsent["original_id"]))
    fill_in("all.csv", "review/all.csv", **{"p11_2": "no", unsent["pair"]: "no"})
    assert office.forum.run()["imported"] == 2


def test_a_look_at_all_pairs_uses_up_none(lite):
    lite.run()
    lite.export("--all")
    lite.export("--top", 2)
    assert lite.queue("--new", "--limit", 1) + lite.queue("--new") == lite.queue()


def test_unjudged_pairs_are_sent_again_once_their_sheet_is_gone_or_overdue(office):
    pairs = [row["pair"] for row in read_csv(office.sheet)]
    fill_in(office.sheet, "review/done/renamed.csv", p11_2="no")
    office.sheet.unlink()
    assert (office.read(), office.send()) == ([], [])

    pairs.remove("p11_2")
    shutil.rmtree("review")
    (warning,) = office.read()
    assert f"{office.sheet.name} left the review folder with {len(pairs)} pairs" in warning
    assert (office.send(), office.read(), office.send()) == (pairs, [], [])

    office.forum.sql("UPDATE dedup_exports SET due_at = '2020-01-01 00:00:00.000000'")
    configure("review.folder = 'review'\nreview.days = 1\nreview.top_up = 0")
    office.config = load_config(None)
    assert (office.send(), office.send()) == (pairs, [])


def test_a_pair_is_not_sent_again_in_another_form_when_scores_move(lite):
    lite.add(reworded(7, id=40), reworded(7, id=41, body=example(7)["body"] + " Any views?"))
    lite.run()
    lite.judge({(40, 7): "yes"})
    (sent,) = [pair for pair in lite.queue("--new") if pair[0] == 41]
    lite.sql(
        "UPDATE dedup_pairs SET score = CASE original_id "
        f"WHEN '{sent[1]}' THEN 0.97 ELSE 0.98 END WHERE question_id = '41' AND score > 0.5"
    )
    assert lite.queue("--new") == []


def test_more_pairs_than_a_page_takes_wait_for_later_nights(lite, monkeypatch):
    monkeypatch.setattr(output, "MAX_PAGE_ROWS", 6)
    configure("review.folder = 'review'\nreview.format = 'html'")
    first = lite.run()
    assert first["sheet_pairs"] == 6 and "wait for later nights" in first["warnings"][0]
    assert lite.run()["sheet_pairs"] > 0


def test_whoever_may_write_to_the_folder_may_fill_in_its_sheets(lite):
    Path("review").mkdir()
    Path("review").chmod(0o770)
    assert Office(lite).sheet.stat().st_mode & stat.S_IWGRP


def test_deleting_posts_loosens_no_verdict_between_the_others(lite):
    lite.run()
    lite.judge({(15, 1): "yes", (29, 15): "no", (8, 7): "yes", (9, 8): "yes", (10, 9): "yes"})
    lite.delete(15, 8, 9)
    lite.run()
    assert {7, 10} in lite.groups() and {1, 29} not in lite.groups()
    assert (29, 1) not in lite.queue()
    lite.judge({(9, 8): "undo", (15, 1): "undo"})
    assert {7, 10} not in lite.groups() and {1, 29} in lite.groups()


def test_a_moderators_yes_outlasts_the_closure_that_it_agreed_with(office):

    def follow(*closed):
        with open_store(office.forum.url) as store, store.writing() as db:
            verdicts.follow_source(db, verdicts.load(db), {Link.between(*c) for c in closed})

    follow(("11", "2"), ("18", "3"))
    office.forum.do("export", "review/all.csv", "--all")  # in which dedup writes yes for both
    assert (
        facts("import", fill_in(office.sheet, p11_2="yes"), "--store", office.forum.url)[
            "confirmed"
        ]
        == 1
    )
    follow()
    assert (office.read(), office.held()) == ([], {"p11_2": "yes"})


def test_a_related_pair_leaves_the_queue_and_its_cluster_and_is_no_label(forum):
    forum.run()
    assert "1 related" in forum.judge({(11, 2): "Related", (18, 3): "no"}).stdout
    assert (11, 2) not in forum.queue() and {2, 11} not in forum.groups()
    assert {row["pair"]: row["verdict"] for row in forum.export("--all")}["p11_2"] == "related"
    with open_store(forum.url) as store:
        assert list(store.load_verdicts().reviewed()) == [("18", "3")]

    results = package.open_store(forum.url)
    given = results.verdicts()
    assert given[["verdict", "related"]].values.tolist() == [[False, True], [False, False]]
    assert (results.add_verdicts(given), results.add_verdicts([(18, 3, "related")])) == (0, 1)


def test_the_migration_keeps_each_verdict_with_its_origin_and_date(new_database, kind):
    site, day = Site(new_database(kind)), "2025-03-01 12:00:00"
    with site.engine.connect() as db:
        settings = Config(attributes={"connection": db})
        settings.set_main_option("script_location", str(schema.MIGRATIONS))
        command.upgrade(settings, "0003")
    site.sql(
        "INSERT INTO dedup_verdicts (first_id, second_id, is_duplicate, origin, decided_at) VALUES "
        f"('1', '2', FALSE, 'moderator', '{day}'), ('1', '3', NULL, 'moderator', '{day}'), "
        f"('1', '4', TRUE, 'source', '{day}')",
        "INSERT INTO dedup_sheet_verdicts VALUES "
        "('old', '1', '2', TRUE), ('old', '1', '4', TRUE), ('old', '1', '5', TRUE), "
        "('empty', '', '', NULL)",
        "INSERT INTO dedup_exported VALUES ('1', '2')",
    )
    rows = [(row["pair"], row["verdict"], row["origin"]) for row in site.export("--verdicts")]
    assert rows == [
        ("p1_2", "no", "moderator"),
        ("p1_3", "undo", "moderator"),
        ("p1_4", "yes", "source"),
    ]
    assert {row["decided_at"] for row in read_csv("out.csv")} == {day}
    # What the old sheet said is still known, so a copy of it is no news.
    site.do("import", write_csv("copy.csv", [{"pair": "p2_1", "verdict": "yes", "score": 0.9}]))
    assert site.export("--verdicts")[0]["verdict"] == "no"
    assert site.sql("SELECT first_id FROM dedup_exported JOIN dedup_exports ON id = export") == [
        ("1",)
    ]
