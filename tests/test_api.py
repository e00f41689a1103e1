"""The Python API, as an analyst calls it."""

import doctest
import inspect
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dedup
from tests.support import ROOT, configure, example_rows

FLAT, GLOVES = "How do I fix a flat tire?", "Which gloves are warm enough for winter?"
MANUAL = ROOT / "docs/api.md"


def ends(frame):
    return list(zip(frame["question_id"], frame["original_id"], strict=True))


def three(**columns):
    return pd.DataFrame({"id": [1, 2, 3], "title": [FLAT, GLOVES, FLAT]} | columns)


def test_the_manuals_examples_give_what_it_shows():
    outcome = doctest.testfile(str(MANUAL), module_relative=False, encoding="utf-8")
    assert outcome.attempted > 10 and not outcome.failed


def test_every_parameter_is_documented():
    methods = [f for name, f in vars(dedup.Results).items() if not name.startswith("_")]
    for function in [
        dedup.run,
        dedup.find_duplicates,
        dedup.score_pairs,
        dedup.open_store,
        *methods,
    ]:
        for name in inspect.signature(function).parameters.keys() - {"self"}:
            assert f"{name}: " in function.__doc__, (function, name)
            assert any(mark + name in MANUAL.read_text() for mark in ("`", "(", ", ")), name


def test_reading_a_store_loads_no_model_library(lite):
    lite.run()
    program = f"""
import sys, dedup
assert not {{"pandas", "sqlalchemy"}} & sys.modules.keys()
assert len(dedup.open_store({lite.url!r}).queue())
assert not {{"torch", "faiss"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_frame_gives_the_jobs_pairs_and_leaves_nothing_behind(lite, tmp_path, monkeypatch):
    lite.run()
    queue, scores = lite.queue(), lite.pairs()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("DEDUP_STORE", "elsewhere.db")
    configure("policy.ignore_titles = ['.']")
    questions = pd.DataFrame(example_rows()).sample(frac=1, random_state=0)
    given, files = questions.copy(), set(tmp_path.rglob("*"))

    found = dedup.find_duplicates(questions)
    assert list(found) == ["question_id", "original_id", "score"]
    assert ends(found) == queue
    assert found["score"].tolist() == pytest.approx([scores[pair] for pair in queue], abs=1e-3)
    assert set(tmp_path.rglob("*")) == files
    assert questions.equals(given)


@pytest.mark.parametrize(
    "ids",
    [
        [9, 10, 2**62 + 1],
        [-20, -3, 0],
        [0.5, 1.25, 2.0],
        ["007", "008", "0007"],
        [uuid.UUID(int=number) for number in range(3)],
        pd.array([1, 2, 3], "Int32"),
    ],
)
def test_ids_come_back_as_they_were_given(ids):
    questions = three(id=ids)
    found = dedup.find_duplicates(questions[::-1])
    assert ends(found) == [(ids[2], ids[0])]
    assert found["question_id"].dtype == questions["id"].dtype


@pytest.mark.parametrize(
    ("questions", "options", "expected"),
    [
        ((text for text in [FLAT, None, np.nan, "", FLAT]), {}, [(4, 0)]),
        (np.array([FLAT, GLOVES, FLAT]), {}, [(2, 0)]),
        (pd.Series([FLAT, GLOVES, FLAT], ["a", "b", "c"]), {}, [("c", "a")]),
        (three().set_index("id"), {}, [(3, 1)]),
        (three().drop(columns="id").set_axis(list("xyz")), {}, [("z", "x")]),
        (three(body=[None, pd.NA, np.nan]).rename(columns=str.upper), {}, [(3, 1)]),
        (pd.concat([three(), three()]).reset_index(drop=True).reindex(range(7)), {}, [(3, 1)]),
        (three(subject=[FLAT, FLAT, GLOVES]), {"columns": {"title": "subject"}}, [(2, 1)]),
        (three(created_at=pd.to_datetime(["2025", None, "2024"], utc=True)), {}, [(1, 3)]),
        (three(created_at=["01/03/2025", "", "02/01/2025"]), {"day_first": True}, [(1, 3)]),
        (three(category=[np.array(["a"]), [], ["b"]]), {"within_category": True}, []),
        ([FLAT, GLOVES], {"threshold": 0}, [(1, 0)]),
        ([FLAT, FLAT + " Please?"], {"threshold": 1}, []),
        ([FLAT], {}, []),
        ([], {}, []),
        (three()[:0], {}, []),
    ],
)
def test_questions_in_every_form(questions, options, expected):
    assert ends(dedup.find_duplicates(questions, **options)) == expected


@pytest.mark.parametrize(
    ("questions", "options", "message"),
    [
        (three().drop(columns="title"), {}, r"no column 'title', only id. Set columns\["),
        (three(), {"columns": {"body": "text"}}, "no column 'text'"),
        (three(), {"columns": {"subject": "title"}}, "columns has the key 'subject'"),
        (pd.concat([three(), three()["title"]], axis=1), {}, "two columns named title"),
        (three(id=[1, 1, 3]), {}, "Two different questions have the id 1"),
        (three(id=[-1, -1, 3]), {}, "Two different questions have the id -1"),
        (three(id=[[1], [2], [3]]), {}, "An id is a list"),
        (three().drop(columns="id").set_axis([0, 0, 1]), {}, "its index repeats"),
        (three(status=[1, 2, 1]), {}, "^Question 1: status is '1'.* pass only the public rows"),
        (
            three(),
            {"replies": pd.DataFrame({"body": ["a"]})},
            "no column 'question_id'",
        ),
        (three(id=[1, None, 3]), {}, "Row 1 has no id"),
        (three(id=[7, 8, 9], created_at=["", "soon", ""]), {}, "^Question 8: 'soon' is not a date"),
        (three(created_at="01/02/2025"), {}, r"Set day_first\b(?! in the config)"),
        ("questions.csv", {}, "not a str. For a file"),
        (None, {}, "must be a DataFrame or a list"),
        ([FLAT, {"id": 1}], {}, "Item 1 is a dict"),
        ([FLAT], {"threshold": 60}, "from 0 to 1"),
        ([FLAT], {"device": "gpu"}, "Bad device"),
    ],
)
def test_bad_input_is_named(questions, options, message):
    with pytest.raises(dedup.InputError, match=message):
        dedup.find_duplicates(questions, **options)


@pytest.mark.parametrize(
    ("columns", "warning", "expected"),
    [
        ({"content": ["Rim tape", "", "Visa for Canada"]}, "'content' is read as body", []),
        ({"date": ["2025-01-01", "", "2024-01-01"]}, "'date' is read as created_at", [(1, 3)]),
        ({"private": [False, False, True]}, "1 row is left out as not public", []),
        ({"id": [-9, -8, -7], "votes": [1, "many", 2]}, "^Question -8: 'many'", [(-7, -9)]),
    ],
)
def test_columns_are_read_as_a_files_are(columns, warning, expected):
    with pytest.warns(UserWarning, match=warning) as caught:
        assert ends(dedup.find_duplicates(three(**columns), threshold=1)) == expected
    assert [each.filename for each in caught] == [__file__]


def test_threads_get_what_one_call_gets():
    texts = [FLAT, GLOVES, FLAT + " Please?"]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(dedup.find_duplicates, [texts] * 3))
    alone = dedup.find_duplicates(texts)
    assert len(alone) and all(map(alone.equals, found))


@pytest.mark.parametrize("as_file", [False, True])
def test_replies_come_as_a_frame_or_a_file(as_file, monkeypatch):
    read = []

    def run_job(_config, source, **_):
        titles = {question.id: question.title for question in source.questions()}
        read.extend((titles[reply.question_id], reply.body) for reply in source.replies())
        raise dedup.DedupError

    monkeypatch.setattr("dedup.job.pipeline.run_job", run_job)
    replies = pd.DataFrame({"id": [7], "question_id": [-2], "body": ["Wool."]})
    replies.to_csv("replies.csv")
    three(id=[-3, -2, -1]).to_csv("questions.csv")
    for call, questions in (
        (dedup.find_duplicates, three(id=[-3, -2, -1])),
        (dedup.run, three(id=[-3, -2, -1])),
        (dedup.run, "questions.csv"),
    ):
        with pytest.raises(dedup.DedupError):
            call(questions, replies=Path("replies.csv") if as_file else replies)
    assert read == [(GLOVES, "Wool.")] * 3


def test_a_run_takes_a_frame_and_works_on_what_changed():
    assert dedup.run(three()).new == 3
    summary = dedup.run(three(title=[FLAT, FLAT, FLAT]))
    assert (summary.new, summary.changed, summary.clusters) == (0, 1, 1)


def test_a_store_gives_what_the_commands_export(forum):
    forum.run()
    with dedup.open_store(forum.url) as store:
        queue, members = store.queue(), store.clusters()
    exported = forum.export("--new")  # which reading the queue has not used up
    for column in ("question_id", "original_id", "original_title", "question_excerpt"):
        assert queue[column].tolist() == [row[column] for row in exported]
    assert queue["question_created_at"].gt(queue["original_created_at"]).all()
    assert members["question_id"].tolist() == [r["question_id"] for r in forum.export("--clusters")]
    assert {(int(q), int(o)): s for q, o, s in store.pairs().values} == forum.pairs()
    assert ends(store.pairs(min_score=queue["score"].min())) == ends(queue)


def test_verdicts_bind(lite):
    lite.run()
    store = dedup.open_store(Path(lite.engine.url.database))
    assert store.verdicts().empty
    assert store.add_verdicts([(25, 4, False), ("2", "11", "Yes"), (18, 3, None)]) == 2
    assert store.add_verdicts(store.verdicts()) == 0
    given = store.verdicts()[["question_id", "original_id", "verdict"]]
    assert given.values.tolist() == [["11", "2", True], ["25", "4", False]]
    lite.run("--full")
    assert {4, 25} not in lite.groups()
    assert not {("25", "4"), ("11", "2")} & set(ends(store.queue()))

    floats = pd.DataFrame({"question_id": [18.0, 22], "original_id": [3, 5], "verdict": [1, None]})
    assert store.add_verdicts(floats) == 1
    assert store.add_verdicts([(25, 4, "undo")]) == 1
    assert ends(store.verdicts()) == [("11", "2"), ("18", "3")]


@pytest.mark.parametrize(
    ("verdicts", "message"),
    [
        ([(25, 4, True), (11, 2, "maybe")], "row 1: 'maybe' is no verdict"),
        ([(25, 4, True), (999, 2, True)], "row 1: this forum has no question 999"),
        ([(25, 4)], "rows of question_id, original_id, verdict"),
        (pd.DataFrame({"question_id": [25]}), "rows of question_id, original_id, verdict"),
    ],
)
def test_one_bad_verdict_keeps_all_out(lite, verdicts, message):
    lite.run()
    store = dedup.open_store(lite.url)
    with pytest.raises(dedup.InputError, match=message):
        store.add_verdicts(verdicts)
    assert store.verdicts().empty


def test_a_missing_store_is_not_created():
    with pytest.raises(dedup.InputError, match="holds no results"):
        dedup.open_store("missing.db")
    assert not list(Path().iterdir())
