"""Backfill a large forum made of real titles, with the index and with exact search."""

import csv
import os
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import DEDUP, dedup, parser, print_row


def titles(data: Path) -> pd.Series:
    """Every distinct title, in a fixed random order."""

    def read(name: str, quoting: int) -> pd.DataFrame:
        return pd.read_csv(data / name, sep="\t", quoting=quoting, dtype=str, keep_default_na=False)

    sites = (
        read(f"titles/{name}.tsv.gz", csv.QUOTE_NONE) for name in ("titles", "more-stackoverflow")
    )
    quora = read("quora-pairs/train.tsv.gz", csv.QUOTE_MINIMAL)
    columns = [*(site["title"] for site in sites), quora["question1"], quora["question2"]]
    return pd.concat(columns).drop_duplicates().sample(frac=1, random_state=0)


def backfill(source: Path, search: str) -> tuple[float, float, set[str]]:
    """Seconds, peak GiB, and the flagged pairs."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "dedup.toml").write_text(f'match.search = "{search}"')
        started = time.perf_counter()
        run = subprocess.Popen([*DEDUP, "run", source, "--quiet"], cwd=folder)
        _, status, usage = os.wait4(run.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            raise SystemExit("The run failed.")
        dedup("export", "pairs.csv", cwd=folder)
        return seconds, usage.ru_maxrss / 2**20, set(pd.read_csv(Path(folder, "pairs.csv"))["pair"])


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--questions", type=int, default=200_000)
    arguments.add_argument("--quick", action="store_true", help="leave out the exact search")
    args = arguments.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source, chosen = Path(folder, "forum.csv"), titles(args.shared / "data")[: args.questions]
        pd.DataFrame({"id": range(len(chosen)), "title": chosen.array}).to_csv(source, index=False)
        print_row("search", "questions", "seconds", "peak GiB", "pairs flagged")
        flagged = {}
        for search in ["auto"] if args.quick else ["auto", "exact"]:
            seconds, memory, flagged[search] = backfill(source, search)
            print_row(search, len(chosen), round(seconds), memory, len(flagged[search]))
    if not args.quick:
        share = len(flagged["auto"] & flagged["exact"]) / len(flagged["exact"])
        print(f"The index finds {share:.2%} of the pairs that exact search flags.")


if __name__ == "__main__":
    main()
