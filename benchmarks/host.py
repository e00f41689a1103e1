"""The microseconds of a title's way from text to scored pairs that no GPU can take over.

This cleans the titles and runs gpu.py's job on one core. It leaves out what that version does on a
GPU, and what is done once for a forum. It can measure an older checkout too. titles.py writes its
input.
"""

import argparse
import gc
import sys
import time
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pathlib import Path

from common import read_titles

TITLES = 50_000  # few enough for exact search, which is what a GPU does

# Each part, by its name today and in release 0.1.0.
LEFT_OUT = {
    "loading": ("load_model", "quantize", "hasten"),
    "corpus statistics": ("CorpusStats.fit", "Lexicon.learn"),
    "tables by token": ("CnnTower._project", "CnnTower._parts", "ComparingClassifier._projected"),
    "tower": ("Encoder.dense_fields", "Tower.forward"),
    "search": ("FlatIndex.nearest",),
    "classifier": (
        "DistilledModel.predict_lists",
        "DistilledModel.opinions_on",
    ),
}


class Timer:
    """The CPU seconds of each part. One that is called by another counts as its caller."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._is_running = False

    def patch(self, part: str, name: str, namespaces: list[object]) -> None:
        kind, _, function = name.rpartition(".")
        owners = {getattr(space, kind, None) if kind else space for space in namespaces}
        for owner in owners:
            if hasattr(owner, function):
                setattr(owner, function, self._timed(part, getattr(owner, function)))

    def _timed(self, part: str, function: Callable) -> Callable:
        @wraps(function)
        def timed(*args: object, **kwargs: object) -> object:
            if self._is_running:
                return function(*args, **kwargs)
            self._is_running, started = True, time.thread_time()
            try:
                return function(*args, **kwargs)
            finally:
                self._is_running = False
                self.seconds[part] = self.seconds.get(part, 0) + time.thread_time() - started

        return timed


def host_microseconds(checkout: Path, titles: list[str]) -> float:
    sys.path[:0] = str(checkout / "benchmarks"), str(checkout)
    gpu, timer = import_module("gpu"), Timer()
    import_module("torch").set_num_threads(1)
    import_module("faiss").omp_set_num_threads(1)
    modules = [gpu, *(module for name, module in sys.modules.items() if name.startswith("dedup"))]
    for part, names in LEFT_OUT.items():
        for name in names:
            timer.patch(part, name, modules)
    clean, records = import_module("dedup.text.markup").clean, import_module("dedup.records")
    questions = [records.Question("", title) for title in titles]
    gc.freeze()
    gc.set_threshold(20_000)  # the command, too, spares the collector from walking torch
    started = time.process_time()
    gpu.ours([clean(question).title for question in questions], "cpu")
    seconds = time.process_time() - started
    if missed := LEFT_OUT.keys() - timer.seconds.keys():
        raise SystemExit(f"{checkout} never ran the {', '.join(missed)}. Update LEFT_OUT.")
    return 1e6 * (seconds - sum(timer.seconds.values())) / len(titles)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("titles", help="a .gz file with a title on each line")
    arguments.add_argument("--checkout", type=Path, default=Path(__file__).parents[1])
    args = arguments.parse_args()
    titles = read_titles(args.titles, TITLES)
    print(f"{host_microseconds(args.checkout.resolve(), titles):.1f}")


if __name__ == "__main__":
    main()
