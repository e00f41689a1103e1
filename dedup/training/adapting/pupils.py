"""The part of a model that a forum may change, behind one face."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

from dedup.models import Model
from dedup.models.distilled import DistilledModel
from dedup.models.encoder import as_bytes, bare_texts
from dedup.models.posts import Posts
from dedup.models.transformer import TransformerModel
from dedup.progress import progress
from dedup.records import Snapshot
from dedup.text.lexicon import Lexicon
from dedup.training.descent import Descent, Rates
from dedup.training.replay import encode_all


def study(
    label: str,
    module: nn.Module,
    rates: Rates,
    batches: Sequence[torch.Tensor],
    loss: Callable[[torch.Tensor], torch.Tensor],
) -> None:
    descent = Descent(module, rates)
    for step, batch in enumerate(progress(label, batches, unit="batches")):
        descent.step(loss(batch), (step + 0.5) / len(batches))


class Pupil(ABC):
    module: nn.Module

    @abstractmethod
    def vectors(self, rows: torch.Tensor) -> torch.Tensor:
        """Some questions' vectors, with their gradients."""

    @abstractmethod
    def encodings(self) -> np.ndarray:
        """Every question's record, as the model now makes it."""


class TowerPupil(Pupil):
    def __init__(self, model: DistilledModel, forum: Snapshot, lexicon: Lexicon) -> None:
        self._model, self._texts, self._lexicon = model, forum.texts, lexicon
        self._posts = Posts.of(bare_texts(forum.texts, lexicon), model.encoder.tokenizer)
        self.module = model.encoder.tower

    def vectors(self, rows: torch.Tensor) -> torch.Tensor:
        return self._posts.select(rows).read(self._model.encoder.read).vectors

    def encodings(self) -> np.ndarray:
        return encode_all(self._model, self._texts, self._lexicon)


class AdapterPupil(Pupil):
    """A transformer is too slow to train on a CPU, so a linear map after it learns instead."""

    def __init__(self, model: TransformerModel, encodings: np.ndarray) -> None:
        self._model, self._encodings = model, encodings
        self._given = torch.from_numpy(model.vectors(encodings))
        self.module = nn.ParameterList([model.adapter])

    def vectors(self, rows: torch.Tensor) -> torch.Tensor:
        return self._model.adapted(self._given[rows])

    @torch.no_grad()
    def encodings(self) -> np.ndarray:
        records = self._encodings.copy()
        records["vector"] = as_bytes(self._model.adapted(self._given))
        return records


def pupil_of(
    model: Model, forum: Snapshot, lexicon: Lexicon, encodings: np.ndarray
) -> Pupil | None:
    """None for a published model, whose tower and head cannot change apart."""
    if isinstance(model, TransformerModel):
        return AdapterPupil(model, encodings)
    return TowerPupil(model, forum, lexicon) if isinstance(model, DistilledModel) else None
