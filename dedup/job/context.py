"""What the stages of one run share. The models in it are loaded only when a stage asks for them."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dedup.config import Config
from dedup.errors import InputError
from dedup.executors import Executor
from dedup.job.runlog import RunLog
from dedup.models.info import DEFAULT_MODEL, ModelInfo, checksum
from dedup.records import Summary
from dedup.scoring.settings import NO_RERANKER
from dedup.store import Store
from dedup.store.cache import Cache
from dedup.store.metadata import Metadata
from dedup.store.verdicts import VerdictLog
from dedup.text.digests import digest

if TYPE_CHECKING:
    from dedup.models.base import Model
    from dedup.models.transformer import Reranker

STAGES = "load", "read", "clean", "encode", "match", "publish"


class Models:
    """The model and the reranker. While their files are unchanged, the store has their `info`."""

    def __init__(self, config: Config, previous: Metadata) -> None:
        _check_settings(config)
        self._config, self._name = config, config.match.model or DEFAULT_MODEL
        known, self._checksum = previous.model_info or {}, self._take_checksum()
        if known.get("checksum") == self._checksum:
            self.info = ModelInfo(**known["info"])
        else:
            self.load()

    def load(self) -> None:
        """Load both, and renew `info`. Their arithmetic may differ from that of the last run."""
        self.info = self._load_info()
        self._checksum = self._take_checksum()  # a first download gives a hub model its revision

    @cached_property
    def ranker(self) -> "Model":
        from dedup.models.bundle import load_ranker

        return load_ranker(self._name, self._config.device, self._config.match.shortcuts)

    @cached_property
    def reranker(self) -> "Reranker | None":
        from dedup.models.bundle import load_reranker

        name = self._config.match.reranker
        return load_reranker(name, self.ranker, self._config.match.shortcuts) if name else None

    def to_metadata(self) -> dict[str, Any]:
        """What the store remembers of them, for the runs that name no model or load none."""
        since = self._config.match.rerank_since
        reranker = {"name": self.info.reranker, "since": since and since.isoformat()}
        return {
            "model": self.info.name,
            "reranker": reranker if self.info.reranker else None,
            "model_info": {"checksum": self._checksum, "info": self.info.model_dump(mode="json")},
        }

    def _take_checksum(self) -> str:
        match = self._config.match
        return digest(
            checksum(self._name),
            self._name != DEFAULT_MODEL and checksum(DEFAULT_MODEL),  # a transformer's classifier
            match.reranker and checksum(match.reranker),
            self._config.device,
            match.shortcuts,
        )

    def _load_info(self) -> ModelInfo:
        model = self.ranker
        info = ModelInfo(
            name=model.name,
            fingerprint=model.fingerprint,
            device=model.device.type,
            arithmetic=model.arithmetic,
            threshold=model.threshold,
            adaptation=model.adaptation,
        )
        if not self.reranker:
            return info
        place = self.reranker.encoder.name  # a folder is remembered by its whole path
        name = place if Path(place).is_absolute() else self._config.match.reranker
        return info.model_copy(
            update={
                "reranker": name,
                "reranker_fingerprint": self.reranker.fingerprint,
                "reranker_arithmetic": self.reranker.arithmetic,
            }
        )


def _check_settings(config: Config) -> None:
    if config.match.rerank:
        return
    if name := config.match.reranker:
        raise InputError(
            f"match.rerank = false turns off the classifier, which the reranker {name} feeds. "
            f"Remove that line, or give --reranker {NO_RERANKER}."
        )
    if config.learn.auto:
        raise InputError(
            "match.rerank = false turns off the classifier, which learn.auto refits. "
            "Remove one of the two."
        )


class Stopwatch:
    def __init__(self) -> None:
        self._started = self._last = time.perf_counter()
        self.laps = dict.fromkeys(STAGES, 0.0)

    def lap(self, stage: str) -> float:
        """Note that the stage has ended, and return the seconds so far."""
        began, self._last = self._last, time.perf_counter()
        self.laps[stage] = round(self.laps.get(stage, 0) + self._last - began, 2)
        return round(self._last - self._started, 1)


@dataclass(frozen=True)
class Job:
    config: Config  # with the store's model and reranker, where it named none
    store: Store
    cache: Cache
    executor: Executor
    models: Models
    log: RunLog
    watch: Stopwatch
    summary: Summary = field(default_factory=Summary)  # each stage adds what it did

    @cached_property
    def verdicts(self) -> VerdictLog:
        """For the stages after the night's closures and sheets have been read."""
        return self.store.load_verdicts()
