"""Rebuild a shipped model: rebuild_shipped.py cnn|blstm DATA OUT

DATA holds quora-pairs/ and titles/, as docs/model-card.md describes. The script chooses the
training rows, writes them beside OUT, and hands them to `dedup train`.
"""

import csv
import subprocess
import sys
from pathlib import Path

import pandas as pd

RECIPES = {"cnn": "cnn", "blstm": "distilled-blstm"}


def read(path: Path, quoting: int) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", quoting=quoting, dtype=str, keep_default_na=False)


def prepare(data: Path, folder: Path) -> list[str]:
    """Write the training files, and return the flags that name them."""
    folder.mkdir(parents=True, exist_ok=True)
    quora = read(data / "quora-pairs/train.tsv.gz", csv.QUOTE_MINIMAL)
    # The quora test forum is made of the `in_forum` pairs.
    quora[quora["in_forum"] == "0"].to_csv(folder / "quora.csv", index=False)

    bugs = read(data / "titles/bug-pairs.tsv.gz", csv.QUOTE_NONE)
    bugs.assign(is_duplicate=1).to_csv(folder / "bugs.csv", index=False)

    # Large sites give a smaller share of their titles, so that none drowns the rest.
    sites = read(data / "titles/titles.tsv.gz", csv.QUOTE_NONE).groupby("source")["title"]
    titles = pd.concat(site.head(int(70 * len(site) ** 0.5)) for _, site in sites)
    titles.to_csv(folder / "titles.csv", index=False)

    flags = {"quora.csv": "--pairs", "bugs.csv": "--pairs", "titles.csv": "--texts"}
    return [word for name, flag in flags.items() for word in (flag, str(folder / name))]


def main() -> None:
    if len(sys.argv) != 4 or sys.argv[1] not in RECIPES:
        sys.exit(__doc__)
    recipe, data, out = RECIPES[sys.argv[1]], *map(Path, sys.argv[2:])
    inputs = prepare(data, out.with_name(f"{out.name}.inputs"))
    train = [sys.executable, "-m", "dedup", "train", "--recipe", recipe, "--out", str(out)]
    sys.exit(subprocess.call([*train, *inputs]))


if __name__ == "__main__":
    main()
