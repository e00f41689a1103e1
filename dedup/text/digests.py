"""Digests, by which the store tells whether a row or a text is the same as before."""

from hashlib import blake2b

from dedup.records import Text
from dedup.text.boilerplate import bare_title


def digest(*parts: object) -> str:
    joined = "\0".join(map(str, parts))
    return blake2b(joined.encode(errors="replace"), digest_size=16).hexdigest()


def text_digest(text: Text) -> str:
    """Two posts with the same digest are exact duplicates. A label such as [SOLVED] is ignored."""
    return digest(bare_title(text.title), text.body)
