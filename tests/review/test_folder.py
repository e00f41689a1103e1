"""One cron line: `dedup run` with a review folder, and its notices."""

import json
import os
import shutil
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.support import configure, dedup, read_csv, refusal, reworded, write_csv

FOLDER = "review.folder = 'review'\nreview.top_up = 0\n"
TOKEN = "secret-token"


def fill_in(path, verdicts):
    rows = read_csv(path)
    for row in rows:
        row["verdict"] = verdicts.get(row["pair"], row["verdict"])
    write_csv(path, rows)


def held(forum):
    ends = ((row["pair"], row["verdict"]) for row in forum.export("--verdicts"))
    return dict(ends)


@pytest.fixture
def service(monkeypatch):
    """A web hook on loopback, which keeps what it is sent."""
    pytest.importorskip("apprise")
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_down = self.path in server.down
            if not is_down:
                server.received.append((self.path, self.headers["Api-Key"], body))
            self.send_response(503 if is_down else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.down = [], set()
        server.url = f"json://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_half_reviewed_sheet_is_read_again_on_later_nights(forum):
    configure(FOLDER)
    first = forum.run()
    sheet = Path(first["sheet"])
    assert len(read_csv(sheet)) == first["sheet_pairs"] == first["flagged"]

    fill_in(sheet, {"p11_2": "no"})
    quiet = forum.run()
    assert (quiet["imported"], quiet["sheet"], quiet["warnings"]) == (1, None, [])
    assert {2, 11} not in forum.groups()
    assert list(Path("review").iterdir()) == [Path("review", sheet.name)]

    fill_in(sheet, {"p18_3": "yes"})
    saved = sheet.read_bytes()
    forum.add(reworded(7, id=50))
    third = forum.run()
    assert third["imported"] == 1
    assert [row["pair"] for row in read_csv(third["sheet"])] == ["p50_7"]
    assert sheet.read_bytes() == saved
    assert forum.run()["imported"] == 0


def test_an_old_sheet_or_its_copy_does_not_undo_a_later_verdict(lite):
    configure(FOLDER)
    sheet = lite.run()["sheet"]
    fill_in(sheet, {"p11_2": "yes"})
    lite.run()
    lite.judge({(11, 2): "no"})
    fill_in(sheet, {"p18_3": "yes"})
    assert lite.run()["warnings"] == []
    shutil.copy(sheet, "review/copy.csv")
    (warning,) = lite.run()["warnings"]
    assert "copy.csv disagrees with later verdicts, which hold: questions 11 and 2" in warning
    assert held(lite) == {"p11_2": "no", "p18_3": "yes"}
    assert lite.run()["warnings"] == []


def test_of_two_sheets_the_one_saved_last_holds(lite):
    configure(FOLDER)
    lite.run()
    for name, verdict, hours in [("a", "no", 1), ("b", "yes", 2)]:
        path = write_csv(f"review/{name}.csv", [{"pair": "p11_2", "verdict": verdict}])
        os.utime(path, (time.time() - 3600 * hours,) * 2)
    lite.run()
    assert held(lite) == {"p11_2": "no"}
    os.utime(write_csv("review/c.csv", [{"pair": "p11_2", "verdict": "undo"}]), (1e9, 1e9))
    assert lite.run()["imported"] == 0


def test_a_change_of_mind_on_the_page_counts_though_it_repeats_an_older_file(lite):
    configure(FOLDER)
    lite.run()
    for day, verdict in enumerate(["yes", "no", "yes"]):
        given = time.time() - 86_400 * (3 - day)
        row = {"pair": "p11_2", "verdict": verdict}
        row["reviewed_at"] = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(given))
        os.utime(write_csv(f"review/{day}.csv", [row]), (given + 60,) * 2)
    assert lite.run()["warnings"] == []
    assert held(lite) == {"p11_2": "yes"}


def test_faulty_and_open_sheets_are_reported_and_left_alone(lite):
    configure(FOLDER)
    sheet = Path(lite.run()["sheet"])
    fill_in(sheet, {"p11_2": "no", "p18_3": "perhaps"})
    write_csv("review/open.csv", [{"pair": "p25_4", "verdict": "no"}])
    for name in (".~lock.open.csv#", "~$other.xlsx", "README.md", "cut.xlsx"):
        Path("review", name).write_bytes(b"PK\x03\x04")
    before = {path: path.read_bytes() for path in Path("review").iterdir()}

    summary = lite.run()
    assert len(summary["warnings"]) == 3
    for cause in ("'perhaps' is no verdict", "open.csv is open", "cut.xlsx is damaged"):
        assert any(cause in warning for warning in summary["warnings"])
    assert held(lite) == {"p11_2": "no", "p25_4": "no"}
    assert {path: path.read_bytes() for path in Path("review").iterdir()} == before

    fill_in(sheet, {"p18_3": "yes"})
    assert lite.run()["imported"] == 1


def test_a_new_store_takes_the_folders_verdicts_before_it_writes_a_sheet(lite):
    configure(FOLDER)
    first = lite.run()
    fill_in(first["sheet"], {"p11_2": "no"})
    again = lite.run("--store", "new.db")
    assert (again["flagged"], again["clusters"]) == (first["flagged"] - 1, first["clusters"] - 1)
    assert "p11_2" not in [row["pair"] for row in read_csv(again["sheet"])]


@pytest.mark.parametrize("suffix", ["xlsx", "html"])
def test_a_limit_leaves_the_rest_for_later_nights(lite, suffix):
    configure(f"{FOLDER}review.format = '{suffix}'\nreview.limit = 5")
    first, second = lite.run(), lite.run()
    assert (first["sheet_pairs"], second["sheet_pairs"]) == (5, min(5, first["flagged"] - 5))
    assert second["sheet"].endswith(f"-2.{suffix}") and not second["warnings"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("review.notify = 'json://localhost'", "set folder too"),
        (FOLDER + "review.top = 3", "set days too"),
        ("review.folder = 'dedup.toml'", "Check review.folder"),
    ],
)
def test_bad_settings_stop_the_run_at_once(lite, settings, cause):
    configure(settings)
    assert cause in refusal("run", lite.url)
    assert lite.tables() == ["questions"]


def test_a_notice_gives_the_count_and_the_place_and_a_quiet_night_none(lite, service):
    discourse = f"{service.url}/posts.json?+Api-Key={TOKEN}&:message=raw&:topic_id=12"
    configure(f"{FOLDER}review.notify = '{discourse}'")
    summary = lite.run()
    lite.run()
    ((path, key, post),) = service.received
    assert (path, key, post["topic_id"]) == ("/posts.json", TOKEN, "12")
    sheet = Path(summary["sheet"])
    assert post["raw"] == (
        f"{summary['sheet_pairs']} possible duplicates to review: {sheet.name}, in {sheet.parent}"
    )


def test_a_failed_notice_is_sent_again_to_that_address_alone(lite, service):
    urls = [f"{service.url}/{TOKEN}", f"{service.url}/other", f"nonsense://{TOKEN}"]
    configure(f"{FOLDER}review.notify = {urls}")
    service.down = {f"/{TOKEN}"}
    printed = dedup("run", lite.url).stderr
    assert "address 1 of review.notify" in printed and "503" in printed
    assert "address 3 of review.notify: Apprise does not understand" in printed
    assert TOKEN not in printed + str(lite.dump())

    service.down = set()
    lite.run()
    lite.run()
    assert [path for path, _, _ in service.received] == ["/other", f"/{TOKEN}"]
    assert service.received[0][2] == service.received[1][2]


def test_without_apprise_the_sheet_is_still_written(lite, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    configure(f"{FOLDER}review.notify = 'json://127.0.0.1'")
    summary = lite.run()
    assert "pip install '.[notify]'" in summary["warnings"][0]
    assert read_csv(summary["sheet"])
