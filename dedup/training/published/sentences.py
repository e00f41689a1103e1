"""The training texts as lists of words, and the labels that each channel gives them."""

import random
from collections import Counter
from collections.abc import Container, Iterable, Sequence

from dedup.progress import progress
from dedup.text.channels import CHANNELS
from dedup.text.spelling import respell
from dedup.text.words import split_words
from dedup.training.workshop import Workshop

TRUSTED_FROM = 5  # a word in this many texts is the forum's jargon, not a slip


def split_all(texts: Iterable[str]) -> dict[str, list[str]]:
    """Each distinct text's words, in an order that owes nothing to the files'."""
    distinct = sorted(set(texts))
    random.Random(0).shuffle(distinct)
    return {text: split_words(text) for text in progress("Reading", distinct, unit="texts")}


def count_texts(sentences: Iterable[Sequence[str]]) -> Counter[str]:
    """For each word, the number of texts that use it."""
    return Counter(word for words in sentences for word in dict.fromkeys(words))


def respell_all(sentences: dict[str, list[str]], reference: Container[str]) -> dict[str, list[str]]:
    counts = count_texts(sentences.values())
    known = {word for word, count in counts.items() if count >= TRUSTED_FROM or word in reference}
    items = progress("Spelling", sentences.items(), unit="texts")
    return {text: respell(words, known) for text, words in items}


def label_all(channel: str, sentences: Sequence[list[str]], workshop: Workshop) -> list[list[str]]:
    def label() -> str:
        texts = progress(f"Finding {channel}", sentences, unit="texts")
        return "\n".join("\t".join(CHANNELS[channel](words)) for words in texts)

    lines = workshop.once(channel, map(" ".join, sentences), label).split("\n")
    return [line.split("\t") if line else [] for line in lines]
