"""The columns of well-known exports, so that they need no config."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from dedup.config import Columns, SourceConfig
from dedup.io.files import column_key
from dedup.records import Markup


class Export(NamedTuple):
    signs: tuple[str, ...]  # a file is one if it has all the column keys in one of these
    columns: dict[str, str]  # for each field, the column keys that may hold it, the best first
    site_url: str = ""
    markup: Markup = "auto"
    is_escaped: bool = False  # its bodies have &amp; for &, on top of their markup
    more_categories: tuple[str, ...] = ()  # column keys
    has_workflow: bool = True  # its status, such as Draft or Pending, hides nothing
    public: dict[str, list[str]] = {}  # noqa: RUF012 (the default of source.public)


NO_EXPORT = Export((), {}, has_workflow=False)
GITHUB = Export(  # the REST API's issues, and `gh issue list --json`
    ("number title htmlurl", "number title url state", "number title labels"),
    {
        "id": "number",
        "category": "labels",
        "url": "htmlurl url",
        "author": "author user",
        "closed": "closed state closedat",
    },
    markup="markdown",
)
NUMBERED = Export((), GITHUB.columns, has_workflow=False)  # any other file with no id but a number
GITLAB = Export(
    ("title description issueid authorusername",),
    {
        "id": "issueid",
        "body": "description",
        "created_at": "createdatutc",
        "category": "labels",
        "author": "authorusername",
        "closed": "state",
    },
    markup="markdown",
)
JIRA = Export(
    ("summary issuekey", "summary issueid"),
    {
        "id": "issuekey issueid",
        "title": "summary",
        "body": "description",
        "created_at": "created",
        "category": "components labels",
        "author": "reporterid reporter creator",
        "closed": "resolution resolved",
    },
    more_categories=("labels",),
)
REDDIT = Export(
    ("title selftext createdutc",),
    {
        "body": "selftext",
        "created_at": "createdutc",
        "category": "subreddit",
        "url": "permalink",
        "votes": "score",
        "closed": "locked",
    },
    "https://www.reddit.com",
    markup="markdown",
    is_escaped=True,
)
STACK_EXCHANGE = Export(  # the table Posts, from the Data Explorer or a converted dump
    ("title posttypeid",),
    {
        "created_at": "creationdate",
        "category": "tags",
        "votes": "score",
        "answered": "acceptedanswerid",
        "author": "owneruserid",
        "closed": "closeddate",
    },
    public={"PostTypeId": ["1"]},
)


def find_export(keys: Set[str]) -> Export:
    for export in (GITHUB, GITLAB, JIRA, REDDIT, STACK_EXCHANGE):
        if any(keys >= set(sign.split()) for sign in export.signs):
            return export
    return NUMBERED if keys >= {"number", "title"} and "id" not in keys else NO_EXPORT


def with_export_columns(
    config: SourceConfig, export: Export, names: Mapping[str, str], *, is_json_array: bool
) -> SourceConfig:
    """Fill the fields that the config leaves open with an export's columns, given by their keys."""
    columns = config.columns.model_dump(exclude_unset=True)
    for field, keys in export.columns.items():
        found = next((names[key] for key in keys.split() if key in names), None)
        # A column of the field's own name wins, unless this export keeps something else in it.
        is_misnamed = (
            field == "url"
            or (field == "id" and export is GITHUB and is_json_array)
            or (field == "category" and export is REDDIT)
        )
        if found and (is_misnamed or column_key(field) not in names):
            columns.setdefault(field, found)
    site_url = config.site_url or export.site_url
    return config.model_copy(update={"columns": Columns(**columns), "site_url": site_url})
