"""Texts to the rows of a network's embedding tables."""

from collections.abc import Sequence
from zlib import crc32

import numpy as np
from pydantic import BaseModel

from dedup.text.channels import open_channel
from dedup.text.spelling import respell
from dedup.text.words import split_words

BLANK = 0
OTHER_LABEL = 1


class Vocabulary(BaseModel):
    words: list[str]
    spare_rows: int  # which unknown words share, by their hash; with none, such words are dropped
    stop_words: list[str]
    labels: dict[str, list[str]]  # of each channel
    spelling: bool
    max_words: int

    @property
    def rows(self) -> int:
        """The blank, then the words, then the spare rows."""
        return 1 + len(self.words) + self.spare_rows

    @property
    def channel_rows(self) -> list[int]:
        """The blank, one for any other label, then the labels."""
        return [2 + len(labels) for labels in self.labels.values()]


class Reader:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._words = {word: row for row, word in enumerate(vocabulary.words, 1)}
        self._words |= dict.fromkeys(vocabulary.stop_words, BLANK)
        self._labels = [
            {label: row for row, label in enumerate(labels, 2)}
            for labels in vocabulary.labels.values()
        ]
        self._channels = list(map(open_channel, vocabulary.labels))

    def read(self, texts: Sequence[str]) -> np.ndarray:
        """Rows by text, place and channel. Channel 0 is the words; blanks follow each text."""
        sentences = [split_words(text) for text in texts]
        if self.vocabulary.spelling:
            sentences = [respell(words, self._words) for words in sentences]
        return self.number(sentences, [list(map(label, sentences)) for label in self._channels])

    def number(
        self, sentences: Sequence[list[str]], channels: Sequence[Sequence[list[str]]]
    ) -> np.ndarray:
        """As `read`, for texts that are already split and labelled."""
        limit = self.vocabulary.max_words
        sheet = np.zeros((len(sentences), limit, 1 + len(channels)), np.int32)
        for text, words in enumerate(sentences):
            rows = list(map(self._row, words))
            kept = [place for place, row in enumerate(rows) if row != BLANK][:limit]
            sheet[text, : len(kept), 0] = [rows[place] for place in kept]
            for column, (labels, known) in enumerate(zip(channels, self._labels, strict=True), 1):
                found = [known.get(labels[text][place], OTHER_LABEL) for place in kept]
                sheet[text, : len(kept), column] = found
        return sheet

    def _row(self, word: str) -> int:
        if (row := self._words.get(word)) is not None:
            return row
        spare = self.vocabulary.spare_rows
        return self.vocabulary.rows - 1 - crc32(word.encode()) % spare if spare else BLANK
