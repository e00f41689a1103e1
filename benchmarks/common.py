"""What the benchmarks share. Each takes the folder that holds data/forums/ and bench/."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

FORUMS = ("travel", "cooking", "english", "hadoop", "quora")
DEDUP = (sys.executable, "-m", "dedup")


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("shared", type=lambda path: Path(path).resolve())
    return arguments


def call(*words: object, cwd: str | Path) -> str:
    command = list(map(str, words))
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def dedup(*words: object, cwd: str | Path) -> dict:
    return json.loads(call(*DEDUP, *words, "--json", cwd=cwd))


def score(shared: Path, forum: str, *words: object, cwd: str | Path) -> dict:
    scorer, folder = shared / "bench/score.py", shared / "data/forums" / forum
    return json.loads(call(sys.executable, scorer, folder, *words, cwd=cwd))


def questions(shared: Path, forum: str) -> Path:
    return shared / "data/forums" / forum / "questions.csv.gz"


def print_row(*cells: object) -> None:
    shown = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)
