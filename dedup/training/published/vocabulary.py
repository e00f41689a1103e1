"""From the training texts to a vocabulary, with each word's initial vector and idf."""

import math
import random
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch.nn import functional

from dedup.errors import InputError
from dedup.io.batches import progress
from dedup.models.published.network import Vocabulary
from dedup.models.published.tokenization import CHANNELS, correct_spelling, split_words
from dedup.training.checkpoints import Checkpoints
from dedup.training.published.settings import Settings
from dedup.training.published.word_vectors import (
    KINDS,
    GensimSettings,
    WordVectors,
    learn_vectors,
    read_vectors,
)

SPARE_ROWS = 4096
TYPICAL_COMPONENT = 1 / 3  # about GloVe's, for which the LSTMs' rate was chosen

MIN_JARGON_TEXTS = 5  # a word in this many texts is the forum's jargon, not a typo


class Embeddings(NamedTuple):
    sentences: dict[str, list[str]]  # with spelling corrected, if the recipe asks for it
    words: list[str]
    vectors: torch.Tensor  # padding, the words, the spare rows
    idf: torch.Tensor

    def vocabulary(self, labels: dict[str, list[str]], settings: Settings) -> Vocabulary:
        return Vocabulary(
            words=self.words,
            spare_rows=len(self.vectors) - len(self.words) - 1,
            stop_words=_stop_words() if settings.remove_stop_words else [],
            labels=labels,
            spelling=settings.spelling,
            max_words=settings.max_words,
            pads_in_front=settings.like_keras,
        )


def embed(
    sentences: dict[str, list[str]], settings: Settings, checkpoints: Checkpoints
) -> Embeddings:
    given = None
    if settings.vectors not in KINDS:
        given = read_vectors(
            Path(settings.vectors).expanduser(), document_frequencies(sentences.values())
        )
    if settings.spelling:
        sentences = correct_all(sentences, set(given.words if given else ()))
    counts = document_frequencies(sentences.values())
    words, table = given or _learn(list(sentences.values()), counts, settings, checkpoints)

    # An unknown word gets a random vector as long as a rare word's, the same one every time.
    spare = torch.randn(0 if settings.drops_unknown_words else SPARE_ROWS, table.shape[1])
    if settings.like_keras:  # it keeps its place in the text, with a vector of zeros
        spare = torch.zeros_like(table[:1])
    length = table[-len(table) // 4 :].norm(dim=1).mean()
    vectors = torch.cat([torch.zeros_like(table[:1]), table, functional.normalize(spare) * length])
    uses = torch.tensor([len(sentences), *(counts[word] for word in words), *[0] * len(spare)])
    idf = ((1 + len(sentences)) / (1 + uses)).log() + 1
    if settings.vectors == "word2vec-tfidf":
        vectors *= (idf / idf.mean())[:, None]
    return Embeddings(sentences, words, vectors, idf)


def _learn(
    sentences: Sequence[list[str]],
    counts: Counter[str],
    settings: Settings,
    checkpoints: Checkpoints,
) -> WordVectors:
    if max(counts.values(), default=0) < settings.min_count:
        raise InputError(
            f"No word is in {settings.min_count} texts. Give more pairs, or lower train.min_count."
        )
    gensim_settings = GensimSettings(
        settings.vectors.removesuffix("-tfidf"),
        settings.vector_size,
        settings.vector_epochs,
        settings.skip_gram,
        settings.negatives,
        settings.min_count,
        settings.seed,
    )
    words, table = learn_vectors(sentences, gensim_settings, settings.vector_workers, checkpoints)
    if settings.equal_lengths:
        # Learned from little text, they all point one way, which a frozen table cannot unlearn.
        table = functional.normalize(table)
        table = functional.normalize(table - table.mean(0))
        table *= math.sqrt(table.shape[1]) * TYPICAL_COMPONENT
    return WordVectors(words, table)


def _stop_words() -> list[str]:
    from gensim.parsing.preprocessing import STOPWORDS

    return sorted(STOPWORDS)


def split_all(texts: Iterable[str]) -> dict[str, list[str]]:
    """Each distinct text's words, in an order that does not depend on the files'."""
    distinct = sorted(set(texts))
    random.Random(0).shuffle(distinct)
    return {text: split_words(text) for text in progress("Reading", distinct, unit="texts")}


def document_frequencies(sentences: Iterable[Sequence[str]]) -> Counter[str]:
    """For each word, the number of texts that use it."""
    return Counter(word for words in sentences for word in dict.fromkeys(words))


def correct_all(sentences: dict[str, list[str]], reference: Container[str]) -> dict[str, list[str]]:
    counts = document_frequencies(sentences.values())
    known = {
        word for word, count in counts.items() if count >= MIN_JARGON_TEXTS or word in reference
    }
    items = progress("Spelling", sentences.items(), unit="texts")
    return {text: correct_spelling(words, known) for text, words in items}


def label_all(
    channel: str, sentences: Sequence[list[str]], checkpoints: Checkpoints
) -> list[list[str]]:
    def label() -> str:
        texts = progress(f"Finding {channel}", sentences, unit="texts")
        return "\n".join("\t".join(CHANNELS[channel](words)) for words in texts)

    lines = checkpoints.cached(channel, map(" ".join, sentences), label).split("\n")
    return [line.split("\t") if line else [] for line in lines]
