"""Exact words, weighted by TF-IDF. A text is a row of word numbers, with blanks after them."""

import torch
from torch.nn import functional

from dedup.models.published.reader import BLANK

SKETCH_SIZE, SKETCH_MARKS = 256, 8


def tf_idf(words: torch.Tensor, rarity: torch.Tensor) -> torch.Tensor:
    """Each word's weight in its text, given at its first place alone."""
    same = words[:, :, None] == words[:, None, :]
    is_first = ~same.tril(-1).any(2) & (words != BLANK)
    return rarity[words] * same.sum(2) * is_first


def is_lacking(words: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Which of each text's words its counterpart does not have."""
    return (words[:, :, None] != other[:, None, :]).all(2) & (words != BLANK)


def word_cosine(one: torch.Tensor, other: torch.Tensor, rarity: torch.Tensor) -> torch.Tensor:
    mine, theirs = (functional.normalize(tf_idf(words, rarity)) for words in (one, other))
    same = one[:, :, None] == other[:, None, :]
    return (mine[:, :, None] * same * theirs[:, None, :]).sum((1, 2))


def sketch(words: torch.Tensor, rarity: torch.Tensor) -> torch.Tensor:
    """Short unit vectors whose cosines are near `word_cosine`: each word marks a few places."""
    hashes = words[:, :, None] * SKETCH_MARKS + torch.arange(SKETCH_MARKS, device=words.device)
    for _ in range(3):
        hashes = (hashes ^ hashes >> 15) * 0x45D9F3B & 0x7FFFFFFF
    places, signs = (hashes >> 16) % SKETCH_SIZE, (hashes >> 30) * 2 - 1
    marks = tf_idf(words, rarity)[:, :, None] * signs
    blank = marks.new_zeros(len(words), SKETCH_SIZE)
    return functional.normalize(blank.scatter_add(1, places.flatten(1), marks.flatten(1)))
