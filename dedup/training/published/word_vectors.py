"""Word vectors: learned from the training texts with gensim, or read from a file."""

import gzip
import logging
import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from dedup.errors import InputError
from dedup.io.batches import progress
from dedup.io.files import read_lines
from dedup.models.published.tokenization import ALPHANUMERIC
from dedup.training.checkpoints import Checkpoints

log = logging.getLogger(__name__)

KINDS = ("word2vec", "fasttext", "doc2vec", "word2vec-tfidf")
NGRAM_BUCKETS_PER_WORD = 5  # FastText's own two million would take 2.4 GB whatever the text

MAX_UNSEEN_WORDS = 100_000  # of a file's words are kept for forums that the model has yet to meet
SEPARATOR = re.compile(r"[ \t\r\n]")
ADVICE = "Give a whole GloVe or word2vec file, as text or binary."


class WordVectors(NamedTuple):
    words: list[str]
    table: torch.Tensor


class GensimSettings(NamedTuple):
    """All that decides which vectors gensim learns from a text."""

    algorithm: str
    dimensions: int
    epochs: int
    skip_gram: bool
    negatives: int
    min_count: int
    seed: int


def learn_vectors(
    sentences: Sequence[list[str]], settings: GensimSettings, workers: int, checkpoints: Checkpoints
) -> WordVectors:
    def learn() -> tuple[str, torch.Tensor]:
        log.info("Learning %s vectors from %s texts.", settings.algorithm, f"{len(sentences):,}")
        learned = _run_gensim(sentences, settings, workers)
        return " ".join(learned.index_to_key), torch.tensor(learned.vectors)

    words, table = checkpoints.cached("vectors", [*settings, *map(" ".join, sentences)], learn)
    return WordVectors(words.split(), table)


def _run_gensim(sentences: Sequence[list[str]], settings: GensimSettings, workers: int) -> Any:
    from gensim.models import Doc2Vec, FastText, Word2Vec
    from gensim.models.callbacks import CallbackAny2Vec
    from gensim.models.doc2vec import TaggedDocument

    with progress("Word vectors", total=settings.epochs, unit="epochs") as bar:
        ticker = CallbackAny2Vec()
        ticker.on_epoch_end = lambda _: bar.update()
        common = {
            "vector_size": settings.dimensions,
            "epochs": settings.epochs,
            "negative": settings.negatives,
            "min_count": settings.min_count,
            "seed": settings.seed,
            "workers": workers,
            "callbacks": [ticker],
        }
        if settings.algorithm == "doc2vec":
            documents = [TaggedDocument(words, [row]) for row, words in enumerate(sentences)]
            # Without dbow_words, the skip-gram form leaves the word vectors random.
            return Doc2Vec(documents, dm=int(not settings.skip_gram), dbow_words=1, **common).wv
        if settings.algorithm == "fasttext":
            buckets = NGRAM_BUCKETS_PER_WORD * len({word for words in sentences for word in words})
            return FastText(sentences, sg=int(settings.skip_gram), bucket=buckets, **common).wv
        return Word2Vec(sentences, sg=int(settings.skip_gram), **common).wv


def read_vectors(path: Path, wanted: Container[str]) -> WordVectors:
    """Read a GloVe or word2vec file. Of `Paris` and `paris`, the first and commoner wins."""
    if not path.is_file():
        raise InputError(
            f"There is no file {path}. Give --vectors {', '.join(KINDS)}, or a file of vectors."
        )
    found: dict[str, np.ndarray] = {}
    for spelled, vector in _binary(path) if _is_binary(path) else _text(path):
        word = spelled.lower()
        if (len(found) < MAX_UNSEEN_WORDS or word in wanted) and ALPHANUMERIC.fullmatch(word):
            found.setdefault(word, vector)
    if not any(word in wanted for word in found):
        raise InputError(f"{path} has none of the pairs' words. Give vectors for their language.")
    table = torch.from_numpy(np.stack(list(found.values())))
    if not table.isfinite().all():
        raise InputError(f"{path} holds numbers that are not finite. {ADVICE}")
    return WordVectors(list(found), table)


def _is_header(cells: list[str]) -> bool:
    return len(cells) == 2 and all(map(str.isdecimal, cells))


def _is_binary(path: Path) -> bool:
    """Tell whether a file is binary: it has word2vec's header, and then no line of numbers."""
    lines = filter(None, map(str.split, read_lines(path)))
    header, first = next(lines, []), next(lines, [])
    return _is_header(header) and _vector(first, int(header[1])) is None


def _vector(cells: list[str], size: int) -> np.ndarray | None:
    try:
        return np.array(cells[-size:], np.float32) if len(cells) >= size > 0 else None
    except ValueError:
        return None


def _text(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    size = missing = 0
    for number, line in enumerate(read_lines(path), 1):
        # A word may hold any other kind of space, as some of GloVe's do.
        if not (cells := list(filter(None, SEPARATOR.split(line)))):
            continue
        if not size and _is_header(cells):
            missing, size = map(int, cells)
            continue
        size = size or len(cells) - 1
        if len(cells) != size + 1 or (vector := _vector(cells, size)) is None:
            raise InputError(f"{path}, line {number} is not a word and its numbers. {ADVICE}")
        missing -= 1
        yield cells[0], vector
    if missing > 0:
        raise InputError(f"{path} ends {missing:,} words early. {ADVICE}")


def _binary(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    from gensim.models import KeyedVectors

    try:
        loaded = KeyedVectors.load_word2vec_format(
            str(path.resolve()), binary=True, unicode_errors="replace"
        )
    except (ValueError, EOFError, MemoryError, gzip.BadGzipFile):
        raise InputError(f"{path} is damaged or cut short. {ADVICE}") from None
    return zip(map(str, loaded.index_to_key), loaded.vectors, strict=True)
