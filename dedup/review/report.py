"""What a store holds: an overview, and a report on one self-contained page."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import sqlalchemy as sa

from dedup.clustering.stored import queue, queue_length
from dedup.io.files import writing
from dedup.records import now
from dedup.review.overwrite import STDOUT, replacing
from dedup.store import Store, metadata, questions, verdicts, views
from dedup.store.verdicts import VerdictLog

RUNS_SHOWN = 10

SCORE_BINS = 20
SIZE_BINS = {"2": 2, "3": 3, "4": 4, "5": 5, "6-10": 10, "11-20": 20, "21-50": 50, "more": 2**63}
WORD = re.compile(r"(\w+)")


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
        "rejected": given[False],
        "runs": metadata.latest_runs(db, RUNS_SHOWN),
    }


class Bar(NamedTuple):
    label: str
    value: int
    is_flagged: bool = True


def write_report(store: Store, out: Path, limit: int) -> None:
    if out == STDOUT:
        out = out.absolute()  # a report is always a file
    with store.reading() as db:
        log = verdicts.load(db)
        facts = overview(db, log)
        top = queue(db, verdicts.binding(db, log), facts["threshold"])[:limit]
        posts = views.posts(db, (end for pair in top for end in pair[:2]))
        scores, sizes = views.best_scores(db), views.cluster_sizes(db)
        evaluation = metadata.load(db).evaluation

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("dedup.review", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(against=_against, grouped="{:,}".format)
    page = templates.get_template("report.html").render(
        **facts,
        made_at=now(),
        evaluation=evaluation,
        scores=_score_bars(scores, facts["threshold"]),
        sizes=_size_bars(sizes),
        pairs=[(score, posts[question], posts[original]) for question, original, score in top],
    )
    with store.exporting(), replacing(store, out, log), writing(out) as stream:
        stream.write(page)


def _score_bars(scores: list[float], threshold: float) -> list[Bar]:
    counts = Counter(min(int(score * SCORE_BINS), SCORE_BINS - 1) for score in scores)
    return [
        Bar(f"{n / SCORE_BINS:.2f}", counts[n], (n + 1) / SCORE_BINS > threshold)
        for n in range(SCORE_BINS)
    ]


def _size_bars(sizes: Counter[int]) -> list[Bar]:
    counts: Counter[str] = Counter()
    for size, clusters in sizes.items():
        counts[next(label for label, largest in SIZE_BINS.items() if size <= largest)] += clusters
    return [Bar(label, counts[label]) for label in SIZE_BINS]


def _against(text: str, other: str) -> list[tuple[str, bool]]:
    """The text in pieces, each with whether it is a word that the other text lacks."""
    shared = set(WORD.findall(other.casefold()))
    pieces: list[tuple[str, bool]] = []
    for piece in filter(None, WORD.split(text)):
        differs = bool(WORD.match(piece)) and piece.casefold() not in shared
        if differs and [lacked for _, lacked in pieces[-2:]] == [True, False]:
            gap = pieces.pop()[0]  # one mark for a run of words
            piece = pieces.pop()[0] + gap + piece
        pieces.append((piece, differs))
    return pieces
