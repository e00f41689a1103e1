"""Words as the published models read them: lower case, letters and digits, split by NLTK."""

import re
from functools import lru_cache

ALPHANUMERIC = re.compile(r"[^\W_]+")
MOST_CHARACTERS = 2000  # far more than any of these models reads


def split_words(text: str) -> list[str]:
    runs = ALPHANUMERIC.findall(text[:MOST_CHARACTERS].lower())
    return [word for run in runs for word in _tokenise(run)]


@lru_cache(maxsize=200_000)
def _tokenise(run: str) -> list[str]:
    """With the punctuation gone, NLTK looks no further than a word, so its answers can be kept."""
    from nltk import word_tokenize

    return list(word_tokenize(run, preserve_line=True))
