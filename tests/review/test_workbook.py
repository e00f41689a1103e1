"""Workbooks, out and back."""

from datetime import datetime
from pathlib import Path
from zipfile import ZipFile

import pytest
from openpyxl import Workbook, load_workbook

from dedup.review import workbook
from tests.support import configure, example, facts, refusal

FORMULA = '=HYPERLINK("https://forum.example", "x")'
LONG_ID = 2**62 + 1


def write_tabs(path, **tabs):
    book = Workbook()
    book.remove(book.active)
    for name, rows in tabs.items():
        tab = book.create_sheet(name)
        for row in rows:
            tab.append(row)
    book.save(path)
    return path


def test_a_workbook_is_ready_to_review_and_comes_back(lite):
    configure('source.url_template = "https://forum.example/q/{id}"')
    lite.add(example(7, id=50, title=FORMULA), example(7, id=LONG_ID, title=FORMULA))
    lite.run()
    expected = lite.export()
    lite.do("export", "pairs.xlsx")
    book = load_workbook("pairs.xlsx")
    sheet = book.active
    header = [cell.value for cell in sheet[1]]
    rows = [dict(zip(header, row, strict=True)) for row in sheet.iter_rows(min_row=2)]
    assert header == list(expected[0])
    assert [row["pair"].value for row in rows] == [row["pair"] for row in expected]

    first = rows[0]
    assert (first["question_id"].value, first["question_id"].number_format) == (str(LONG_ID), "@")
    assert (first["question_title"].value, first["question_title"].data_type) == (FORMULA, "s")
    assert b"<f>" not in ZipFile("pairs.xlsx").read("xl/worksheets/sheet1.xml")
    assert first["original_id"].hyperlink.target == "https://forum.example/q/50"
    assert first["original_url"].hyperlink.target == "https://forum.example/q/50"
    assert (first["score"].value, first["question_created_at"].value) == (
        1,
        example(7)["created_at"],
    )
    assert sheet.freeze_panes == "C2"
    (choices,) = sheet.data_validations.dataValidation
    assert (choices.formula1, str(choices.sqref)) == ('"yes,no,related"', f"B2:B{len(rows) + 1}")

    for row, verdict in zip(rows, ["no", True, 0, " Yes"], strict=False):
        row["verdict"].value = verdict
    book.save("pairs.xlsx")
    imported = facts("import", "pairs.xlsx", "--store", lite.url)
    assert (imported["confirmed"], imported["rejected"]) == (2, 2)
    assert (LONG_ID, 50) not in lite.queue("--all")


def test_only_web_addresses_become_links_and_any_text_is_written():
    rows = [["\x0b#N/A\uffff", "file:///etc/passwd", datetime(1850, 1, 1)], ["#N/A", "", None]]
    with Path("odd.xlsx").open("wb") as stream:
        workbook.write_workbook(stream, ["title", "url", "created_at"], rows)
    for title, url, _ in load_workbook("odd.xlsx").active.iter_rows(min_row=2):
        assert (title.value, title.data_type) == ("#N/A", "s")
        assert not title.hyperlink and not url.hyperlink


def test_a_rearranged_workbook_is_read(lite):
    lite.run()
    path = write_tabs(
        "shared.xlsx",
        Notes=[["Say yes or no"]],
        Ann=[["Week 12"], [], [None, "Verdict", "Pair"], ["sure", "yes", "p15_1"], [], ["to do"]],
        Bo=[["Question ID", "Original ID", "verdict"], [11, 2.0, False], [18, 3]],
    )
    imported = facts("import", path, "--store", lite.url)
    assert (imported["confirmed"], imported["rejected"]) == (1, 1)


def test_a_faulty_workbook_is_refused_whole(lite):
    lite.run()
    header = ["question_id", "original_id", "verdict"]
    tabs = {"Ann": [header, [15, 1, "yes"]], "Bo": [header, [11, 2, "hm"], [1e18, 2, "no"]]}
    message = refusal("import", write_tabs("a.xlsx", **tabs), "--store", lite.url)
    assert "row 2 of 'Bo': 'hm' is no verdict" in message
    assert "row 3 of 'Bo': a spreadsheet has rounded the id" in message
    assert "no header" in refusal("import", write_tabs("b.xlsx", A=[[1]]), "--store", lite.url)
    Path("cut.xlsx").write_bytes(Path("a.xlsx").read_bytes()[:2000])
    assert "is damaged" in refusal("import", "cut.xlsx", "--store", lite.url)
    assert lite.export("--verdicts") == []


def test_verdicts_are_backed_up_in_a_workbook_too(lite):
    lite.run()
    lite.judge({(11, 2): "no"})
    lite.do("export", "verdicts.xlsx", "--verdicts")
    lite.judge({(11, 2): "undo"})
    assert "add --force" in lite.do("import", "verdicts.xlsx").stderr
    assert facts("import", "verdicts.xlsx", "--force", "--store", lite.url)["rejected"] == 1
    assert "only pairs" in refusal("export", "v.html", "--verdicts", "--store", lite.url)


@pytest.mark.parametrize("suffix", ["xlsx", "html"])
def test_undecided_pairs_are_not_written_over(lite, suffix):
    lite.run()
    for _ in range(2):
        lite.do("export", f"out.{suffix}")
    assert [path.stem for path in Path().glob(f"*.{suffix}")] == ["out"]
    assert f"out-earlier.{suffix}" in lite.do("export", f"out.{suffix}", "--new").stderr


def test_too_many_rows_are_refused(lite, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_ROWS", 3)
    lite.run()
    assert "Add --limit" in refusal("export", "out.xlsx", "--store", lite.url)
    assert len(lite.queue("--new")) > 3


def test_text_that_looks_like_a_character_code_stays_as_it_is():
    with Path("out.xlsx").open("wb") as stream:
        workbook.write_workbook(stream, ["title"], [["Start_x0020_Date"]])
    with ZipFile("out.xlsx") as saved:
        assert any(b"Start_x005F_x0020_Date" in saved.read(name) for name in saved.namelist())
    assert workbook.read_workbook(Path("out.xlsx"))["dedup"][1] == (2, ["Start_x0020_Date"])


@pytest.mark.parametrize(
    "changes",
    [
        {usual: strict for strict, usual in workbook.STRICT_NAMES.items()},
        {b"</fills>": b"<fill/></fills>", b'<family val="2"': b'<family val="34"'},
    ],
    ids=["strict", "odd styles"],
)
def test_a_workbook_as_other_programs_save_it(changes):
    write_tabs("usual.xlsx", tab=[["p2_1", "yes", datetime(2024, 5, 7, 10)]])
    with ZipFile("usual.xlsx") as usual, ZipFile("other.xlsx", "w") as other:
        for name in usual.namelist():
            part = usual.read(name)
            for old, new in changes.items():
                part = part.replace(old, new)
            other.writestr(name, part)
    rows = [(1, ["p2_1", "yes", "2024-05-07 10:00:00"])]
    assert workbook.read_workbook(Path("other.xlsx")) == {"tab": rows}


@pytest.mark.skipif(not workbook.OPEN_FILES.is_dir(), reason="needs Linux's /proc")
def test_a_kill_while_writing_would_leave_no_temporary_file(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    rows = ([f"{len(list(folder.iterdir()))} files"] for _ in range(2))
    with Path("out.xlsx").open("wb") as stream:
        workbook.write_workbook(stream, ["title"], rows)
    assert workbook.read_workbook(Path("out.xlsx"))["dedup"][2] == (3, ["0 files"])
