"""A night that goes wrong is seen, and dated dumps of one forum need no flag."""

import os
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from dedup.errors import DedupError
from dedup.job import runlog
from dedup.sources.dated import undated
from dedup.store import metadata
from tests.support import Site, configure, dedup, example_rows, facts, refusal, reworded, write_csv

START = datetime(2025, 3, 3, 3, 30)


def test_a_stopped_run_is_in_the_status_and_the_report():
    rows = example_rows()
    dedup("run", write_csv("forum.csv", rows))
    for harm, cause in [
        (lambda: write_csv("forum.csv", rows[:9]), "lacks 27 of the store"),
        (lambda: Path("forum.csv").write_text("502 Bad Gateway"), "has no header"),
        (Path("forum.csv").unlink, "does not exist"),
    ]:
        harm()
        assert cause in refusal("run", "forum.csv")
        assert cause in dedup("status").stdout
        dedup("report", "report.html")
        assert cause in Path("report.html").read_text(encoding="utf-8")
    status = facts("status")
    assert [run["status"] for run in status["runs"]] == ["failed", "failed", "failed", "done"]
    assert status["questions"] == 36


def test_the_warning_of_a_run_that_failed_comes_once_with_the_next(lite, monkeypatch):
    def fail(*_):
        raise DedupError("The disk broke.")

    lite.edit(7, title="Caf\ufffd stops")
    lite.edit(8, title="Caf\ufffd rides")
    with monkeypatch.context() as patch:
        patch.setattr(metadata, "finish_run", fail)
        refusal("run", lite.url, status=1)
    (warning,) = lite.run()["warnings"]
    assert "questions 7, 8" in warning
    assert warning in lite.do("status").stdout
    assert lite.run()["warnings"] == []


@pytest.mark.parametrize("failure", ["guard", "late"])
def test_a_failed_night_loses_no_warning_about_a_sheet(failure, monkeypatch):
    def fail(*_):
        raise DedupError("The disk broke.")

    configure("source.url = 'forum.csv'\nreview.folder = 'review'")
    write_csv("forum.csv", example_rows())
    dedup("run")
    dedup("import", write_csv("today.csv", [{"pair": "p11_2", "verdict": "yes"}]))
    os.utime(write_csv("review/carol.csv", [{"pair": "p11_2", "verdict": "no"}]), (1e9, 1e9))
    with monkeypatch.context() as patch:
        if failure == "guard":
            write_csv("forum.csv", example_rows()[:1])
        else:
            patch.setattr(metadata, "finish_run", fail)
        refusal("run", status=2 if failure == "guard" else 1)
    write_csv("forum.csv", example_rows())
    assert ["carol.csv" in dedup("run").stderr for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("nights", "hours", "warned_at"),
    [
        ("xxxxxx..........", 24, [9]),
        ("xxxxx..xxxxx..xxxxx..xxxxx............", 24, [35]),  # quiet at weekends
        ("x......x......x......x" + "." * 25, 24, [43]),  # a weekly export
        ("xxxx.....xxxxxxxxxxxx.....", 24, [7, 24]),  # an outage does not hide the next
        ("x" + "." * 40, 24, []),  # an archive, which never changed
        ("x" * 30 + "." * 80, 1, [102]),
    ],
)
def test_an_unusual_silence_is_warned_of_once(nights, hours, warned_at):
    runs = [(START + timedelta(hours=hours * n), mark == "x") for n, mark in enumerate(nights)]
    assert warned_at == [
        n
        for n, (start, has_changed) in enumerate(runs)
        if not has_changed and runlog.silence_warning(reversed(runs[:n]), start)
    ]


def test_a_run_warns_of_a_source_that_fell_silent(lite, monkeypatch):
    warnings = []
    for day in [0, 1, 2, 3, 4, 9, 10]:
        monkeypatch.setattr(runlog, "now", lambda day=day: START + timedelta(days=day))
        if day < 4:
            lite.edit(7, votes=100 + day)
        warnings += lite.run()["warnings"]
    (warning,) = warnings
    assert "not changed for 6 days, since 2025-03-06" in warning


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("forum-2025-03-01.csv", "forum-????-??-??.csv"),
        ("phpbb3_20250301_0330.sql.bz2", "phpbb3_????????_????.sql.bz2"),
        ("a-2025-03-01-033012-v20241211222608.tar", "a-????-??-??-??????-v??????????????.tar"),
        ("/srv/2025/03/01/forum.sql", "/srv/????/??/??/forum.sql"),
        ("export 01.03.2025.xlsx", "export ??.??.????.xlsx"),
        ("backup_1740799800.sql", "backup_??????????.sql"),
        ("site-12.csv", "site-12.csv"),
        ("top-2000.csv", "top-2000.csv"),
    ],
)
def test_the_dates_in_a_name(name, pattern):
    assert undated(name) == pattern


def test_dated_dumps_are_one_forum_and_still_guarded():
    rows = example_rows()
    dedup("run", write_csv("forum-2025-03-01.csv", rows[:-1]))
    assert facts("run", write_csv("forum-2025-03-02.csv", rows))["new"] == 1
    assert "lacks 27" in refusal("run", write_csv("forum-2025-03-03.csv", rows[:9]))
    assert "holds the forum" in refusal("run", write_csv("other-2025-03-03.csv", rows))


@pytest.mark.parametrize("names", [["2025-03-01", "2025-03-02"], ["Sunday", "Monday"]])
def test_a_pattern_reads_the_newest_dump(names):
    configure("source.url = 'dumps [old]/forum-*.csv'")
    Path("dumps [old]").mkdir()
    assert "does not exist" in refusal("run")
    first, second = (f"dumps [old]/forum-{name}.csv" for name in names)
    write_csv(first, example_rows())
    dedup("run")
    write_csv(second, [*example_rows(), reworded(7, id=40, created_at="2025-07-01")])
    # A date in the name counts for more than the file's own.
    os.utime(second if "2025" in second else first, (0, 0))
    assert facts("run")["new"] == 1
    assert {7, 40} in Site("dedup.db").groups()


@pytest.mark.parametrize("name", ["forum-2025-03-0{}.csv", "2025-03-0{}/forum.csv"])
def test_init_writes_a_config_for_a_series_of_dumps(name, monkeypatch):
    def dump(day, rows):
        Path(name.format(day)).parent.mkdir(exist_ok=True)
        return write_csv(name.format(day), rows)

    rows, config = example_rows(), Path("dedup.toml").resolve()
    assert "36 questions" in dedup("init", dump(1, rows)).stdout
    write_csv("forum-replies.csv", [{"id": 1, "question_id": 1, "body": "Not a dump."}])
    dump(2, [*rows, reworded(7, id=40)])
    assert facts("run")["questions"] == 37
    dump(3, rows[:9])
    monkeypatch.chdir("..")  # as cron starts elsewhere
    assert "lacks 28" in refusal("run", "--config", config)
