"""Correct misspelled words, and split those that ran together, with SymSpell."""

from collections.abc import Container, Iterable
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

DICTIONARY = "frequency_dictionary_en_82_765.txt"  # comes with symspellpy
# Short words, and words two edits from any in the dictionary, are more often names than slips.
EDITS, LENGTHS = 1, range(5, 30)
SHORTEST_PART = 3


def respell(words: Iterable[str], known: Container[str]) -> list[str]:
    """Each word that is neither `known` nor English, mended if it can be."""
    return [part for word in words for part in ((word,) if word in known else _mend(word))]


@lru_cache(maxsize=200_000)
def _mend(word: str) -> tuple[str, ...]:
    from symspellpy import Verbosity

    if not (len(word) in LENGTHS and word.isascii() and word.isalpha()):
        return (word,)
    speller = _speller()
    if suggestions := speller.lookup(word, Verbosity.TOP):
        return (suggestions[0].term,)
    parts = speller.word_segmentation(word, max_edit_distance=0).segmented_string.split()
    is_sound = all(len(part) >= SHORTEST_PART and part in speller.words for part in parts)
    return tuple(parts) if is_sound else (word,)


@cache
def _speller() -> Any:
    from symspellpy import SymSpell

    speller = SymSpell(max_dictionary_edit_distance=EDITS)
    speller.load_dictionary(str(files("symspellpy") / DICTIONARY), 0, 1, encoding="utf-8")
    return speller
