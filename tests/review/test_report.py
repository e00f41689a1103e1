"""The report, and what the HTML pages share."""

from datetime import datetime
from pathlib import Path

import pytest
from selectolax.lexbor import LexborHTMLParser

from dedup.review import charts, html
from dedup.store import metadata, open_store
from tests.support import Site, dedup, example, write_csv


def report(site):
    site.do("report", "report.html")
    return LexborHTMLParser(Path("report.html").read_text("utf-8"))


@pytest.mark.parametrize(
    ("text", "other", "expected"),
    [
        (
            "my rear <brake>, again",
            "MY brake",
            "my <mark>rear</mark> &lt;brake&gt;, <mark>again</mark>",
        ),
        ("one two, three four", "four", "<mark>one two, three</mark> four"),
        ("如何安装CUDA", "如何卸载cuda", "如何<mark>安装</mark>CUDA"),
        ("यह किताब", "यह कातिब", "यह <mark>किताब</mark>"),
        ("كَتَبَ الدَّرْسَ", "كتب", "كَتَبَ <mark>الدَّرْسَ</mark>"),
    ],
)
def test_whole_words_are_marked_in_any_script(text, other, expected):
    assert html.marked(text, other) == expected


def test_the_direction_of_a_text_is_not_that_of_its_first_word():
    assert html.direction("Slicer לא נפתח") == "rtl"
    assert html.direction("שלום is shown backwards in the editor") == "ltr"


def test_the_bar_that_holds_the_threshold_is_split_there():
    bars = charts.score_bars([0.76, 0.77, 0.79, 1.0], 0.79)
    assert [bar for bar in bars if bar.total] == [("0.75", 1, 2), ("0.95", 1, 0)]


def test_months_without_a_repeat_keep_their_place():
    dates = [datetime(2020, 1, 1), datetime(2024, 11, 30), datetime(2025, 1, 1)]
    bars = charts.month_bars(dates, dates[1:2], dates[-1], most=3)
    assert bars == [("2024-11", 1, 1), ("2024-12", 0, 0), ("2025-01", 1, 0)]


def test_the_report_counts_repeats_and_reviews_and_fits_a_phone(page):
    filler = "Some more words about it. " * 15
    rows = [
        example(2, author="ann", body=f"{filler}The rotor is clean."),
        example(2, id=40, author="ann", body=f"The rotor is clean. {filler}"),
        *(example(number, author=str(number)) for number in (1, 15, 3, 18, 4, 25)),
    ]
    rows[1]["created_at"] = datetime(2025, 2, 1)
    dedup("run", write_csv("q.csv", rows))
    site = Site("dedup.db")
    site.judge({(15, 1): "yes", (18, 3): "yes", (25, 4): "no"})
    shown = report(site)
    assert "67% 2 of 3 pairs reviewed" in shown.css_first("dl").text()
    months = shown.css_first("[aria-label^=Repeats]")
    assert [title.text() for title in months.css("title")] == ["2025-02: 1", "2025-03: 2"]
    assert [bar.attributes["class"] for bar in months.css("rect")] == ["grey", "coloured"]
    assert len(shown.css(".pair")) == 1
    assert not shown.css(".pair mark")  # each word is in the other post, if far down
    page.resize(360, 640)
    page.open("report.html")
    assert page.overflow() == 0
    assert all(bar.rect["x"] + bar.rect["width"] < 360 for bar in page.find("rect"))


def test_the_report_names_a_failed_run_and_no_recall_that_is_unknown(lite):
    lite.run("--threshold", 0.6)
    point = {
        "threshold": 0.5,
        "flagged": 9,
        "precision": 0.5,
        "judged_precision": 1,
        "recall": None,
    }
    evaluation = point | {"model": "cnn", "questions": 36, "by_threshold": [point]}
    with open_store(lite.url) as store, store.writing() as db:
        metadata.save(db, evaluation=evaluation)
        metadata.fail_run(
            db, metadata.start_run(db, datetime(2030, 1, 1)), "The source has shrunk."
        )
    shown = report(lite)
    assert "The source has shrunk." in shown.css_first(".alert").text()
    assert "today's threshold, 0.6" in shown.text()
    assert "Recall is unknown" in shown.text()
    assert not shown.css(".recall circle, .fate")


def test_a_table_links_its_titles_copies_its_replies_and_keeps_text_as_text(page):
    columns = ["question_id", "question_title", "question_url", "score", "reply"]
    reply = 'See "<b>this</b>".'
    rows = [
        ["1", "<img>", "https://forum.example/1", 0.5, reply],
        ["2", "B", "javascript:1", 1, ""],
    ]
    Path("table.html").write_text(html.table_page("To do", columns, rows), "utf-8")
    page.open("table.html")
    assert page.texts("th") == ["Question", "Score", "Reply"]
    assert page.texts("td:first-child") == ["<img> #1", "B #2"]
    assert [link.get_attribute("href") for link in page.find("a")] == [rows[0][2]]
    assert page.copied_by("button") == reply
