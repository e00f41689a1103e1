"""A file's private rows are left out, or the run stops before anything is stored."""

import json

import pandas as pd
import pytest

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.sources import open_source
from tests.sources.test_dumps import file_of, read
from tests.sources.test_file_forms import read_with_warnings
from tests.support import write_csv


def with_column(name, *values):
    rows = [{"id": n, "title": "a", name: value} for n, value in enumerate(values, 1)]
    return write_csv("q.csv", rows)


def ids(path, **config):
    return [int(question.id) for question in read(path, **config)]


@pytest.mark.parametrize(
    ("name", "public", "hidden"),
    [
        ("Confidential", "No", "Yes"),
        ("private", "0", "1.0"),
        ("isHidden", "FALSCH", "WAHR"),
        ("is_private_topic", "f", "t"),
        ("deleted_at", "NULL", "2024-05-07 10:00"),
        ("deleted_by_id", "", "17"),
        ("Security Level", "", "Staff"),
        ("public", "true", "false"),
        ("approved", "1", ""),
        ("visibility", "Public", "Members only"),
        ("status", "Closed", "deleted"),
        ("post_status", "publish", "auto-draft"),
        ("archetype", "regular", "private_message"),
    ],
)
def test_a_row_that_is_plainly_hidden_is_left_out(name, public, hidden):
    found, (warning,) = read_with_warnings(with_column(name, public, hidden, public))
    assert [question.id for question in found] == ["1", "3"]
    assert f"1 row is left out as not public, by the column {name!r}" in warning


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("status", "10"),
        ("status", "pending"),
        ("visibility", "team"),
        ("visible", "-1"),
        ("private", "maybe"),
        ("is_active", "no"),
        ("author_deleted", "true"),
    ],
)
def test_a_value_in_doubt_stops_the_run_until_the_config_settles_it(name, value):
    path = with_column(name, value, "other")
    with pytest.raises(InputError, match=rf"line 2: {name} is '{value}'.*\[source\.public\]"):
        read(path)
    assert ids(path, public={name: "*"}) == [1, 2]
    assert read_with_warnings(path, public={name.upper(): ["Other"]})[1] == []
    assert ids(path, public={name: "other"}) == [2]


@pytest.mark.parametrize(
    ("name", "value"),
    [("internal_id", "1"), ("Private notes", "Call back"), ("state", "Ohio"), ("spam_score", "1")],
)
def test_an_ordinary_column_hides_nothing(name, value):
    assert ids(with_column(name, value)) == [1]


def test_false_in_the_config_is_any_spelling_of_no():
    assert ids(with_column("staff", "No", "0", "", "yes"), public={"staff": False}) == [1, 2, 3]


def test_a_key_that_comes_late_or_lies_beside_the_title():
    rows = [{"id": n, "fields": {"title": "a"}} for n in range(1100)]
    rows[-1]["private"], rows[-2]["fields"]["security"] = True, {"name": "Staff"}
    path = file_of("\n".join(map(json.dumps, rows)))
    assert ids(path, columns={"title": "fields.title"}) == list(range(1098))


def test_parquet_and_replies():
    table = pd.DataFrame({"id": [1, 2], "title": "a", "body": "b", "question_id": 1})
    table.assign(hidden=[False, True]).to_parquet("q")
    assert ids("q") == [1]
    for public, expected in (({}, ["1"]), ({"hidden": "*"}, ["1", "2"])):
        source = open_source(SourceConfig(url="q", replies="q", public_replies=public))
        assert [reply.id for reply in source.replies()] == expected


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"public": {"privat": "no"}}, "no column 'privat'"),
        ({"public": {"private": "never"}}, "no public row, by its column 'private'"),
        ({"where": "NOT private"}, r"\[source\.public\]"),
        ({"url": "sqlite:///forum.db", "public": {"private": "no"}}, r"source\.where"),
        ({"public_replies": {"private": "no"}}, "table of replies"),
    ],
)
def test_a_setting_that_cannot_do_what_it_says_is_refused(config, cause):
    settings = SourceConfig(**{"url": str(with_column("private", "no", "yes"))} | config)
    with pytest.raises(InputError, match=cause):
        list(open_source(settings).questions())
