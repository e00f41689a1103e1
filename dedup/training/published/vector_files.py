"""Read word vectors as GloVe and word2vec write them."""

import gzip
import re
from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np
import torch

from dedup.errors import InputError
from dedup.files import read_lines
from dedup.text.words import ALPHANUMERIC
from dedup.training.published.word_vectors import KINDS, WordVectors

COMMONEST = 100_000  # of a file's words are kept for forums that the model has yet to meet
SEPARATOR = re.compile(r"[ \t\r\n]")
ADVICE = "Give a whole GloVe or word2vec file, as text or binary."


def read_vectors(path: Path, wanted: Container[str]) -> WordVectors:
    """Such files list common words first, so of `Paris` and `paris` the first is taken."""
    if not path.is_file():
        raise InputError(
            f"There is no file {path}. Give --vectors {', '.join(KINDS)}, or a file of vectors."
        )
    found: dict[str, np.ndarray] = {}
    for spelled, vector in _binary(path) if _is_binary(path) else _text(path):
        word = spelled.lower()
        if (len(found) < COMMONEST or word in wanted) and ALPHANUMERIC.fullmatch(word):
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
    """A binary file has word2vec's header, and then no line of numbers."""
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
