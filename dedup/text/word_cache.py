"""Texts to integers a word at a time, with each distinct word worked out only once."""

from array import array
from collections.abc import Callable, Iterable, Sequence

import numpy as np

MAX_WORDS, MAX_WORD_LENGTH = 200_000, 24  # that are kept
END, END_VALUE = "\0", 2**32 - 3  # marks the end of a text; no word may have this value
NOT_END = "\1"  # another control character, which stands in for that one within a text


class WordCache(dict[str, bytes]):
    """Caches each word's 32-bit integers as bytes, which join far faster than lists do."""

    def __init__(
        self, convert: Callable[[str], Iterable[int]], separator: str | None = None
    ) -> None:
        self._separator = separator  # of words; by default, any white space
        self._convert = convert

    def __missing__(self, word: str) -> bytes:
        values = array("I", [END_VALUE] if word == END else self._convert(word)).tobytes()
        if len(self) >= MAX_WORDS:
            self.clear()
        if len(word) <= MAX_WORD_LENGTH:
            self[word] = values
        return values

    def convert(self, text: str) -> list[int]:
        return array("I", self._join(text.replace(END, NOT_END))).tolist()

    def convert_batch(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The integers of all the texts' words, end to end, and how many each text has."""
        if not any(texts):
            return np.empty(0, np.int64), np.zeros(len(texts), np.int64)
        # One pass over the whole batch, as a short text costs more to visit than its words do.
        joined = f" {END} ".join([*texts, ""])
        if joined.count(END) > len(texts):
            return self.convert_batch([text.replace(END, NOT_END) for text in texts])
        values = np.frombuffer(self._join(joined), np.uint32)
        is_end = values == END_VALUE
        return values[~is_end].astype(np.int64), np.diff(np.flatnonzero(is_end), prepend=-1) - 1

    def _join(self, text: str) -> bytes:
        return b"".join(map(self.__getitem__, text.split(self._separator)))
