"""The stages that need the models, in order. Importing this imports torch."""

from dedup.job.context import Job
from dedup.job.displace import Displacement
from dedup.job.encode import delete_unused, encode
from dedup.job.match import match
from dedup.job.plan import Plan, discard_outdated
from dedup.job.rerank import Reader
from dedup.job.suggest import suggest
from dedup.scoring.stored import StoredForum, load_index
from dedup.store import metadata, questions, suggestions


def score(job: Job, plan: Plan) -> None:
    """Bring every question's pairs and suggestions up to date, within the reranker's budget."""
    job.models.load()
    store, model, reranker = job.store, job.models.ranker, job.models.reranker
    job.summary.device = job.models.info.device
    job.summary.arithmetic = job.models.info.reported_arithmetic
    job.watch.lap("load")

    discard_outdated(job, plan)
    index = load_index(store, job.cache, save=True)
    encode(job, index)
    job.watch.lap("encode")

    forum = StoredForum(store, job.cache, job.config, model, index, is_writer=True)
    changes = Displacement(job, forum)
    changes.by_tower()
    reader = Reader(job, forum, reranker, changes) if reranker else None
    matcher = forum.matcher(job.verdicts, reader.read() if reader else None)
    changes.by_reranker(matcher)
    changes.settle()
    delete_unused(store, index)

    matcher.build_indexes(changes.waiting)
    forum.save_indexes()
    with store.writing() as db:
        suggestions.mark_stale(db, index.ids_of(changes.waiting))
    match(job, matcher, changes.waiting)
    job.watch.lap("match")
    suggest(job, forum, matcher.reranking)
    is_scored = not (reader and reader.count_left())
    with store.writing() as db:
        questions.skip_wordless(db)
        metadata.save(db, is_scored=is_scored, **job.models.to_metadata())
    job.watch.lap("match")
