"""The files on which the published models are trained and scored, cut from Quora's pairs."""

from pathlib import Path

import pandas as pd
from common import data_file

SIDES = ["question1", "question2"]
SHORTEST = 10  # characters; the thesis drops pairs with a shorter question
SMALL = 100_000  # pairs


def write_splits(data: Path, folder: Path) -> None:
    """Each split is a folder with train.csv, dev.csv, test.csv and perhaps texts.csv."""
    wang = {name: _read(data, name) for name in ("train", "dev", "test")}
    everything = pd.concat(wang.values(), ignore_index=True)
    # Both papers have vectors for the words of all the questions. No label comes with them.
    texts = {"texts": pd.DataFrame({"title": everything[SIDES].stack().unique()})}
    # The quora forum is made of the `in_forum` pairs, so a model without them can be run on it.
    train, dev = (wang[name][wang[name]["in_forum"] == "0"] for name in ("train", "dev"))
    train = train.sample(frac=1, random_state=0)
    splits = {
        "wang": wang | texts | {"train": train, "dev": dev},
        "thesis": _eighty_ten_ten(everything) | texts,
        "small": wang | {"train": train.head(SMALL), "dev": dev},
    }
    for split, tables in splits.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        for name, table in tables.items():
            table.to_csv(folder / split / f"{name}.csv", index=False)


def _read(data: Path, name: str) -> pd.DataFrame:
    path = data_file(data, f"quora-pairs/{name}.tsv.gz")
    pairs = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)
    return pairs[pairs[SIDES].map(str.strip).ne("").all(axis=1)]


def _eighty_ten_ten(pairs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    pairs = pairs[pairs[SIDES].map(len).min(axis=1) >= SHORTEST].sample(frac=1, random_state=0)
    tenth = pairs.groupby("is_duplicate").cumcount() % 10
    return {"train": pairs[tenth < 8], "dev": pairs[tenth == 8], "test": pairs[tenth == 9]}
