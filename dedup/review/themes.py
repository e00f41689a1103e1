"""`dedup themes`: the questions that most people ask, found from what a store holds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa
from scipy import sparse

from dedup.clustering import themes
from dedup.errors import InputError
from dedup.io.batches import batched
from dedup.models.base import Model
from dedup.models.bundle import load_ranker
from dedup.models.info import DEFAULT_MODEL
from dedup.retrieval.question_index import QuestionIndex
from dedup.review import charts, html
from dedup.review.output import write_table
from dedup.scoring.stored import has_records_of, unencoded_rows
from dedup.store import (
    Store,
    bulk,
    encodings,
    metadata,
    questions,
    replies,
    schema,
    verdicts,
    views,
)
from dedup.store.verdicts import VerdictLog

COLUMNS = [
    *("label", "askers", "questions", "answer_id", "answer_title", "question_ids"),
    *("trend", "first_asked_at", "last_asked_at", "answer_url", "answer_excerpt"),
]
MIN_ASKERS = 3
FLAGGED_WEIGHT = 0.5  # of the link that a duplicate score makes, at the model's threshold
SUGGESTION_WEIGHT, RELATED_WEIGHT = 2.5, 0.5
RECENT = np.timedelta64(365, "D")  # or the last third of a younger forum's life
THEMES_PER_BATCH = 100


class Theme(NamedTuple):
    """The values of COLUMNS, and then what only the page shows."""

    label: str
    askers: int
    questions: int
    answer_id: str
    answer_title: str
    question_ids: str
    trend: str  # empty in a forum without dates
    first_asked_at: datetime | None
    last_asked_at: datetime | None
    answer_url: str
    answer_excerpt: str
    members: list[views.Post]  # newest first
    bars: list[charts.Bar]


def write_themes(
    store: Store, out: Path, since: datetime | None, limit: int | None, separator: str = ","
) -> int:
    """Write one row for each theme, the most asked first, and return their number."""
    found = find_themes(store, store.load_verdicts(), since, limit)

    def page(_rows: object) -> str:
        return html.render("themes.html", themes=found, since=since)

    rows = map(attrgetter(*COLUMNS), found)
    return write_table(out, COLUMNS, rows, store, separator=separator, page=page)


def find_themes(
    store: Store,
    log: VerdictLog,
    since: datetime | None = None,
    limit: int | None = None,
    newest: int | None = None,
) -> list[Theme]:
    """Return the themes with the most askers first.

    With `since`, only the questions asked since then count, though an older topic may be their
    answer. With `newest`, only so many of the forum's questions are read at all.
    """
    with store.reading() as db:
        index = QuestionIndex.of(questions.entries(db))
        index = index.take(np.delete(np.arange(len(index)), unencoded_rows(db, index)))
        index = index.take(slice(-(newest or 0), None))
        if len(index) < MIN_ASKERS:
            return []
        model = load_ranker(metadata.load(db).model or DEFAULT_MODEL, "cpu")
        if not has_records_of(db, model):
            raise InputError(f"The store was not encoded by today's {model.name}. Do `dedup run`.")
        row_of = {key: row for row, key in enumerate(index.ids_of(np.arange(len(index))))}
        links, judged = _links(db, row_of, model.threshold), _verdict_links(db, log, row_of)
        ties = links.maximum(links.T) + judged + judged.T
        groups = themes.group_questions(_vectors(db, index, model), ties.tocsr())

        is_counted = np.ones(len(index), bool)
        if since:
            is_counted = index.has(questions.ids_asked_since(db, since))
        return list(islice(_described(db, index, groups, links, is_counted), limit))


def _vectors(db: sa.Connection, index: QuestionIndex, model: Model) -> np.ndarray:
    """Return the search vectors at unit length, in half precision to save memory."""
    vectors = np.zeros((len(index), 0), np.float16)
    for rows, records in encodings.load_batches(db, model.record_dtype, index.digests):
        some = model.search_vectors(records)
        if some.shape[1] > vectors.shape[1]:  # a batch of bare titles has no lexical columns
            vectors = np.pad(vectors, [(0, 0), (0, some.shape[1] - vectors.shape[1])])
        vectors[rows, : some.shape[1]] = some / np.linalg.norm(some, axis=1)[:, None].clip(1e-6)
    return vectors


def _matrix(links: Iterable[Sequence[object]], row_of: Mapping[str, int]) -> sparse.csr_array:
    """Make a matrix of triples of two ids and a weight, leaving out those of unknown questions."""
    triples = ((row_of.get(str(a), -1), row_of.get(str(b), -1), weight) for a, b, weight in links)
    table = np.fromiter(triples, [("from", "i4"), ("to", "i4"), ("weight", "f8")])
    table = table[(table["from"] >= 0) & (table["to"] >= 0)]
    shape = len(row_of), len(row_of)
    return sparse.csr_array((table["weight"], (table["from"], table["to"])), shape=shape)


def _links(db: sa.Connection, row_of: Mapping[str, int], threshold: float) -> sparse.csr_array:
    """Return how strongly each question is tied to each older one."""
    scores = _matrix(bulk.stream(db, schema.pairs.select()), row_of)
    # Scores are squared, because many weak links into a group show a subject, not one question.
    links = (FLAGGED_WEIGHT * (scores / threshold).power(2)).minimum(1)
    if replies.exist(db):  # or else the suggestions are those same pairs
        suggested = _matrix(bulk.stream(db, schema.suggestions.select()), row_of)
        links = links.maximum((SUGGESTION_WEIGHT * suggested.power(2)).minimum(1))
        pointers = ((*pointer[:2], themes.POINTER) for pointer in replies.pointers(db))
        links = links.maximum(_matrix(pointers, row_of))
    return links


def _verdict_links(
    db: sa.Connection, log: VerdictLog, row_of: Mapping[str, int]
) -> sparse.csr_array:
    """Confirmed pairs share a theme, and rejected ones never do. A related pair may."""
    weights = {
        link: themes.CONFIRMED if is_duplicate else themes.REJECTED
        for link, is_duplicate in verdicts.binding(db, log).items()
    } | dict.fromkeys(log.related(), RELATED_WEIGHT)
    return _matrix(((*link, weight) for link, weight in weights.items()), row_of)


def _count_askers(index: QuestionIndex, rows: np.ndarray) -> int:
    """Each post without a known author counts as another person's."""
    authors = index.authors[rows].tolist()
    return len(set(authors) - {0}) + int(authors.count(0))


def _described(
    db: sa.Connection,
    index: QuestionIndex,
    groups: list[list[int]],
    links: sparse.csr_array,
    is_counted: np.ndarray,
) -> Iterator[Theme]:
    """Yield the groups that are themes, in their rank."""
    large = [np.array(rows) for rows in groups if len(rows) >= MIN_ASKERS]
    ranked = [(_count_askers(index, rows[is_counted[rows]]), rows) for rows in large]
    ranked = [(askers, rows) for askers, rows in ranked if askers >= MIN_ASKERS]
    ranked.sort(key=lambda theme: (-theme[0], -theme[1][-1]))  # among equals, the latest asked
    timeline = _Timeline(index.dates[is_counted])
    for batch in batched(ranked, THEMES_PER_BATCH):
        ids = [key for _, rows in batch for key in index.ids_of(rows)]
        posts, details = views.posts(db, ids), views.details(db, ids)
        answers, pointed_to = replies.answers(db, ids), replies.times_pointed_to(db, ids)
        answered = {key: key in answers or details[key].answered for key in details}
        for askers, rows in batch:
            if not posts.keys() & answered.keys() >= set(keys := index.ids_of(rows)):
                continue  # a run has just removed one
            members = [posts[key] for key in index.ids_of(rows[is_counted[rows]])]
            titles = [post.title or post.excerpt for post in members]
            if themes.is_series(titles, [post.excerpt for post in members], askers):
                continue
            support = links[rows][:, rows].sum(axis=0).tolist()
            answer = posts[themes.choose_answer(dict(zip(keys, support, strict=True)), answered)]
            dates = [post.created_at for post in members if post.created_at]
            yield Theme(
                label=themes.choose_label(titles, answer.title, pointed_to[answer.id]),
                askers=askers,
                questions=len(members),
                answer_id=answer.id,
                answer_title=answer.title,
                question_ids=" ".join(post.id for post in members),
                trend=timeline.trend(dates),
                first_asked_at=min(dates, default=None),
                last_asked_at=max(dates, default=None),
                answer_url=answer.url,
                answer_excerpt=answers[answer.id].excerpt if answer.id in answers else "",
                members=members[::-1],
                bars=timeline.bars(dates),
            )


class _Timeline:
    """When the forum's questions were asked, against which each theme's dates are read."""

    def __init__(self, dates: np.ndarray) -> None:
        self._dates = dates[~np.isnat(dates)]  # oldest first
        if len(self._dates):
            # A few posts with a wrong date, such as 1970, must not stretch the forum's life.
            strays = len(self._dates) // 500
            self._first, self._last = self._dates[[strays, -1 - strays]]
            self._recent = self._last - min(RECENT, (self._last - self._first) / 3)
            self._recent_share = float(np.mean(self._dates > self._recent))

    def trend(self, dates: Sequence[datetime]) -> str:
        if not dates:
            return ""
        recent = sum(date > self._recent.item() for date in dates)
        return themes.trend(recent, len(dates), self._recent_share)

    def bars(self, dates: Sequence[datetime]) -> list[charts.Bar]:
        return charts.period_bars(dates, self._first.item(), self._last.item()) if dates else []
