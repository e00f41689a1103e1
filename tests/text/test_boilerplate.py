import pytest

from dedup.records import Text
from dedup.text.boilerplate import (
    bare_title,
    common_phrases,
    has_words,
    without_boilerplate,
    without_template_lines,
)
from dedup.text.tfidf import terms

SUBJECTS = "printer", "scanner", "monitor", "keyboard", "router", "speaker", "webcam", "mouse"


def kept(texts):
    common = common_phrases(texts)
    return [without_boilerplate(text, common).body for text in texts]


@pytest.mark.parametrize(
    "error",
    [
        "Error: the lock file is held by another process",
        "java.io.IOException: Broken pipe",
        "10:00:02 ERROR queue is full",
        "Could not resolve host mirror.example",
    ],
)
def test_an_error_is_kept_however_often_it_is_reported(error):
    form = "Sent by the crash reporter.\nException:\nI could not find this among the known faults."
    texts = [Text("Crash report", f"{form}\n{error}\nNumber {n}") for n in range(30)]
    assert kept(texts)[7].replace("\n", " ") == f"{error} Number 7"


@pytest.mark.parametrize("edit", ["", "\nAttempt {}."])
def test_a_body_that_is_posted_again_and_again_is_no_template(edit):
    body = "My kettle trips the kitchen fuse whenever the water boils.\nThe cable looks sound."
    titles = "Kettle trips fuse", "Fuse goes when water boils", "Help", "Anyone?", "Still broken"
    texts = [Text(title, body + edit.format(n)) for n, title in enumerate(titles)]
    assert kept(texts) == [text.body for text in texts]


def test_a_blank_form_and_a_series_are_templates():
    form = "Describe the problem.\nList the steps that lead to it."
    assert set(kept([Text(f"Problem with the {name}", form) for name in SUBJECTS])) == {""}
    notice = "The weekly meeting is on Tuesday."
    assert set(kept([Text(f"Weekly meeting {week}", notice) for week in range(8)])) == {""}


@pytest.mark.parametrize(
    "label",
    ["[Docs issue]:", "[App Bug \U0001f41e]", "[Editor feature request]", "\U0001f41b Bug:"],
)
def test_a_forms_name_leaves_the_title(label):
    assert bare_title(f"{label} Search is slow") == "Search is slow"


@pytest.mark.parametrize("tag", ["[iOS bug]", "[Bug 1207]:", "[Editor]:"])
def test_a_tag_that_says_something_stays(tag):
    assert bare_title(f"{tag} Search is slow") == f"{tag} Search is slow"


@pytest.mark.parametrize(
    "title", ["", "???", "[BUG]", "[Docs issue]:", "Bug:", "Help!", "[Solved] ?"]
)
def test_a_label_alone_is_no_word(title):
    assert not has_words(Text(title, "..."))
    assert has_words(Text(title, "It is slow"))
    assert has_words(Text(f"{title} slow"))


def test_an_excerpt_loses_whole_lines_of_a_form_and_nothing_else():
    form = "Summary\nSay what went wrong.\nThe {} is dead. Version: {}"
    bodies = [form.format(name, n) for n, name in enumerate(SUBJECTS)]
    common = common_phrases([Text("Dead", body) for body in bodies])
    assert without_template_lines(bodies[0], common) == "The printer is dead. Version: 0"
    assert without_template_lines("Summary", common) == "Summary"


def test_unrelated_japanese_sentences_share_few_terms():
    one, other = "クエリのスケジュールが動きません", "リストのスクロールができません"
    assert len(set(terms(one)) & set(terms(other))) <= 2
    assert terms("Redashの画面") == terms("Redash の 画 面")
