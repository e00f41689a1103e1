"""The folder in which training keeps its finished steps, so that a rerun resumes."""

import logging
from collections.abc import Callable, Iterable
from hashlib import sha256
from os import getpid
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, Self, TypeVar, cast

import torch

from dedup.config import TrainConfig
from dedup.errors import DedupError, InputError

log = logging.getLogger(__name__)

FORMAT = 2  # part of each file's name, so that another release's files are ignored

Result = TypeVar("Result")


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    @staticmethod
    def folder_for(out: Path, config: TrainConfig) -> Path:
        return Path(config.work_folder or f"{out.resolve()}.work")

    @classmethod
    def beside(cls, out: Path, config: TrainConfig) -> Self:
        folder = cls.folder_for(out, config)
        log.info("Checkpoints go to %s. Run the same command again to resume.", folder)
        return cls(folder)

    def path(self, step: str, inputs: Iterable[object]) -> Path:
        """Name a step's file by a hash of its inputs, so that a stale file is never loaded."""
        digest = sha256("\n".join(map(str, [FORMAT, *inputs])).encode()).hexdigest()
        return self.folder / f"{step}-{digest[:16]}.pt"

    def cached(self, step: str, inputs: Iterable[object], work: Callable[[], Result]) -> Result:
        path = self.path(step, inputs)
        if (result := load_checkpoint(path)) is None:
            save_checkpoint(result := work(), path)
        return cast(Result, result)


def save_checkpoint(state: object, path: Path) -> None:
    partial = path.with_suffix(f".{getpid()}.partial")
    try:
        with partial.open("wb") as stream:
            torch.save(state, stream)
        partial.replace(path)
    except RuntimeError:  # how torch reports a write that failed
        raise DedupError(f"Cannot write {path}. Make room, or set train.work_folder.") from None
    finally:
        partial.unlink(missing_ok=True)


def load_checkpoint(path: Path) -> Any:
    """Load only tensors, numbers and text, so that nothing in the file can run as code."""
    if not path.exists():
        return None
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, UnpicklingError):
        raise InputError(f"Cannot read {path}. Delete it, and that step is done again.") from None
