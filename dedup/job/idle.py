"""Tell when a run has nothing to encode, match or learn, so that it need not load the model."""

from typing import Any

from pydantic import BaseModel

from dedup.config import Config
from dedup.job.scan import digest
from dedup.models.info import DEFAULT_MODEL, ModelInfo, checksum
from dedup.records import Learning, Verdicts
from dedup.store import Store, questions
from dedup.store.metadata import Metadata
from dedup.store.schema import State


class Inference(BaseModel, frozen=True):
    """The outcome of the stages that need the model."""

    model: ModelInfo
    learning: Learning | None
    texts: int = 0
    pairs_scored: int = 0
    arithmetic: str = "fp32"
    warnings: list[str] = []

    def to_metadata(self, inputs: str) -> dict[str, Any]:
        """The outcome that the same inputs would have next time, if no question waited."""
        if learning := self.learning:
            held_out = 0 if learning.outcome == "kept" else learning.held_out
            learning = Learning("waiting", learning.verdicts, held_out)
        outcome = Inference(model=self.model, learning=learning).model_dump(mode="json")
        return {"inputs": inputs, "outcome": outcome}


def idle_outcome(previous: Metadata, inputs: str) -> Inference | None:
    """None unless the last run finished, and had these inputs."""
    saved = previous.inference
    return Inference(**saved["outcome"]) if saved and saved["inputs"] == inputs else None


def inputs_digest(model: str, config: Config, previous: Metadata, reviewed: Verdicts) -> str:
    """Of all that inference depends on, besides the questions."""
    reranker = config.match.reranker or (previous.reranker or {}).get("name")
    return digest(
        checksum(model),
        model != DEFAULT_MODEL and checksum(DEFAULT_MODEL),  # whose classifier a transformer uses
        reranker and checksum(reranker),
        config.device,
        config.match.model_dump_json(exclude={"model", "threshold", "precision"}),
        config.policy.model_dump_json(),
        config.learn.auto and sorted(reviewed.items()),
    )


def has_work(store: Store) -> bool:
    with store.reading() as db:
        return questions.count(db, *questions.WAITING, State.SCORED, State.REMOVED) > 0
