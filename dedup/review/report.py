"""What a store holds: an overview, and a report on one self-contained page."""

import re
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from dedup.clustering.stored import queue, queue_length
from dedup.errors import DedupError
from dedup.io.files import writing
from dedup.records import age_order
from dedup.review import charts, html
from dedup.review.output import STDOUT, replacing
from dedup.store import Store, metadata, questions, verdicts, views
from dedup.store.verdicts import VerdictLog

RUNS_SHOWN = 10
MONTHS_SHOWN = 36
THEMES_SHOWN, THEMES_AMONG = 10, 100_000  # the newest questions, so that a report stays quick
# Half a word would be marked as missing from the other post.
EXCERPT = re.compile(rf".{{0,{views.EXCERPT}}}\S{{0,30}}", re.DOTALL)


def overview(db: sa.Connection, log: VerdictLog) -> dict[str, Any]:
    stored = metadata.load(db)
    given = Counter(log.in_force().values())
    return {
        "source": stored.forum,
        "model": stored.model,
        "threshold": stored.threshold,
        "questions": questions.count(db),
        "flagged": queue_length(db, verdicts.binding(db, log), stored.threshold),
        "clusters": views.cluster_sizes(db).total(),
        "confirmed": given[True],
        "rejected": given[False] - len(log.related()),
        "related": len(log.related()),
        "runs": metadata.latest_runs(db, RUNS_SHOWN),
    }


def write_report(store: Store, out: Path, limit: int) -> None:
    if out == STDOUT:
        out = out.absolute()  # a report is always a file
    from dedup.review.themes import find_themes  # which loads torch, as `status` must not

    log = store.load_verdicts()
    try:
        themes, why_no_themes = find_themes(store, log, limit=THEMES_SHOWN, newest=THEMES_AMONG), ""
    except DedupError as error:  # the report matters most when something is wrong
        themes, why_no_themes = [], str(error)
    with store.reading() as db:
        facts = overview(db, log)
        top = queue(db, verdicts.binding(db, log), facts["threshold"])[:limit]
        posts = views.posts(db, (end for pair in top for end in pair[:2]), shorten=str)
        page = html.render(
            "report.html",
            **facts,
            reviewed=Counter(log.in_force(verdicts.MODERATOR).values()),
            themes=themes,
            themes_among=THEMES_AMONG,
            why_no_themes=why_no_themes,
            months=_repeats_by_month(db),
            evaluation=metadata.load(db).evaluation,
            scores=charts.score_bars(views.best_scores(db), facts["threshold"]),
            sizes=charts.size_bars(views.cluster_sizes(db)),
            pairs=[(score, posts[question], posts[original]) for question, original, score in top],
            excerpt=_excerpt,
        )
    with replacing(store, out), writing(out) as stream:
        stream.write(page)


def _repeats_by_month(db: sa.Connection) -> list[charts.Bar]:
    """Count the questions that have an older one in their cluster. Reposts are grey."""
    clusters = views.ranked_clusters(db)
    members = [member for cluster in clusters for member in cluster.members]
    posts, details = views.posts(db, members), views.details(db, members)
    repeats, reposts = list[datetime](), list[datetime]()
    for cluster in clusters:
        authors = set[str]()
        for member in sorted(cluster.members, key=lambda m: age_order(m, posts[m].created_at)):
            author, asked = details[member].author, posts[member].created_at
            if authors and asked:
                (reposts if author and author in authors else repeats).append(asked)
            authors.add(author)
    if not (repeats or reposts):
        return []
    return charts.month_bars(repeats, reposts, max(repeats + reposts), MONTHS_SHOWN)


def _excerpt(body: str) -> str:
    start: str = EXCERPT.findall(body)[0]
    return " ".join(start.split()) + "…" * (start != body)
