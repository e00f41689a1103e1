"""Encode each text that has no record yet, after fitting the word statistics if there are none."""

import numpy as np

from dedup.executors.encoding import balanced_batches, encode_batches
from dedup.io.batches import progress
from dedup.io.keys import keys_of, packed, unpacked
from dedup.job.context import Job
from dedup.records import Text
from dedup.retrieval.question_index import QuestionIndex
from dedup.scoring.stored import load_stats, unencoded_rows
from dedup.store import Store, encodings, questions, schema
from dedup.text.tfidf import MAX_FOREIGN_SHARE, CorpusStats, foreign_share, sample_evenly


def encode(job: Job, index: QuestionIndex) -> None:
    store, model = job.store, job.models.ranker
    with store.reading() as db:
        saved = load_stats(db) if encodings.load_stats(db) else None
        rows = index.distinct(unencoded_rows(db, index))
    stats = saved or _fit_stats(job, index)
    rows = rows[index.digests[rows].argsort()]  # the order in which the table's index grows best
    batches = balanced_batches(rows, job.config.match.batch_size)
    texts = (read_texts(store, index, batch) for batch in batches)
    with model.precompute_tower(len(rows)), progress("Encoding", total=len(rows)) as bar:
        encoded = encode_batches(job.executor, model, stats, texts, len(rows))
        for records, batch in zip(encoded, batches, strict=True):
            with store.writing() as db:
                encodings.save(db, unpacked(index.digests[batch]), records)
            bar.update(len(batch))
    job.summary.encoded += len(rows)


def read_texts(store: Store, index: QuestionIndex, rows: np.ndarray) -> list[Text]:
    with store.reading() as db:
        return questions.texts(db, index.ids_of(rows))


def _fit_stats(job: Job, index: QuestionIndex) -> CorpusStats:
    """Fit them to a sample of the texts and save them. Warn if the model cannot read those."""
    model, distinct = job.models.ranker, index.distinct(np.arange(len(index)))
    sample = sample_evenly(range(len(distinct)))
    texts = read_texts(job.store, index, distinct[sample])
    if model.is_english and (share := foreign_share(texts, model.prior)) > MAX_FOREIGN_SHARE:
        job.summary.warnings.append(
            f"About {share:.0%} of the posts are not in English. The model {model.name} reads only "
            "English, so among those it finds little but posts with the same words. For other "
            "languages, use --model paraphrase-multilingual-MiniLM-L12-v2."
        )
    stats = CorpusStats.fit(texts, stride=round(len(distinct) / max(len(sample), 1)) or 1)
    with job.store.writing() as db:
        encodings.save_stats(db, stats.to_bytes())
    return stats


def delete_unused(store: Store, index: QuestionIndex) -> None:
    """Delete the records and embeddings of texts that no question has any more."""
    used = np.sort(keys_of(index.digests))
    tables = [schema.reranker_embeddings]
    with store.writing() as db:
        # Every text has a record, so a count spares most nights the search.
        if encodings.count(db) > np.count_nonzero(np.diff(used)) + bool(len(used)):
            tables.append(schema.encodings)
        for table in tables:
            if len(stored := packed(encodings.digests(db, table))):
                encodings.delete(db, unpacked(stored[~np.isin(keys_of(stored), used)]), table)
