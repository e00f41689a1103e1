"""The classifier's lessons: labelled pairs, and what the tower retrieves in their place."""

import random
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from dedup.clusters import connected
from dedup.models.distilled import DistilledModel
from dedup.progress import progress
from dedup.records import Text
from dedup.text.lexicon import Lexicon

FORUM_SIZE = 40_000  # texts among which the tower searches
MOST_FORUMS = 8  # from one file
SMALL_FILE_REPEATS = 4  # so that a small file is not drowned by a large one
CANDIDATES = 10
NUMBER = re.compile(r"\d+(?=\D*$)")
RENUMBERED_SHARE = 0.03


class Lessons(NamedTuple):
    records: np.ndarray
    pairs: np.ndarray  # two rows of `records`, then 1 for a duplicate or 0


def gather(
    model: DistilledModel, files: Sequence[pd.DataFrame], titles: Sequence[str], seed: int
) -> Lessons:
    """Deal each file's pairs into mock forums, and run the job's retrieval on each."""
    rng = random.Random(seed)
    numbered = sorted(filter(NUMBER.search, titles))
    records, pairs, start = [], [], 0
    forums = [forum for file in files for forum in _mock_forums(file, rng)]
    for forum in progress("Finding near misses", forums, unit="forums"):
        lessons = _lessons(model, forum, numbered, rng)
        repeats = max(1, min(SMALL_FILE_REPEATS, FORUM_SIZE // len(lessons.records)))
        records.append(lessons.records)
        pairs += [lessons.pairs + np.array([start, start, 0])] * repeats
        start += len(lessons.records)
    return Lessons(np.concatenate(records), np.concatenate(pairs))


def _mock_forums(file: pd.DataFrame, rng: random.Random) -> Iterator[pd.DataFrame]:
    """Pairs that share a text stay together, so that each duplicate has its original at hand."""
    family = file["one"].map(connected(zip(file["one"], file["other"], strict=True)))
    count = 1 + pd.concat([file["one"], file["other"]]).nunique() // FORUM_SIZE
    homes = {name: rng.randrange(count) for name in family.unique()}
    for _, (_, forum) in zip(range(MOST_FORUMS), file.groupby(family.map(homes)), strict=False):
        yield forum


def _lessons(
    model: DistilledModel, forum: pd.DataFrame, numbered: Sequence[str], rng: random.Random
) -> Lessons:
    codes, texts = pd.factorize(pd.concat([forum["one"], forum["other"]]))
    labelled = codes.reshape(2, -1).T
    duplicates = forum[forum["is_duplicate"]]
    original = connected(zip(duplicates["one"], duplicates["other"], strict=True))
    meaning = pd.factorize(texts.map(lambda text: original.get(text, text)))[0]

    # Titles that differ in a version or an error code alone are not duplicates.
    chosen = rng.sample(numbered, min(len(numbered), int(RENUMBERED_SHARE * len(texts))))
    twins = [text for title in chosen for text in (title, _renumber(title, rng))]
    everything = [Text(text) for text in (*texts, *twins)]
    records = model.encode(everything, Lexicon.learn(everything))

    vectors = torch.from_numpy(model.vectors(records[: len(texts)])).to(model.device)
    pairs = _retrieved(_neighbours(vectors), labelled, rng)
    labels = meaning[pairs[:, 0]] == meaning[pairs[:, 1]]
    renumbered = np.arange(len(texts), len(everything)).reshape(-1, 2)
    rows = [np.column_stack([pairs, labels]), np.pad(renumbered, ((0, 0), (0, 1)))]
    return Lessons(records, np.concatenate(rows))


def _renumber(title: str, rng: random.Random) -> str:
    return NUMBER.sub(lambda number: str(int(number[0][:18]) + rng.randint(1, 9)), title)


def _neighbours(vectors: torch.Tensor) -> np.ndarray:
    found = []
    for rows in torch.arange(len(vectors), device=vectors.device).split(1024):
        cosines = (vectors[rows] @ vectors.T).scatter_(1, rows[:, None], -1)
        found.append(cosines.topk(min(CANDIDATES, len(vectors) - 1)).indices)
    return torch.cat(found).cpu().numpy()


def _retrieved(neighbours: np.ndarray, labelled: np.ndarray, rng: random.Random) -> np.ndarray:
    """Each text's nearest, one more of its candidates, and the labelled pairs among the rest.

    A labelled pair that the tower misses is left out, since the job would never score it.
    """
    texts, count = np.arange(len(neighbours)), neighbours.shape[1]
    others = rng.choices(range(count), k=len(texts))
    pairs = [np.column_stack([texts, neighbours[texts, rank]]) for rank in (0, others)]
    for ends in (labelled, labelled[:, ::-1]):
        pairs.append(ends[(neighbours[ends[:, 0]] == ends[:, 1:]).any(axis=1)])
    return np.unique(np.sort(np.concatenate(pairs)), axis=0)
