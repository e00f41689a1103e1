"""The job, from a source to published clusters.

Every stage commits in batches and finds its work in the store, so the run after a killed one
simply goes on. Nothing is written until the model has loaded and the source has been read in full.
"""

import time

from dedup.config import Config
from dedup.models import DEFAULT_MODEL, load_ranker
from dedup.records import Summary
from dedup.sources import open_source
from dedup.stages.encode import encode, prepare_lexicon
from dedup.stages.guard import check_changes, check_identity, identify
from dedup.stages.ingest import ingest
from dedup.stages.journal import journal, recall
from dedup.stages.match import match
from dedup.stages.publish import publish
from dedup.stages.scan import scan
from dedup.stages.threshold import choose_aim
from dedup.store import open_store, runs


def run_job(config: Config, *, full: bool = False, same_forum: bool = False) -> Summary:
    started = time.perf_counter()
    source = open_source(config.source)
    with open_store(config.store_url, exclusive=True, may_be_new=True) as store:
        memory, forum = recall(store), identify(source, store)
        if not same_forum:
            check_identity(forum, memory)
        name = config.match.model or memory.model or DEFAULT_MODEL
        model = load_ranker(name, config.match.device)
        aim = choose_aim(store, config.match, memory, model)
        summary = Summary(model=model.name, device=model.device.type)

        # A --full that was killed is still owed, but not the part of it that was done.
        full = memory.full == "asked" or (full and memory.full is None)
        with scan(source, store, config.policy, everything=full) as changes:
            if not same_forum:
                check_changes(changes, config.source.max_removed_share)
            store.migrate()
            with journal(store, forum, model, aim, full) as run:
                ingest(store, changes, config.match.batch_size, summary)
                lexicon = prepare_lexicon(store, model, full, summary)
                encode(store, model, lexicon, config.match.batch_size, summary)
                match(store, model, config, summary)
                with store.writing() as db:
                    publish(db, changes, model, aim, summary)
                    summary.seconds = round(time.perf_counter() - started, 1)
                    runs.finish(db, run, summary)
    return summary
