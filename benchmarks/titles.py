"""The distinct real titles from which large forums are made."""

import csv
from pathlib import Path

import pandas as pd


def titles(data: Path) -> list[str]:
    """All of them, in a fixed random order."""

    def read(name: str, quoting: int) -> pd.DataFrame:
        return pd.read_csv(data / name, sep="\t", quoting=quoting, dtype=str, keep_default_na=False)

    sites = (
        read(f"titles/{name}.tsv.gz", csv.QUOTE_NONE) for name in ("titles", "more-stackoverflow")
    )
    quora = read("quora-pairs/train.tsv.gz", csv.QUOTE_MINIMAL)
    columns = [*(site["title"] for site in sites), quora["question1"], quora["question2"]]
    return pd.concat(columns).drop_duplicates().sample(frac=1, random_state=0).tolist()
