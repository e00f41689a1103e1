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


class ModelInfo(BaseModel, frozen=True):
    """All that publishing needs of a model. The store keeps it for the runs that load none."""

    name: str
    device: str
    threshold: float
    is_calibrated: bool
    learned_until: tuple[str, datetime | None] | None

    @classmethod
    def of(cls, model: "Model") -> Self:
        return cls(
            name=model.name,
            device=model.device.type,
            threshold=model.threshold,
            is_calibrated=model.is_calibrated,
            learned_until=model.adaptation.learned_until if model.adaptation else None,
        )

    def has_learned_from(self, question_id: str, created_at: datetime | None) -> bool:
        until = self.learned_until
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
