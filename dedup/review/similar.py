"""The stored questions that are nearest to a text."""

import numpy as np

from dedup.config import Config
from dedup.errors import InputError
from dedup.io.batches import sliced
from dedup.io.keys import is_among, keys_of
from dedup.job.stored import load_index_states
from dedup.models.base import CandidateLists, Model
from dedup.models.bundle import load_ranker
from dedup.models.info import DEFAULT_MODEL
from dedup.records import Question
from dedup.retrieval.ivfpq import search_saved
from dedup.retrieval.question_index import QuestionIndex
from dedup.scoring.calibration import sigmoid
from dedup.store import Store, encodings, metadata, questions, views
from dedup.store.cache import QUESTION_INDEX, Cache
from dedup.text.markup import clean
from dedup.text.tfidf import CorpusStats, terms

EXTRA_CANDIDATES = 40  # for the classifier to choose from
BATCH_SIZE = 20_000


def find_similar(
    store: Store, text: str, limit: int, config: Config
) -> list[tuple[float, views.Post]]:
    """The first line of the text is read as a title, the rest as a body."""
    title, _, body = text.strip().partition("\n")
    asked = clean(Question("", title, body))
    if not terms(" ".join(asked)):
        raise InputError("The text has no words. Give a question's title, in quotes.")
    model = load_ranker(store.load_metadata().model or DEFAULT_MODEL, config.match.device)
    with store.reading() as db:
        stats = encodings.load_stats(db)
        if not stats or metadata.load(db).encoder != model.fingerprint:
            raise InputError(f"The store was not encoded by today's {model.name}. Do `dedup run`.")
    query = model.encode([asked], CorpusStats.from_bytes(stats))
    cache, count = Cache(store, config.store.cache), limit + EXTRA_CANDIDATES
    is_exact = config.match.search == "exact"
    shortlist = None if is_exact else _shortlist(cache, model.search_vectors(query), count)
    with store.reading() as db:
        index = QuestionIndex.of(
            questions.entries(db, *questions.MATCHED)
            if shortlist is None
            else questions.matched_entries(db, shortlist)
        )
        cosines, direction = np.empty(len(index), np.float32), model.vectors(query)[0]
        for some in sliced(index.digests.argsort(), BATCH_SIZE):
            stored = encodings.load(db, model.record_dtype, index.digests[some])
            cosines[some] = model.vectors(stored) @ direction
        rows = np.argsort(-cosines, kind="stable")[:count]
        stored = encodings.load(db, model.record_dtype, index.digests[rows])
        scores = _scores(model, query, stored)
        order = np.argsort(-scores, kind="stable")[:limit]
        best = dict(zip(index.ids_of(rows[order]), scores[order], strict=True))
        posts = views.posts(db, best)
    return [(round(float(score), 4), posts[key]) for key, score in best.items() if key in posts]


def _shortlist(cache: Cache, query: np.ndarray, count: int) -> list[str] | None:
    """The questions that the cached search indexes find, and those that they lack."""
    states = load_index_states(cache)
    if not states or not (index := QuestionIndex.restore(cache.load(QUESTION_INDEX))):
        return None
    is_listed = np.ones(len(index), bool)
    for category, state in states.items():
        members = index.categories == category if category else slice(None)
        keys = keys_of(index.digests[members]) ^ np.uint64(category)
        ordered = np.sort(keys)  # a search in order stays in the cache
        lacking = ordered[~is_among(ordered, state["keys"])]
        is_listed[members] = is_among(keys, np.r_[lacking, search_saved(state, query, count)])
    return index.ids_of(np.flatnonzero(is_listed))


def _scores(model: Model, query: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    if not len(candidates):
        return np.empty(0)
    rows = np.arange(len(candidates) + 1)
    lists = CandidateLists.of(np.concatenate([query, candidates]), rows[:1], rows[None, 1:])
    return sigmoid(model.predict_lists(lists)[0, :, 0])
