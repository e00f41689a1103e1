"""The review page: one offline HTML file, on which moderators judge a pair at a time."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from heapq import nlargest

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
