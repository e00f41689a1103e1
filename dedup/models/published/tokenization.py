"""How the published models read a text: word tokenization, spelling correction and tagging.

A channel is one label for each word, which a network reads beside it. To add one, write a function
from a text's words to their labels, and list it in CHANNELS.
"""

import re
import shlex
import sys
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from dedup.errors import InputError

ALPHANUMERIC = re.compile(r"[^\W_]+")
MAX_CHARACTERS = 2000  # far more than any of these models reads

DICTIONARY = "frequency_dictionary_en_82_765.txt"  # comes with symspellpy
# Short words, and words two edits from any in the dictionary, are more often names than typos.
MAX_EDITS, CORRECTED_LENGTHS = 1, range(5, 30)
MIN_PART_LENGTH = 3

TAGGER = "averaged_perceptron_tagger_eng"


def split_words(text: str) -> list[str]:
    """Lower-case runs of letters and digits, split further by NLTK."""
    chunks = ALPHANUMERIC.findall(text[:MAX_CHARACTERS].lower())
    return [word for chunk in chunks for word in _tokenize(chunk)]


@lru_cache(maxsize=200_000)
def _tokenize(chunk: str) -> list[str]:
    """Split one word with NLTK, which needs no context without punctuation and so can be cached."""
    from nltk import word_tokenize

    return list(word_tokenize(chunk, preserve_line=True))


def correct_spelling(words: Iterable[str], known: Container[str]) -> list[str]:
    """Correct or split, with SymSpell, each word that is neither `known` nor English."""
    return [part for word in words for part in ((word,) if word in known else _correct(word))]


@lru_cache(maxsize=200_000)
def _correct(word: str) -> tuple[str, ...]:
    from symspellpy import Verbosity

    if not (len(word) in CORRECTED_LENGTHS and word.isascii() and word.isalpha()):
        return (word,)
    speller = _speller()
    if suggestions := speller.lookup(word, Verbosity.TOP):
        return (suggestions[0].term,)
    parts = speller.word_segmentation(word, max_edit_distance=0).segmented_string.split()
    is_valid = all(len(part) >= MIN_PART_LENGTH and part in speller.words for part in parts)
    return tuple(parts) if is_valid else (word,)


@cache
def _speller() -> Any:
    from symspellpy import SymSpell

    speller = SymSpell(max_dictionary_edit_distance=MAX_EDITS)
    speller.load_dictionary(str(files("symspellpy") / DICTIONARY), 0, 1, encoding="utf-8")
    return speller


def parts_of_speech(words: Sequence[str]) -> list[str]:
    return [tag for _, tag in _tagger().tag(words)]


def shapes(words: Sequence[str]) -> list[str]:
    return ["letters" if w.isalpha() else "digits" if w.isdigit() else "mixed" for w in words]


@cache
def _tagger() -> Any:
    from nltk.tag import PerceptronTagger

    try:
        return PerceptronTagger()
    except LookupError:
        raise InputError(
            "NLTK's part-of-speech tagger is missing. Set NLTK_DATA to a folder that has it, "
            f"or run: {shlex.quote(sys.executable)} -m nltk.downloader {TAGGER}"
        ) from None


CHANNELS: dict[str, Callable[[Sequence[str]], list[str]]] = {
    "tags": parts_of_speech,
    "shapes": shapes,
}


def open_channel(name: str) -> Callable[[Sequence[str]], list[str]]:
    """Return the channel after trying it once, so that missing data is reported early."""
    if name not in CHANNELS:
        raise InputError(f"There is no channel {name!r}. Choose among {', '.join(CHANNELS)}.")
    CHANNELS[name](["test"])
    return CHANNELS[name]
