"""How much of a forum a model can read."""

from collections.abc import Sequence

import numpy as np

from dedup.records import Text
from dedup.text.lexicon import Lexicon, terms

SAMPLE = 500
FEWEST_WORDS = 4
EVERYDAY = 3e-4  # a word that this share of the model's training texts use
READABLE = 0.6  # a post with this share of everyday words is in the model's language


def foreign_share(texts: Sequence[Text], known: Lexicon) -> float:
    """The share of posts that are not in the language of the `known` words."""
    verdicts = []
    for text in texts[:: len(texts) // SAMPLE + 1]:
        words = np.array(terms(" ".join(text)[:300]), dtype=np.uint32)
        words = words[words % 2 == 0]  # numbers belong to every language
        if len(words) >= FEWEST_WORDS:
            verdicts.append(np.mean(known.count(words) > EVERYDAY * known.posts) < READABLE)
    return float(np.mean(verdicts)) if verdicts else 0.0
