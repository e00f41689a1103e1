"""Training data: titles, the train and dev split, and a model's prior."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dedup.clustering.duplicates import connected_components
from dedup.errors import InputError
from dedup.io.files import Table
from dedup.text.tfidf import CorpusStats

DEV_SHARE, MAX_DEV_PAIRS = 0.1, 10_000
PRIOR_TEXTS, PRIOR_TERMS = 100_000, 10_000


def read_titles(path: Path) -> list[str]:
    table = Table(path, lambda keys: "title" in keys, "the column title")
    titles = (" ".join(cells.get("title", "").split()) for _, cells in table.rows("title"))
    return list(filter(None, titles))


def fit_prior(texts: Sequence[str]) -> CorpusStats:
    """The statistics that a model brings to a forum too small to have its own."""
    return CorpusStats.fit_titles(texts, PRIOR_TEXTS, PRIOR_TERMS)


def hold_out(pairs: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split off dev pairs that share no question with train, so that memorizing does not pay."""
    one, other = (pairs[side].str.casefold() for side in ("one", "other"))
    components = one.map(connected_components(zip(one, other, strict=True)))
    sizes = components.value_counts().sort_index().sample(frac=1, random_state=seed)
    wanted = min(MAX_DEV_PAIRS, len(pairs) * DEV_SHARE)
    sizes = sizes[sizes <= wanted]
    is_dev = components.isin(sizes.index[sizes.cumsum() - sizes < wanted])
    train, dev = pairs[~is_dev], pairs[is_dev]
    if min(part["is_duplicate"].nunique() for part in (train, dev)) < 2:
        raise InputError(
            "Too few of the pairs can be set aside for dev without sharing a question with the "
            "rest. Give more pairs, or name a file of other pairs with --dev."
        )
    return train, dev


def sample_out(files: Sequence[pd.DataFrame], seed: int) -> tuple[list[pd.DataFrame], pd.DataFrame]:
    """Set a random share of each class aside, for a network too small to memorize questions."""
    pairs = pd.concat(files, keys=range(len(files)))
    share = min(DEV_SHARE, MAX_DEV_PAIRS / len(pairs))
    dev = pairs.groupby("is_duplicate").sample(frac=share, random_state=seed)
    return [rest for _, rest in pairs.drop(dev.index).groupby(level=0)], dev
