"""Channels: labels that a network reads beside each word.

To add one, write a function from a text's words to one label for each, and list it in CHANNELS.
"""

import shlex
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from dedup.errors import InputError

TAGGER = "averaged_perceptron_tagger_eng"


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
    """The channel, tried once so that missing data shows before any long work."""
    if name not in CHANNELS:
        raise InputError(f"There is no channel {name!r}. Choose among {', '.join(CHANNELS)}.")
    CHANNELS[name](["trial"])
    return CHANNELS[name]
