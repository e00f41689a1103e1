"""Word vectors, learned from the training texts with gensim."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from dedup.progress import progress
from dedup.training.workshop import Workshop

log = logging.getLogger(__name__)

KINDS = ("word2vec", "fasttext", "doc2vec", "word2vec-tfidf")
NGRAM_BUCKETS_PER_WORD = 5  # FastText's own two million would take 2.4 GB whatever the text


class WordVectors(NamedTuple):
    words: list[str]
    table: torch.Tensor


class Lesson(NamedTuple):
    """All that decides which vectors gensim learns from a text."""

    algorithm: str
    dimensions: int
    epochs: int
    skip_gram: bool
    negatives: int
    min_count: int
    seed: int


def learn_vectors(
    sentences: Sequence[list[str]], lesson: Lesson, workers: int, workshop: Workshop
) -> WordVectors:
    def learn() -> tuple[str, torch.Tensor]:
        log.info("Learning %s vectors from %s texts.", lesson.algorithm, f"{len(sentences):,}")
        learned = _run_gensim(sentences, lesson, workers)
        return " ".join(learned.index_to_key), torch.tensor(learned.vectors)

    words, table = workshop.once("vectors", [*lesson, *map(" ".join, sentences)], learn)
    return WordVectors(words.split(), table)


def _run_gensim(sentences: Sequence[list[str]], lesson: Lesson, workers: int) -> Any:
    from gensim.models import Doc2Vec, FastText, Word2Vec
    from gensim.models.callbacks import CallbackAny2Vec
    from gensim.models.doc2vec import TaggedDocument

    with progress("Word vectors", total=lesson.epochs, unit="epochs") as bar:
        ticker = CallbackAny2Vec()
        ticker.on_epoch_end = lambda _: bar.update()
        common = {
            "vector_size": lesson.dimensions,
            "epochs": lesson.epochs,
            "negative": lesson.negatives,
            "min_count": lesson.min_count,
            "seed": lesson.seed,
            "workers": workers,
            "callbacks": [ticker],
        }
        if lesson.algorithm == "doc2vec":
            documents = [TaggedDocument(words, [row]) for row, words in enumerate(sentences)]
            # Without dbow_words, the skip-gram form leaves the word vectors random.
            return Doc2Vec(documents, dm=int(not lesson.skip_gram), dbow_words=1, **common).wv
        if lesson.algorithm == "fasttext":
            buckets = NGRAM_BUCKETS_PER_WORD * len({word for words in sentences for word in words})
            return FastText(sentences, sg=int(lesson.skip_gram), bucket=buckets, **common).wv
        return Word2Vec(sentences, sg=int(lesson.skip_gram), **common).wv
