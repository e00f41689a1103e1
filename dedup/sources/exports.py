"""The columns of well-known exports, so that they need no config: GitHub's, Jira's and Reddit's."""

from collections.abc import Iterable, Set
from typing import NamedTuple

from dedup.config import Columns, SourceConfig
from dedup.io.files import column_key


class Export(NamedTuple):
    signs: tuple[str, ...]  # a file is one if it has all the column keys in one of these
    columns: dict[str, str]  # for each field, the column keys that may hold it, the best first
    site_url: str = ""


GITHUB = Export(  # the REST API's issues, and `gh issue list --json`
    ("number title htmlurl", "number title id url state", "number title id labels"),
    {
        "id": "number",
        "category": "labels",
        "url": "htmlurl url",
        "author": "author user",
        "closed": "closed state closedat",
    },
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
)


def find_export(keys: Set[str]) -> Export | None:
    if keys >= {"number", "title"} and "id" not in keys:
        return GITHUB
    known = (GITHUB, JIRA, REDDIT)
    return next((e for e in known if any(keys >= set(sign.split()) for sign in e.signs)), None)


def with_export_columns(
    config: SourceConfig, names: Iterable[str], *, is_json_array: bool = False
) -> SourceConfig:
    """The config, with a known export's columns for the fields that it leaves open."""
    by_key = {column_key(name): name for name in names}
    if not (export := find_export(by_key.keys())):
        return config
    columns = config.columns.model_dump(exclude_unset=True)
    for field, keys in export.columns.items():
        found = next((by_key[key] for key in keys.split() if key in by_key), None)
        # A column of the field's own name wins, but for a link or a key that is not the site's.
        is_misnamed = field == "url" or (field == "id" and is_json_array and export is GITHUB)
        if found and (is_misnamed or column_key(field) not in by_key):
            columns.setdefault(field, found)
    site_url = config.site_url or export.site_url
    return config.model_copy(update={"columns": Columns(**columns), "site_url": site_url})
