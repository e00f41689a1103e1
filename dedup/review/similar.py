"""`dedup similar`: the stored questions that a text most likely repeats."""

import numpy as np

from dedup.config import Config, Policy
from dedup.errors import InputError
from dedup.io.keys import is_among, keys_of
from dedup.models.bundle import load_ranker, load_reranker
from dedup.models.info import DEFAULT_MODEL
from dedup.records import IDENTICAL, Question, Text
from dedup.retrieval.candidates import Candidates
from dedup.scoring.matcher import DECIMALS, Matcher
from dedup.scoring.settings import as_last_run
from dedup.scoring.stored import StoredForum, has_records_of, load_index, unencoded_rows
from dedup.store import Store, replies, results, views
from dedup.store.cache import Cache
from dedup.store.verdicts import VerdictLog
from dedup.text.markup import clean
from dedup.text.tfidf import terms


def find_similar(
    store: Store, text: str, limit: int, config: Config
) -> list[tuple[float, views.Post, str]]:
    """Score the text as a run would, if it were asked now. Its first line is the title.

    Returns a score, a question and an excerpt of its answer, if it has one, for each of the best.
    """
    title, _, body = text.strip().partition("\n")
    asked = clean(Question("", title, body))
    if not terms(" ".join(asked)):
        raise InputError("The text has no words. Give a question's title, in quotes.")
    # The text has no category and no date, so no policy can rule a question out.
    config = as_last_run(config, store.load_metadata()).model_copy(update={"policy": Policy()})
    forum = _open_forum(store, config, asked)
    index, size = forum.index, forum.corpus.size
    if not size:
        return []
    keys = keys_of(index.digests)
    copies = np.flatnonzero(keys[:size] == keys[size])
    # A text that the forum has already gets the scores of that question.
    scores = _scores(
        forum, store.load_verdicts(), config, copies[0] if len(copies) else size, limit
    )
    score_of = {keys[row]: score for row, score in scores.items()}
    with store.reading() as db:
        newer = list(results.flagged(db, 0, index.ids_of(copies[:1])))
        row_of = index.row_of(pair.question_id for pair in newer)
        score_of |= {keys[row_of[key]]: score for key, _, score in newer if key in row_of}
        score_of[keys[size]] = IDENTICAL
        rows = np.flatnonzero(is_among(keys[:size], np.array(list(score_of))))
        best = np.array(sorted(rows, key=lambda row: -score_of[keys[row]])[:limit], np.int64)
        posts = views.posts(db, ids := index.ids_of(best))
        answers = {key: answer.excerpt for key, answer in replies.answers(db, ids).items()}
    return [
        (round(score_of[text], DECIMALS), posts[key], answers.get(key, ""))
        for key, text in zip(ids, keys[best], strict=True)
        if key in posts
    ]


def _open_forum(store: Store, config: Config, query: Text) -> StoredForum:
    match = config.match
    model = load_ranker(match.model or DEFAULT_MODEL, match.device, match.shortcuts)
    cache = Cache(store, config.store.cache)
    index = load_index(store, cache, save=False)
    with store.reading() as db:
        if not has_records_of(db, model):
            raise InputError(f"The store was not encoded by today's {model.name}. Do `dedup run`.")
        unencoded = unencoded_rows(db, index)
    if len(unencoded):  # while a run is under way
        index = index.take(np.delete(np.arange(len(index)), unencoded))
    return StoredForum(store, cache, config, model, index, query=query)


def _scores(
    forum: StoredForum, log: VerdictLog, config: Config, row: int, limit: int
) -> dict[int, float]:
    """The scores of the row's candidates, and of as many further questions as the limit needs."""
    corpus, rows = forum.corpus, np.array([row])
    forum.build_indexes(rows)
    listed, further = (corpus.search(rows, n) for n in (forum.count, max(forum.count, limit)))
    reranking = None
    if config.match.reranker:
        needed = np.unique(np.r_[rows, listed.older_or_own[0], further.older_or_own[0]])
        reranker = load_reranker(config.match.reranker, corpus.model, config.match.shortcuts)
        reranking = forum.reranking(reranker, needed)
    matcher = forum.matcher(log, reranking)
    matcher.build_indexes(rows)
    found = matcher.match(rows)
    scores = dict(
        zip(found.older[found.exists].tolist(), found.scores[found.exists].tolist(), strict=True)
    )
    others = np.setdiff1d(further.older[further.exists], list(scores))
    is_reranked = not np.isnan(found.reranker_reach[0])
    return scores | _scores_as_last(matcher, listed, others, is_reranked) if len(others) else scores


def _scores_as_last(
    matcher: Matcher, listed: Candidates, others: np.ndarray, is_reranked: bool
) -> dict[int, float]:
    """Score each other question in the last candidate's place.

    The classifier reads a pair's rivals, so a longer list would change every score.
    """
    lists = listed.take(np.zeros(len(others), np.int64))
    lists.older[:, -1] = others
    none = lists._replace(similarities=np.full_like(lists.similarities, -np.inf))
    scores = matcher.score(lists, none if is_reranked else None).scores[
        :, listed.older.shape[1] - 1
    ]
    return dict(zip(others.tolist(), scores.tolist(), strict=True))
