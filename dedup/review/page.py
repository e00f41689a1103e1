"""The pages that people work in: the review page, and the page of suggested answers."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from heapq import nlargest
from typing import Any

from dedup.records import Link
from dedup.review import html
from dedup.review.sheet import pair_key

MAX_RECORDED = 20_000  # older verdicts are merely saved again, which changes nothing
EPOCH = datetime(1970, 1, 1)


def render(
    pairs: Iterable[Mapping[str, object]],
    forum_key: str,
    name: str,
    recorded: Mapping[Link, datetime] | None = None,
) -> str:
    """Return the review page for these pairs.

    The browser keeps verdicts under `forum_key`, and puts them in every file that it saves until
    a page's `recorded`, the time of the moderators' latest decision on each pair, shows that the
    store has them.
    """
    latest = nlargest(MAX_RECORDED, (recorded or {}).items(), key=lambda item: item[1])
    data = {
        "forum": forum_key,
        "name": name,
        "made_at": datetime.now(UTC),
        "recorded": {
            pair_key(*link): (time - EPOCH) // timedelta(milliseconds=1) for link, time in latest
        },
        "pairs": list(pairs),
    }
    return html.render("page.html", data=data)


def render_suggestions(rows: Iterable[Mapping[str, Any]]) -> str:
    """Return a page that shows each question of `dedup suggest`'s rows with its suggestions."""
    # A popular topic is suggested hundreds of times, and is in the page once.
    topics: dict[str, dict[str, object]] = {}
    questions: dict[str, dict[str, Any]] = {}
    for row in rows:
        question, original = row["question_id"], row["original_id"]
        for side, key in (("question", question), ("original", original)):
            shown = ("title", "excerpt", "url", "created_at")
            topics.setdefault(key, {name: row[f"{side}_{name}"] for name in shown})
        topics[original] |= {"answer": row["answer_excerpt"], "is_accepted": row["answer_accepted"]}
        listed = {"id": question, "is_answered": row["question_answered"], "suggestions": []}
        questions.setdefault(question, listed)["suggestions"].append((original, row["score"]))
    data = {"questions": list(questions.values()), "topics": topics}
    return html.render("suggestions.html", data=data)
