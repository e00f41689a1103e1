"""Trackers' and Reddit's exports are read without a config."""

import json
from datetime import datetime

import pandas as pd
import pytest

from dedup.records import Question
from dedup.text.markup import clean
from tests.sources.test_dumps import file_of, read

ISSUE = Question(
    "12", "Crash", "On start", "markdown", datetime(2024, 3, 5, 15, 45), ("bug", "ui"),
    "https://github.com/a/b/issues/12", author="ann", closed=True,
)  # fmt: skip
COMMON = {"number": 12, "title": "Crash", "body": "On start"}
LABELS = [{"id": 1, "name": "bug"}, {"id": 2, "name": "ui"}]
REST = COMMON | {
    "url": "https://api.github.com/repos/a/b/issues/12",
    "html_url": ISSUE.url,
    "id": 9000012,
    "user": {"login": "ann", "id": 5},
    "labels": LABELS,
    "state": "closed",
    "created_at": "2024-03-05T15:45:00Z",
}
PULL = REST | {"id": 9000013, "number": 13, "pull_request": {"url": "..."}}


@pytest.mark.parametrize("more", [{}, {"id": "I_kwDOA"}])
def test_gh_issue_list(more):
    issue = COMMON | {"author": {"id": "MDQ6", "is_bot": False, "login": "ann"}, "labels": LABELS}
    issue |= {"createdAt": REST["created_at"], "state": "CLOSED", "url": ISSUE.url}
    assert read(file_of(json.dumps([issue | more]), "issues.json")) == [ISSUE]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([PULL]) + json.dumps([REST]),
        json.dumps([[PULL], [REST], []]),
        json.dumps({"total_count": 2, "items": [REST, PULL]}, indent=2),
    ],
    ids=["pages", "slurped", "search"],
)
def test_githubs_pages_without_their_pull_requests(text):
    assert read(file_of(text, "issues")) == [ISSUE]
    assert read("issues", columns={"id": "id", "category": ""}) == [
        ISSUE._replace(id="9000012", categories=())
    ]


def test_json_lines_keep_the_ids_that_stores_know_them_by():
    path = file_of(f"{json.dumps(REST)}\n{json.dumps(PULL)}\n", "issues.jsonl")
    assert read(path) == [ISSUE._replace(id="9000012")]


def test_jira():
    path = file_of(
        "Summary,Issue key,Issue id,Status,Resolution,Reporter,Created,Component/s,Component/s,"
        "Description,Comment,Comment\n"
        "Crash,KIT-12,10012,Done,Fixed,ann,05/Mar/24 3:45 PM,bug,ui,On start,a,b\n"
        "Hang,KIT-13,10013,Open,Unresolved,,06/Mar/24 09:00,,,,,\n"
    )
    assert read(path) == [
        ISSUE._replace(id="KIT-12", url="", markup="auto"),
        Question("KIT-13", "Hang", created_at=datetime(2024, 3, 6, 9)),
    ]


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet"])
def test_reddit(form):
    post = {"id": "1b7x", "title": "Crash", "selftext": "On start", "created_utc": 1709653500}
    post |= {"subreddit": "bikes", "permalink": "/r/bikes/comments/1b7x/", "score": 3}
    table = pd.DataFrame([post | {"url": "https://i.example/a.png", "author": "ann", "locked": 1}])
    table.to_json("q.jsonl", orient="records", lines=True)
    table.to_csv("q.csv")
    table.to_parquet("q.parquet")
    url = "https://www.reddit.com/r/bikes/comments/1b7x/"
    assert read(f"q.{form}") == [ISSUE._replace(id="1b7x", categories=("bikes",), url=url, votes=3)]


def test_reddit_escapes_its_markdown_and_has_no_use_for_category():
    post = {"id": "a", "title": "Crash", "selftext": "`a &amp;&amp; b`\n\n&amp;#x200B;"}
    post |= {"created_utc": 1709653500, "subreddit": "bikes", "category": None}
    (question,) = read(file_of(json.dumps(post)))
    assert (clean(question).body, question.categories) == ("a && b", ("bikes",))


def test_jiras_labels_follow_its_components():
    path = file_of(
        "Summary,Issue key,Status,Component/s,Labels,Labels\n"
        "a,K-1,Draft,,x,y\nb,K-2,Pending,ui,x,\n"
    )
    assert [question.categories for question in read(path)] == [("x", "y"), ("ui", "x")]


def test_gitlab():
    path = file_of(
        "Title,Description,Issue ID,URL,State,Author Username,Confidential,Created At (UTC),"
        "Labels\n"
        f"Crash,On start,12,{ISSUE.url},Closed,ann,No,2024-03-05 15:45:00,bug\n"
        "Leak,,13,,Open,ann,Yes,,\n"
    )
    assert read(path) == [ISSUE._replace(categories=("bug",))]


@pytest.mark.parametrize(
    "text", ["Id,PostTypeId,Title\n1,1,a\n2,2,\n3,5,Wiki\n", "id,parent_id,title\n1,,a\n2,1,\n"]
)
def test_answers_are_no_questions(text):
    assert [question.id for question in read(file_of(text))] == ["1"]
