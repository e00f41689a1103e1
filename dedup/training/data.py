"""The files that a model learns from."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dedup.clusters import connected
from dedup.errors import InputError
from dedup.files import Table, as_id
from dedup.records import Text
from dedup.review.sheet import MEANINGS
from dedup.text.lexicon import Lexicon

TEXT_COLUMNS = [(f"{name}1", f"{name}2") for name in ("question", "text", "title", "sentence")]
LABEL_COLUMNS = ("isduplicate", "label", "duplicate")
DEV_SHARE, MOST_DEV_PAIRS = 0.1, 10_000
PRIOR_TEXTS, PRIOR_TERMS = 100_000, 10_000


def read_pairs(path: Path) -> pd.DataFrame:
    """The columns `one`, `other` and `is_duplicate`, without the rows that lack a text."""

    def is_header(keys: set[str]) -> bool:
        return any(map(keys.issuperset, TEXT_COLUMNS)) and not keys.isdisjoint(LABEL_COLUMNS)

    table = Table(path, is_header, "the columns text1, text2 and label, or Quora's")
    sides = next(names for names in TEXT_COLUMNS if set(names) <= set(table.columns))
    label = next(name for name in LABEL_COLUMNS if name in table.columns)
    rows = []
    for line, cells in table.rows(*sides, label):
        word = as_id(cells.get(label, ""))  # pandas may write 1 as 1.0
        if (meaning := MEANINGS.get(word.lower())) is None:
            raise InputError(f"{path}, line {line}: {word[:40]!r} is no label. Write 1 or 0.")
        texts = [" ".join(cells.get(side, "").split()) for side in sides]
        if all(texts):
            rows.append((*texts, meaning))
    return pd.DataFrame(rows, columns=["one", "other", "is_duplicate"])


def read_titles(path: Path) -> list[str]:
    table = Table(path, lambda keys: "title" in keys, "the column title")
    titles = (" ".join(cells.get("title", "").split()) for _, cells in table.rows("title"))
    return list(filter(None, titles))


def learn_prior(shuffled: Sequence[str]) -> Lexicon:
    """The word counts that a model brings to a forum too small to have its own."""
    return Lexicon.learn([Text(text) for text in shuffled[:PRIOR_TEXTS]], PRIOR_TERMS)


def require_both_kinds(pairs: pd.DataFrame, name: str, fewest: int, advice: str = "") -> None:
    duplicates = int(pairs["is_duplicate"].sum())
    if min(duplicates, len(pairs) - duplicates) < fewest:
        raise InputError(
            f"{name} hold {duplicates} duplicates and {len(pairs) - duplicates} others. "
            f"Give at least {fewest} of each{advice}."
        )


def hold_out(pairs: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Train and dev pairs that share no question, so that dev rewards no learning by heart."""
    one, other = (pairs[side].str.casefold() for side in ("one", "other"))
    families = one.map(connected(zip(one, other, strict=True)))
    sizes = families.value_counts().sort_index().sample(frac=1, random_state=seed)
    wanted = min(MOST_DEV_PAIRS, len(pairs) * DEV_SHARE)
    sizes = sizes[sizes <= wanted]
    is_dev = families.isin(sizes.index[sizes.cumsum() - sizes < wanted])
    train, dev = pairs[~is_dev], pairs[is_dev]
    if min(part["is_duplicate"].nunique() for part in (train, dev)) < 2:
        raise InputError(
            "Too few of the pairs can be set aside for dev without sharing a question with the "
            "rest. Give more pairs, or name a file of other pairs with --dev."
        )
    return train, dev
