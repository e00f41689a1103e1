"""The job, from a source to published clusters.

Every stage commits in batches and finds its work in the store, so the run after a killed one simply
goes on. The models are loaded first if they are new to the store, so that a faulty one changes
nothing, and otherwise only if the plan has work for them.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dedup.config import Config
from dedup.executors import open_executor
from dedup.job.context import Job, Models, Stopwatch
from dedup.job.deliver import deliver, read_sheets
from dedup.job.learn import learn
from dedup.job.plan import make_plan
from dedup.job.publish import publish
from dedup.job.runlog import logged_run
from dedup.job.sync import sync_source
from dedup.records import Summary
from dedup.review.folder import open_folder
from dedup.scoring.settings import with_remembered_models
from dedup.sources import Source, open_source
from dedup.store import open_store
from dedup.store.cache import Cache


def run_job(
    config: Config, *, source: Source | None = None, full: bool = False, same_forum: bool = False
) -> Summary:
    """Without a `source`, the config's is read."""
    with _open_job(config) as job:
        source = open_source(config.source) if source is None else source
        sync_source(job, source, full=full, same_forum=same_forum)
        read_sheets(job.store, job.config, job.summary)
        job.watch.lap("clean")
        _score_if_needed(job)
        if config.learn.auto and learn(job):
            _score_if_needed(job)
        publish(job)
        if config.review.folder:
            deliver(job.store, job.config, job.summary, job.log.started_at)
            with job.store.writing() as db:
                job.log.finish(db, job.summary)
    return job.summary


@contextmanager
def _open_job(config: Config) -> Iterator[Job]:
    with ExitStack() as stack:
        watch = Stopwatch()
        store = stack.enter_context(open_store(config.store_url, exclusive=True, may_be_new=True))
        log = stack.enter_context(logged_run(store))
        executor = stack.enter_context(open_executor(config.engine))
        previous, cache = store.load_metadata(), Cache(store, config.store.cache)
        config = with_remembered_models(config, previous)
        if config.review.folder:
            open_folder(config.review)
        job = Job(config, store, cache, executor, Models(config, previous), log, watch)
        summary, model = job.summary, job.models.info
        summary.model, summary.reranker = model.name, model.reranker
        summary.device, summary.arithmetic = model.device, model.reported_arithmetic
        watch.lap("load")
        yield job


def _score_if_needed(job: Job) -> None:
    if plan := make_plan(job):
        from dedup.job.score import score

        score(job, plan)
