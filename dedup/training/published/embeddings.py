"""From the training texts to a vocabulary, and the vector and rarity that each row starts with."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch.nn import functional

from dedup.errors import InputError
from dedup.models.published.reader import Vocabulary
from dedup.training.published.sentences import count_texts, respell_all
from dedup.training.published.settings import Settings
from dedup.training.published.vector_files import read_vectors
from dedup.training.published.word_vectors import KINDS, Lesson, WordVectors, learn_vectors
from dedup.training.workshop import Workshop

SPARE_ROWS = 4096
TYPICAL_COMPONENT = 1 / 3  # about GloVe's, for which the LSTMs' rate was chosen


class Embeddings(NamedTuple):
    sentences: dict[str, list[str]]  # respelled, if the recipe asks for it
    words: list[str]
    vectors: torch.Tensor  # the blank, the words, the spare rows
    rarity: torch.Tensor

    def vocabulary(self, labels: dict[str, list[str]], settings: Settings) -> Vocabulary:
        return Vocabulary(
            words=self.words,
            spare_rows=len(self.vectors) - len(self.words) - 1,
            stop_words=_stop_words() if settings.remove_stop_words else [],
            labels=labels,
            spelling=settings.spelling,
            max_words=settings.max_words,
        )


def embed(sentences: dict[str, list[str]], settings: Settings, workshop: Workshop) -> Embeddings:
    given = None
    if settings.vectors not in KINDS:
        given = read_vectors(Path(settings.vectors).expanduser(), count_texts(sentences.values()))
    if settings.spelling:
        sentences = respell_all(sentences, set(given.words if given else ()))
    counts = count_texts(sentences.values())
    words, table = given or _learn(list(sentences.values()), counts, settings, workshop)

    # An unknown word gets a random vector as long as a rare word's, the same one every time.
    spare = torch.randn(0 if settings.drops_unknown_words else SPARE_ROWS, table.shape[1])
    length = table[-len(table) // 4 :].norm(dim=1).mean()
    vectors = torch.cat([torch.zeros_like(table[:1]), table, functional.normalize(spare) * length])
    uses = torch.tensor([len(sentences), *(counts[word] for word in words), *[0] * len(spare)])
    rarity = ((1 + len(sentences)) / (1 + uses)).log() + 1
    if settings.vectors == "word2vec-tfidf":
        vectors *= (rarity / rarity.mean())[:, None]
    return Embeddings(sentences, words, vectors, rarity)


def _learn(
    sentences: Sequence[list[str]], counts: Counter[str], settings: Settings, workshop: Workshop
) -> WordVectors:
    if max(counts.values(), default=0) < settings.min_count:
        raise InputError(
            f"No word is in {settings.min_count} texts. Give more pairs, or lower train.min_count."
        )
    lesson = Lesson(
        settings.vectors.removesuffix("-tfidf"),
        settings.vector_size,
        settings.vector_epochs,
        settings.skip_gram,
        settings.negatives,
        settings.min_count,
        settings.seed,
    )
    words, table = learn_vectors(sentences, lesson, settings.vector_workers, workshop)
    if settings.equal_lengths:
        # Learned from little text, they all point one way, which a frozen table cannot unlearn.
        table = functional.normalize(table)
        table = functional.normalize(table - table.mean(0))
        table *= math.sqrt(table.shape[1]) * TYPICAL_COMPONENT
    return WordVectors(words, table)


def _stop_words() -> list[str]:
    from gensim.parsing.preprocessing import STOPWORDS

    return sorted(STOPWORDS)
