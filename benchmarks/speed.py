"""Time the job beside its peers, on real forums and on a million titles. Keep the machine idle.

travel, cooking, jqueryui   the MiniLM peer's time over ours
hadoop     the same for --model minilm
granite    our time with --reranker granite over the granite peer's, on cooking or --posts of it
backfill   time and memory on the large forum
semhash    our time over SemHash's there
night      a night of 1,000 new questions there, and an idle one
similar    dedup similar there, over the same on 10,000; and status and export
host       the work for a title that stays on the host; with --baseline, over that checkout's
recall     the share of exact mode's flagged pairs that are found, on a fifth of the large forum
accuracy   hit@1 less exact mode's, on each test forum
"""

import json
import os
import sqlite3
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from statistics import mean, median

import pandas as pd
from common import (
    DEDUP,
    FORUMS,
    PEERS,
    absolute,
    call,
    dedup,
    parser,
    print_header,
    print_row,
    questions,
)
from host import TITLES as HOST_TITLES
from measure import Cost, measure
from score import Labels
from titles import MILLION, titles, write_titles

STAGES = ("load", "read", "clean", "encode", "match", "publish")
EXACT_MODE = 'match.search = "exact"\nmatch.shortcuts = false'
NIGHT, NIGHTS = 1000, 6  # so many that one of them saves the search index
SMALL = 10_000
ROUNDS = 3  # of the short runs, which shared cores disturb the most
QUERY = "How do I remove duplicates from a list in Python?"
HOST = Path(__file__).resolve().with_name("host.py")
PLAIN_READ = """
import sqlite3
for row in sqlite3.connect("forum.db").execute("SELECT * FROM questions"):
    pass
"""
# An encoder of the same kind and size as SemHash's own, made from the other peer's model.
DISTIL = """
from model2vec.distill import distill
distill("sentence-transformers/all-MiniLM-L6-v2", pca_dims=256).save_pretrained("static")
"""


class Bench:
    """Prints a row for each command, and collects the results."""

    def __init__(
        self, data: Path, work: Path, size: int, baseline: Path | None, posts: int | None
    ) -> None:
        self.data, self._work, self.size, self.baseline = data, work, size, baseline
        self.posts = posts
        self.results: dict[str, str] = {}
        self._is_warm: set[str] = set()

    @cached_property
    def titles(self) -> list[str]:
        return titles(self.data)

    @cached_property
    def large(self) -> tuple[Cost, Path]:
        """The large forum's backfill, which several parts share."""
        return self.backfill(self.size)

    def folder(self, config: str = "") -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._work))
        (folder / "dedup.toml").write_text(config)
        return folder

    def backfill(self, size: int, label: str = "", config: str = "") -> tuple[Cost, Path]:
        folder = self.folder(config)
        add_questions(folder, self.titles[:size])
        return self.run(f"{size:,} titles{label}", "forum.db", folder), folder

    def run(self, label: str, source: Path | str, folder: Path, *flags: str) -> Cost:
        self._warm_up(*DEDUP, "run", "questions.csv.gz", *flags)
        cost = measure(*DEDUP, "run", source, "--store", "dedup.db", *flags, "--json", cwd=folder)
        summary = json.loads(cost.output)
        laps = (f"{summary['stages'][stage]:.1f}" for stage in STAGES)
        print_row(label, *_shown(cost), *laps, summary["arithmetic"])
        return cost

    def python(self, label: str, *words: object, cwd: Path) -> Cost:
        cost = measure(sys.executable, *words, cwd=cwd)
        print_row(label, *_shown(cost), *[""] * len(STAGES), "")
        return cost

    def peer(self, label: str, name: str, forum: Path, *flags: object) -> Cost:
        self._warm_up(sys.executable, PEERS, name, ".", "peer.csv", *flags)
        return self.python(label, PEERS, name, forum, "peer.csv", *flags, cwd=self.folder())

    def _warm_up(self, *words: object) -> None:
        """Run on a tiny forum, so that neither side is timed compiling or fetching its files."""
        if str(words) not in self._is_warm:
            self._is_warm.add(str(words))
            folder = self.folder()
            write_forum(folder, [QUERY, f"{QUERY} Thanks", "Where can I camp in Norway?"])
            call(*words, cwd=folder)


def _shown(cost: Cost) -> tuple[str, str, str]:
    return f"{cost.seconds:.1f}", f"{cost.core_seconds:.1f}", f"{cost.peak_gib:.2f}"


def typical(work: Callable[[], Cost]) -> float:
    return median(work().seconds for _ in range(ROUNDS))


def add_questions(folder: Path, some: list[str]) -> None:
    with closing(sqlite3.connect(folder / "forum.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS questions (id INTEGER PRIMARY KEY, title TEXT)")
        db.executemany("INSERT INTO questions (title) VALUES (?)", zip(some))


def write_forum(folder: Path, some: list[str]) -> None:
    table = pd.DataFrame({"id": range(1, len(some) + 1), "title": some, "body": ""})
    table.to_csv(folder / "questions.csv.gz", index=False)


def against_minilm(bench: Bench, forum: str, *flags: str) -> None:
    source, label = questions(bench.data, forum), " ".join([forum, *flags])
    ours = typical(lambda: bench.run(label, source, bench.folder(), *flags))
    theirs = bench.peer(f"{forum}, MiniLM peer", "minilm", source.parent)
    bench.results[f"the MiniLM peer's time over ours, {label}"] = f"{theirs.seconds / ours:.1f}"


def granite(bench: Bench) -> None:
    posts = pd.read_csv(questions(bench.data, "cooking"), dtype=str, keep_default_na=False)
    posts = posts.sample(min(bench.posts or len(posts), len(posts)), random_state=0)
    folder, label = bench.folder(), f"{len(posts):,} of cooking"
    posts.to_csv(source := folder / "questions.csv.gz", index=False)
    ours = bench.run(f"{label}, --reranker granite", source, folder, "--reranker", "granite")
    theirs = bench.peer(f"{label}, granite peer", "granite", folder)
    bench.results |= {
        f"our time over the granite peer's, {label}": f"{ours.seconds / theirs.seconds:.2f}",
        "the same in core-seconds": f"{ours.core_seconds / theirs.core_seconds:.2f}",
    }


def backfill(bench: Bench) -> None:
    whole, _ = bench.large
    bench.results[f"peak GiB, {bench.size:,}"] = f"{whole.peak_gib:.2f}"


def semhash(bench: Bench) -> None:
    (whole, _), folder = bench.large, bench.folder()
    write_forum(folder, bench.titles[: bench.size])
    call(sys.executable, "-c", DISTIL, cwd=folder)
    flags = "--titles", "--encoder", folder / "static"
    theirs = bench.peer(f"{bench.size:,} titles, SemHash", "semhash", folder, *flags)
    ratio = whole.seconds / theirs.seconds
    bench.results[f"our time over SemHash's, {bench.size:,}"] = f"{ratio:.2f}"


def night(bench: Bench) -> None:
    (whole, folder), nights = bench.large, []
    for start in range(bench.size, bench.size + NIGHTS * NIGHT, NIGHT):
        add_questions(folder, bench.titles[start : start + NIGHT])
        nights.append(bench.run(f"a night of {NIGHT:,} more", "forum.db", folder).seconds)
    idle = typical(partial(bench.run, "an idle night", "forum.db", folder))
    read = typical(partial(bench.python, "a plain read of the table", "-c", PLAIN_READ, cwd=folder))
    bench.results |= {
        "a night over its backfill": f"{mean(nights) / whole.seconds:.2%}",
        "a night over a plain read of the table": f"{mean(nights) / read:.1f}",
        "an idle night over a plain read of the table": f"{idle / read:.1f}",
    }


def similar(bench: Bench) -> None:
    seconds = []
    for size, (_, folder) in ((bench.size, bench.large), (SMALL, bench.backfill(SMALL))):
        command = partial(bench.python, cwd=folder)
        seconds.append(
            typical(partial(command, f"similar, {size:,}", *DEDUP[1:], "similar", QUERY))
        )
        command(f"status, {size:,}", *DEDUP[1:], "status")
        command(f"export --limit 500, {size:,}", *DEDUP[1:], "export", "top.csv", "--limit", 500)
    bench.results[f"similar on {bench.size:,} over {SMALL:,}"] = f"{seconds[0] / seconds[1]:.2f}"


def host(bench: Bench) -> None:
    file = bench.folder() / "titles.gz"
    write_titles(file, bench.titles[: min(bench.size, HOST_TITLES)])
    ours = float(call(sys.executable, HOST, file))
    bench.results["host-only microseconds for a title"] = f"{ours:.0f}"
    if bench.baseline:
        theirs = float(call(sys.executable, HOST, file, "--checkout", bench.baseline))
        bench.results[f"the same over the baseline's {theirs:.0f}"] = f"{ours / theirs:.2f}"


def flagged(folder: Path) -> set[str]:
    dedup("export", "pairs.csv", cwd=folder)
    return set(pd.read_csv(folder / "pairs.csv")["pair"])


def share_found(folder: Path, standard: Path) -> str:
    found, wanted = flagged(folder), flagged(standard)
    return f"{len(found & wanted) / len(wanted):.2%} of {len(wanted):,}"


def recall(bench: Bench) -> None:
    size = bench.size // 5
    _, fast = bench.backfill(size)
    _, slow = bench.backfill(size, ", exact mode", EXACT_MODE)
    bench.results[f"exact mode's flagged pairs that are found, {size:,}"] = share_found(fast, slow)


def on_ray(bench: Bench, address: str) -> None:
    """Ray's workers are not the command's children, so its cost is the writer's alone."""
    size = bench.size // 5
    whole, here = bench.backfill(size)
    config = f'engine.name = "ray"\nengine.address = "{address}"'
    writer, there = bench.backfill(size, ", Ray", config)
    bench.results |= {
        f"core-seconds without Ray, {size:,}": f"{whole.core_seconds:.0f}",
        "the writer's core-seconds with Ray": f"{writer.core_seconds:.0f}",
        "flagged pairs that Ray finds too": share_found(there, here),
    }


def accuracy(bench: Bench) -> None:
    for forum, *flags in [*zip(FORUMS), ("hadoop", "--model", "minilm")]:
        source, hits = questions(bench.data, forum), []
        for folder in (bench.folder(), bench.folder(EXACT_MODE)):
            dedup("run", source, *flags, cwd=folder)
            dedup("export", "pairs.csv", "--all", cwd=folder)
            pairs = pd.read_csv(folder / "pairs.csv")
            hits.append(Labels(source.parent).score_pairs(pairs)["hit@1"])
        label = " ".join([forum, *flags])
        bench.results[f"hit@1 less exact mode's, {label}"] = f"{hits[0] - hits[1]:+.4f}"


PARTS: dict[str, Callable[[Bench], None]] = {
    **{name: partial(against_minilm, forum=name) for name in ("travel", "cooking", "jqueryui")},
    "hadoop": lambda bench: against_minilm(bench, "hadoop", "--model", "minilm"),
    "granite": granite,
    **{part.__name__: part for part in (backfill, semhash, night, similar, host, recall, accuracy)},
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="*", choices=PARTS, default=list(PARTS), metavar="PART")
    arguments.add_argument("--size", type=int, default=MILLION, help="of the large forum")
    arguments.add_argument("--posts", type=int, help="the size of a sample of cooking, for granite")
    arguments.add_argument("--baseline", type=absolute, metavar="DIR", help="an older checkout")
    arguments.add_argument("--ray", metavar="HOST:PORT", help="also run on this cluster")
    args = arguments.parse_args()
    if not SMALL <= args.size <= MILLION:
        arguments.error(f"--size must be from {SMALL:,} to {MILLION:,}")
    with tempfile.TemporaryDirectory() as work:
        # pip compiles what it installs. So that every command is compiled, whoever installed it:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(work, "bytecode"))
        bench = Bench(args.data, Path(work), args.size, args.baseline, args.posts)
        print_header("run", "seconds", "core-seconds", "peak GiB", *STAGES, "arithmetic")
        try:
            for name in args.only:
                PARTS[name](bench)
            if args.ray:
                on_ray(bench, args.ray)
        finally:
            print()
            print_header("measure", "result")
            for row in bench.results.items():
                print_row(*row)


if __name__ == "__main__":
    main()
