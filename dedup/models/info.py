"""What can be known of a model without loading it, and so without importing torch."""

import json
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel
from xxhash import xxh3_128

from dedup.models import hub
from dedup.records import age_order

DEFAULT_MODEL = "cnn"
SHIPPED = Path(__file__).parent / "shipped"
MANIFEST, WEIGHTS, PRIOR = "model.json", "weights.safetensors", "lexicon.safetensors"
TRANSFORMER_FILES = {hub.MODULES, hub.CONFIG}


class Adaptation(BaseModel):
    """A forum's linear layer, as `dedup train` or [learn] auto has fitted it."""

    base: str  # the model that it started from
    weights: dict[str, float]  # by feature name
    bias: float
    learned_until: tuple[str, datetime | None] | None = None  # the newest labelled question
    is_calibrated: bool = False


class ModelInfo(BaseModel, frozen=True):
    """What a run needs of its models besides scores. The store keeps it for runs that load none."""

    name: str
    fingerprint: str
    device: str
    arithmetic: str
    threshold: float
    adaptation: Adaptation | None
    reranker: str | None = None
    reranker_fingerprint: str | None = None
    reranker_arithmetic: str | None = None

    @property
    def reported_arithmetic(self) -> str:
        """The reranker's, if there is one, as a small tower always computes in 32 bits."""
        return self.reranker_arithmetic or self.arithmetic

    @property
    def is_calibrated(self) -> bool:
        return bool(self.adaptation and self.adaptation.is_calibrated)

    def has_learned_from(self, question_id: str, created_at: datetime | None) -> bool:
        until = self.adaptation.learned_until if self.adaptation else None
        return until is not None and age_order(question_id, created_at) <= age_order(*until)


def checksum(name: str) -> str:
    """Return a string that changes whenever the model or reranker of this name does.

    It covers a folder's place and files, a hub model's revision, and the transformer that an
    adapted model was made from. A hub model has no revision before its first download.
    """
    if repo := hub.repository(name):
        return f"{repo}@{hub.revision(repo)}"
    folder = SHIPPED / name
    if folder not in SHIPPED.iterdir():
        folder = Path(name).expanduser().resolve()
    with suppress(OSError, ValueError, TypeError):  # loading it says what is wrong
        if any((folder / file).exists() for file in (MANIFEST, *TRANSFORMER_FILES)):
            # sentence-transformers keeps its modules in folders such as 1_Pooling.
            files = sorted(filter(Path.is_file, [*folder.iterdir(), *folder.glob("[0-9]*_*/*")]))
            parts = [str(folder), hub.digest(files)]
            if transformer := hub.read_json(folder / MANIFEST).get("transformer"):
                parts.append(checksum(transformer))
            return xxh3_128(json.dumps(parts).encode()).hexdigest()
    return name
