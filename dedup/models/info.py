"""What can be known of a model without loading it, and so without importing torch."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel
from xxhash import xxh3_128

from dedup.records import age_order

if TYPE_CHECKING:
    from dedup.models.base import Model

DEFAULT_MODEL = "cnn"
SHIPPED = Path(__file__).parent / "shipped"
MANIFEST, WEIGHTS, PRIOR = "model.json", "weights.safetensors", "lexicon.safetensors"
TRANSFORMER_FILES = {"modules.json", "config.json"}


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

    @classmethod
    def of(cls, model: "Model") -> Self:
        return cls(
            name=model.name,
            fingerprint=model.fingerprint,
            device=model.device.type,
            arithmetic=model.arithmetic,
            threshold=model.threshold,
            adaptation=model.adaptation,
        )

    @property
    def is_calibrated(self) -> bool:
        return bool(self.adaptation and self.adaptation.is_calibrated)

    def has_learned_from(self, question_id: str, created_at: datetime | None) -> bool:
        until = self.adaptation.learned_until if self.adaptation else None
        return until is not None and age_order(question_id, created_at) <= age_order(*until)


def checksum(name: str) -> str:
    """Of a model's place and files. For a hub model, of its name, as its cached copy is used."""
    folder = SHIPPED / name
    if folder not in SHIPPED.iterdir():
        folder = Path(name).expanduser().resolve()
    with suppress(OSError):  # loading it says what is wrong
        files = sorted(file for file in folder.iterdir() if file.is_file())
        if any(file.name in {MANIFEST, *TRANSFORMER_FILES} for file in files):
            total = xxh3_128(bytes(folder))
            for file in files:
                with file.open("rb") as stream:
                    while chunk := stream.read(2**20):
                        total.update(chunk)
            return total.hexdigest()
    return name
