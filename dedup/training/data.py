"""The files that a model learns from."""

from pathlib import Path

import pandas as pd

from dedup.errors import InputError
from dedup.files import Table
from dedup.review.sheet import MEANINGS

TEXT_COLUMNS = [(f"{name}1", f"{name}2") for name in ("question", "text", "title", "sentence")]
LABEL_COLUMNS = ("isduplicate", "label", "duplicate")


def read_pairs(path: Path) -> pd.DataFrame:
    """The columns `one`, `other` and `is_duplicate`, without the rows that lack a text."""

    def is_header(keys: set[str]) -> bool:
        return any(map(keys.issuperset, TEXT_COLUMNS)) and not keys.isdisjoint(LABEL_COLUMNS)

    table = Table(path, is_header, "the columns text1, text2 and label, or Quora's")
    sides = next(names for names in TEXT_COLUMNS if set(names) <= set(table.columns))
    label = next(name for name in LABEL_COLUMNS if name in table.columns)
    rows = []
    for line, cells in table.rows(*sides, label):
        word = cells.get(label, "").strip()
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
