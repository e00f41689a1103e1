"""The review page and the page of suggestions, in Chromium."""

from datetime import datetime, timedelta
from pathlib import Path

import pytest

from dedup.records import Link, now
from dedup.review.page import render, render_suggestions
from dedup.review.sheet import as_text
from dedup.store import open_store, questions
from tests.review.browser import CONTROL, ENTER, LEFT, SHIFT
from tests.support import (
    Forum,
    configure,
    dedup,
    example_rows,
    facts,
    read_csv,
    reworded,
    write_csv,
)

HOSTILE = '</script><img src=x onerror="document.title=1"><!-- {{ 7 * 7 }} &amp; "pair": "p1_2"'


def write_pairs(changes, recorded=None):
    """A page with a pair for each set of changes."""
    post = {"title": "A title", "excerpt": "", "created_at": None, "url": "", "category": ""}
    both = {f"{side}_{name}": post[name] for side in ("question", "original") for name in post}
    pairs = [
        both | {"verdict": "", "score": 0.9, "question_id": str(n), "original_id": "0"} | own
        for n, own in enumerate(changes, 1)
    ]
    for pair in pairs:
        pair |= {"pair": "p{question_id}_{original_id}".format(**pair), "export": "e1"}
    Path("review.html").write_text(render(pairs, str(Path.cwd()), "review", recorded), "utf-8")


def titled(*titles):
    return [{"question_title": title} for title in titles]


def saved(page):
    """The verdicts in the file that the page saves, by the newer question's id."""
    return {int(row["question_id"]): row["verdict"] for row in read_csv(page.save())}


def verdicts_of(site):
    rows = [row for row in site.export("--verdicts") if row["verdict"] != "undo"]
    ends = [sorted((int(row["question_id"]), int(row["original_id"]))) for row in rows]
    return {(new, old): row["verdict"] for (old, new), row in zip(ends, rows, strict=True)}


def test_a_review_by_keyboard_survives_a_reload_and_is_imported(page, lite):
    lite.run()
    queue = lite.queue()
    lite.do("export", "review.html")
    page.open()
    assert page.pair() == queue[0]
    page.press("ynsyu")
    assert (page.pair(), page.text("#count")) == (queue[3], f"2 of {len(queue)} reviewed")
    page.press("n")
    page.browser.refresh()
    assert (page.pair(), page.text("#count")) == (queue[2], f"3 of {len(queue)} reviewed")

    imported = facts("import", page.save(), "--store", lite.url)
    assert (imported["confirmed"], imported["rejected"]) == (1, 2)
    assert not {queue[0], queue[1], queue[3]} & set(lite.queue())

    page.press("u")  # a verdict that was saved must be withdrawn, not just left out
    assert facts("import", page.save(), "--store", lite.url)["withdrawn"] == 1
    assert queue[3] in lite.queue()


def test_verdicts_reach_the_next_night_through_the_folder_and_undo_no_colleagues(page, lite):
    configure('review = {folder = "review", format = "html"}')
    first_page = lite.run()["sheet"]
    one, two, three, four, *_ = lite.queue()
    page.open(first_page)
    page.press("yyr")
    page.save("review/monday.csv")
    lite.add(reworded(7, id=40))
    second_night = lite.run()
    assert second_night["imported"] == 3
    assert verdicts_of(lite) == {one: "yes", two: "yes", three: "related"}

    lite.judge({one: "no"})  # a colleague's correction, which every later save disagrees with
    page.press("u")
    page.save("lost.csv")
    page.press("sn")
    page.save("review/tuesday.csv")
    lite.run()
    assert verdicts_of(lite) == {one: "no", two: "yes", four: "no"}

    page.open(second_night["sheet"])
    assert page.pair() == (40, 7)
    page.press("y")
    page.save("review/wednesday.csv")
    assert lite.run()["imported"] == 1
    assert verdicts_of(lite) == {one: "no", two: "yes", four: "no", (40, 7): "yes"}


def test_unsaved_verdicts_outlive_the_name_of_the_source(page):
    for day in ("2025-07-01", "2025-07-02"):
        dedup("run", write_csv(f"forum-{day}.csv", example_rows()))
        dedup("export", "review.html")
        page.open()
        page.press("y")
    assert page.text("#save-label") == "Save 2 new verdicts"


def test_another_forums_page_shares_no_verdict(page, lite, new_database):
    for forum in (lite, Forum(new_database("sqlite"), example_rows())):
        forum.run()
        forum.do("export", "review.html")
        page.open()
        assert page.text("#count").startswith("0 of")
        page.press("y")


def test_the_file_names_each_pair_its_export_and_when_it_was_judged(page):
    titles = ['=1+1;=2, "twice"', "Größe"]
    write_pairs(titled(*titles))
    page.open()
    page.press("ry")
    first, second = read_csv(page.save())
    assert abs(datetime.fromisoformat(first.pop("reviewed_at")[:-1]) - now()) < timedelta(hours=1)
    assert first.pop("reviewer") == second["reviewer"] != ""
    assert first == {
        **{"pair": "p1_0", "verdict": "related", "export": "e1"},
        **{"question_id": "1", "original_id": "0"},
        **{"question_title": as_text(titles[0]), "original_title": "A title"},
    }
    assert second["question_title"] == titles[1]
    assert "review folder" in page.text("#notice")


def test_every_later_file_repeats_an_undo_but_only_of_a_verdict_that_was_saved(page):
    write_pairs([{}] * 3)
    page.open()
    page.press("y")
    assert saved(page) == {1: "yes"}
    page.press("u")
    assert saved(page) == {1: "undo"}
    page.press("snyu")  # an undo of the third would withdraw a colleague's verdict
    assert saved(page) == {1: "undo", 2: "no"}


def test_a_verdict_is_saved_again_until_the_store_has_it_or_a_later_one(page):
    write_pairs([{}] * 4)
    page.open()
    page.press("yyy")
    first, _, _ = read_csv(page.save())  # and the file is never imported
    page.press("n")
    given = datetime.fromisoformat(first["reviewed_at"][:-1])
    recorded = {Link("0", "1"): given, Link("0", "2"): given - timedelta(days=1)}
    write_pairs([{"question_id": "9"}], recorded | {Link("0", "4"): now() + timedelta(seconds=5)})
    page.open()
    assert page.text("#save-label") == "Save 2 new verdicts"
    assert "lacked 2 verdicts" in page.text("#notice")
    assert saved(page) == {2: "yes", 3: "yes"}


def test_a_correction_is_dated_after_what_it_corrects_though_the_clock_went_back(page):
    write_pairs([{}])
    page.open()
    page.press("y")
    (before,) = read_csv(page.save())
    page.run("Date.now = () => 1e12")
    page.press(f"{LEFT}n")
    (after,) = read_csv(page.save())
    assert after["verdict"] == "no"
    assert after["reviewed_at"] > before["reviewed_at"]


def test_undo_and_redo_go_a_step_at_a_time_even_after_a_reload(page):
    write_pairs([{}] * 3)
    page.open()
    page.press(f"y{LEFT}n")
    page.browser.refresh()
    page.press("u")
    assert saved(page) == {1: "yes"}
    page.press("sru")
    page.hit("Z", "KeyZ", CONTROL | SHIFT)
    assert saved(page) == {1: "yes", 2: "related"}


def test_no_to_all_keeps_to_the_search_after_going_back_and_is_undone_whole(page):
    write_pairs(titled("Total one", "Other", "Total two", "Subtotal", "Total three"))
    page.open()
    page.press(f"/total{ENTER}")
    page.browser.get("about:blank")
    page.browser.back()
    page.press("a")
    assert saved(page) == {1: "no", 3: "no", 5: "no"}
    assert "2 more pairs" in page.text("#end")
    page.browser.refresh()
    page.press("u")
    assert page.text("#count") == "0 of 3 reviewed"


def test_no_to_all_spares_skipped_pairs_and_parts_of_words(page):
    write_pairs(titled("CT scan", "My project", "A CT", "Objects", "ct?", "CTK"))
    page.open()
    page.press(f"as/ct{ENTER}")  # without a search, A does nothing
    assert page.texts("#found li bdi:first-child") == ["CT scan", "A CT", "ct?"]
    page.double_click("#rejectAll")
    assert saved(page) == {3: "no", 5: "no"}
    page.press("/#4")
    assert page.pair() == (4, 0)
    assert saved(page) == {3: "no", 5: "no"}  # Ctrl+S works in the search box


def test_a_double_click_or_tap_gives_one_verdict(page):
    write_pairs([{}] * 4)
    page.open()
    page.double_click("#yes")
    tap = "document.querySelector('#no').dispatchEvent(new MouseEvent('click', {detail: 1}));"
    page.run(tap * 2)
    assert saved(page) == {1: "yes", 2: "no"}


def test_keys_work_on_any_layout_and_on_a_button_but_not_in_a_menu(page):
    write_pairs([{"question_category": "news"}] * 5)
    page.open()
    page.hit("\N{CYRILLIC SMALL LETTER TE}", "KeyN")
    page.find("#category")[0].send_keys("ny")
    page.find("#yes")[0].send_keys(ENTER)
    page.press(ENTER)
    assert saved(page) == {1: "no", 2: "yes", 3: "yes"}
    assert "Pair 4. Newer: A title" in page.find("#spoken")[0].get_attribute("textContent")


def test_two_tabs_keep_each_others_verdicts(page):
    write_pairs([{}] * 3)
    page.open()
    page.press("y")
    first = page.browser.current_window_handle
    page.browser.switch_to.new_window()
    page.open()
    page.press("n")
    page.browser.close()
    page.browser.switch_to.window(first)
    assert saved(page) == {1: "yes", 2: "no"}


def test_a_pair_that_other_verdicts_settle_is_not_asked(page):
    ends = ["21", "32", "31", "41", "43", "54"]
    write_pairs({"question_id": newer, "original_id": older} for newer, older in ends)
    page.open()
    page.press("yy")
    assert page.pair() == (4, 1)
    page.press("n")
    assert (page.pair(), page.text("#count")) == ((5, 4), "5 of 6 reviewed")
    assert len(read_csv(page.save())) == 3


def test_a_posts_text_stays_text_and_differing_words_are_marked(page):
    fields = dict.fromkeys(("question_title", "question_excerpt", "question_category"), HOSTILE)
    fields["original_answer"] = HOSTILE
    urls = {"question_url": "javascript:alert(1)", "original_url": "https://forum.example/t/0"}
    titles = {"question_title": "Why does my rear brake squeal?", "original_title": "BRAKE: why?"}
    write_pairs([fields | urls, titles])
    page.open()
    assert page.text("#question h2") == page.text("#question .body") == HOSTILE
    assert page.text("#answer p") == HOSTILE
    assert not page.find("img")
    assert [link.get_attribute("href") for link in page.find("a")] == [urls["original_url"]]
    page.press("s")
    assert page.texts("#pair mark") == ["does my rear", "squeal"]
    assert not page.find("#answer")[0].is_displayed()


def test_the_one_line_in_which_long_posts_differ_is_in_sight(page):
    log = "\n".join(f"step {n} of the log went as it should" for n in range(50))
    bodies = {"question_excerpt": f"{log}\n  no disk\n{log}", "original_excerpt": f"{log}\n{log}"}
    titles = {"question_title": "DICOM to NIfTI", "original_title": "NIfTI to DICOM"}
    write_pairs([bodies | titles | {"score": 0.9996}])
    page.open()
    (mark,) = page.find(".body mark")
    assert mark.text == "no disk"
    assert mark.rect["y"] < page.find("footer")[0].rect["y"]
    assert "another order" in page.text("#facts")
    assert "score 0.999" in page.text("#facts")
    page.find("#question summary")[0].click()
    assert "step 25 of" in page.text("#question .body")


def test_filters_and_rejecting_a_series_among_5000_pairs(page):
    series = dict.fromkeys(("question_title", "original_title"), "The Weekly Meeting")
    write_pairs(
        {"kind": "repeat" if n % 2 else "repost", "question_category": f"c{n % 5}"}
        | (series if n < 1000 else {})
        for n in range(5000)
    )
    page.open()
    page.press("kk")
    assert (page.pair(), page.text("#count")) == ((2, 0), "0 of 2,500 reviewed")
    page.find("#category option[value=c3]")[0].click()
    page.press(ENTER)
    assert (page.pair(), page.text("#count")) == ((4, 0), "0 of 500 reviewed")
    page.press(f"/meeting weekly{ENTER}ya")
    assert page.text("#count") == "100 of 100 reviewed"
    assert page.text("#end").startswith("Clear the search")
    page.press("u")
    assert (page.pair(), page.text("#count")) == ((14, 0), "1 of 100 reviewed")


@pytest.mark.parametrize(("width", "height"), [(360, 640), (640, 330)])
def test_a_small_window_shows_both_titles_the_question_and_the_buttons(page, width, height):
    long = {f"{side}_excerpt": "x" * 300 + " word" * 260 for side in ("question", "original")}
    write_pairs([long | {"kind": "repost", "question_category": "long " * 10}, {}])
    page.resize(width, height)
    page.open()
    assert page.overflow() == 0
    footer = page.find("footer")[0].rect
    assert footer["height"] < height / 3
    assert all(title.rect["y"] < footer["y"] for title in page.find("article h2"))
    for shown in page.find("#prompt, footer button, select, #save"):
        box = shown.rect
        assert shown.is_displayed()
        assert 0 <= box["x"] <= width - box["width"] and box["y"] + box["height"] <= height
    page.find("#no")[0].click()
    assert page.text("#count") == "1 of 2 reviewed"


def test_code_keeps_its_indentation_on_the_page_but_not_for_the_model(page, lite):
    code = "if flat:\n    if patch:\n\t\tmend()\n    mend()"
    bodies = {40: f"<pre>{code}</pre>", 41: f"```\n{code}\n```"}
    lite.add(*({"id": n, "title": "My script fails", "body": body} for n, body in bodies.items()))
    lite.run()
    lite.do("export", "review.html")
    page.open()
    assert page.text("#question .body") == page.text("#original .body") == code.expandtabs(4)
    with open_store(lite.url) as store, store.reading() as db:
        assert questions.texts(db, ["40"])[0].body == "if flat:\nif patch:\nmend()\nmend()"


def test_a_question_is_found_with_its_suggestions_their_answers_and_a_link_to_copy(page):
    def post(side, number):
        title = HOSTILE if number == 150 else f"Topic about {number * 1000}"
        url = "javascript:alert(1)" if number == 2 else f"https://forum.example/t/{number}"
        values = {"id": str(number), "title": title, "excerpt": "", "url": url, "created_at": None}
        return {f"{side}_{name}": value for name, value in values.items()}

    rows = [
        post("question", newer)
        | post("original", older)
        | {"score": 0.5, "question_answered": newer > 10}
        | {"answer_excerpt": f"<b>Answer {older}", "answer_accepted": older == 1}
        for newer in range(150, 3, -1)
        for older in (1, 2, 3)
    ]
    Path("suggestions.html").write_text(render_suggestions(rows), "utf-8")
    page.resize(360, 640)
    page.open("suggestions.html")
    assert (page.text("h2"), page.overflow(), page.find("img, b")) == (HOSTILE, 0, [])
    assert not page.find("a[href^=javascript]")
    page.find("#more")[0].click()
    assert len(page.find("article")) == 147
    page.find("#unanswered")[0].click()
    assert page.text("#count") == "7 questions"
    for query in ("#5", "about 5000"):
        page.find("#search")[0].clear()
        page.find("#search")[0].send_keys(query)
        assert page.texts("h2") == ["Topic about 5000"]
    assert page.texts(".answer") == ["<b>Answer 1", "<b>Answer 2", "<b>Answer 3"]
    assert page.copied_by("li:nth-child(3) button") == "https://forum.example/t/3"
