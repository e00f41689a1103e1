"""The to-do list: confirmed duplicates that the forum has not yet closed, merged or removed."""

import re
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from dedup.clustering.duplicates import connected_components, form_groups
from dedup.records import IDENTICAL, age_order
from dedup.review import html
from dedup.review.output import Row, write_table
from dedup.store import Store, results, verdicts, views

PLACEHOLDER = re.compile(r"\{(url|title|id)\}")


class Task(NamedTuple):
    """A topic to close, and the one to keep in its place."""

    question_id: str
    original_id: str
    question_title: str
    original_title: str
    question_url: str
    original_url: str
    reply: str
    question_created_at: datetime | None
    original_created_at: datetime | None
    question_answered: bool
    original_answered: bool


def tasks(db: sa.Connection, reply: str) -> list[Task]:
    """Return what is left to do, the newest topic first. `reply` is the wording to fill in."""
    log = verdicts.load(db)
    binding = verdicts.binding(db, log)
    groups = form_groups([], binding, IDENTICAL)
    ids = [member for group in groups for member in group]
    posts, details = views.posts(db, ids), views.details(db, ids)
    place = results.precedence(db, ids)
    # The forum has already made one topic of those that it closed in favour of each other.
    merged = connected_components(link for link in log.closed() if binding.get(link))

    def rank(key: str) -> tuple[bool, int]:
        """Forums close solved topics too, so only a closed one without an answer is of no use."""
        return details[key].closed and not details[key].answered, place[key]

    found = []
    for group in groups:
        parts = defaultdict(list)
        for key in group:
            parts[merged.get(key, key)].append(key)
        left = (min(part, key=lambda k: (details[k].closed, place[k])) for part in parts.values())
        keep, *others = sorted(left, key=rank)
        for close in (key for key in others if not details[key].closed):
            new, old = posts[close], posts[keep]
            found.append(
                Task(
                    *(close, keep, new.title, old.title, new.url, old.url),
                    _filled_in(reply, old),
                    *(new.created_at, old.created_at),
                    *(details[close].answered, details[keep].answered),
                )
            )
    found.sort(key=lambda task: age_order(task.question_id, task.question_created_at), reverse=True)
    return found


def _filled_in(reply: str, kept: views.Post) -> str:
    values = {"id": kept.id, "title": kept.title, "url": kept.url or f"topic {kept.id}"}
    return PLACEHOLDER.sub(lambda found: values[found[1]], reply)


def write_todo(store: Store, out: Path, left: list[Task], separator: str = ",") -> int:
    return write_table(out, Task._fields, left, store, separator=separator, page=_page)


def _page(rows: list[Row]) -> str:
    columns = ["close_id", "close_title", "close_url", "keep_id", "keep_title", "keep_url", "reply"]
    cells = (
        [
            *(task.question_id, task.question_title, task.question_url),
            *(task.original_id, task.original_title, task.original_url, task.reply),
        ]
        for task in map(Task._make, rows)
    )
    intro = (
        "Moderators confirmed these duplicates. Paste the reply in the first topic, and close it "
        "or merge it into the second. It then leaves this list."
    )
    return html.table_page("Duplicates to close", columns, cells, intro)
