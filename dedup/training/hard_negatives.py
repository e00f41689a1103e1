"""Mining hard negatives: what a tower retrieves for a text, labelled by the known duplicates.

The non-duplicates in a file of pairs were picked by someone else's search. A classifier must learn
from those that its own tower will bring it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from dedup.clustering.duplicates import connected_components

QUERIES_PER_BATCH = 1024


class Neighbours(NamedTuple):
    nearest: np.ndarray  # for each query, the rows of its nearest other texts, best first
    groups: np.ndarray  # for each text, a number that it shares with its known duplicates

    def labels(self, pairs: np.ndarray) -> np.ndarray:
        return np.asarray(self.groups[pairs[:, 0]] == self.groups[pairs[:, 1]])


def duplicate_groups(texts: Sequence[str], labelled: pd.DataFrame) -> np.ndarray:
    """For each text, a number that it shares with those that a chain of duplicates joins it to."""
    duplicates = labelled[labelled["is_duplicate"]]
    component = connected_components(zip(duplicates["one"], duplicates["other"], strict=True))
    return np.asarray(pd.factorize(pd.Series([component.get(text, text) for text in texts]))[0])


def mine_hard_negatives(
    texts: Sequence[str],
    vectors: torch.Tensor,
    labelled: pd.DataFrame,
    count: int,
    max_queries: int | None = None,
) -> Neighbours:
    """Each text's nearest others. Those that no chain of duplicates joins to it are negatives."""
    queries, nearest = torch.arange(len(vectors), device=vectors.device)[:max_queries], []
    for rows in queries.split(QUERIES_PER_BATCH):
        cosines = (vectors[rows] @ vectors.T).scatter_(1, rows[:, None], -torch.inf)
        nearest.append(cosines.topk(min(count, len(vectors) - 1)).indices)
    return Neighbours(torch.cat(nearest).cpu().numpy(), duplicate_groups(texts, labelled))
