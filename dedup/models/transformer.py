"""A sentence-transformers model as the tower, under a shipped model's pair classifier."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import nn
from torch.nn import functional

from dedup.errors import InputError
from dedup.models.distilled import TOKENIZER, DistilledBlueprint, DistilledModel
from dedup.models.encoder import as_bytes, bare_texts, record_type
from dedup.models.sentence_encoder import SentenceEncoder, as_passage
from dedup.records import Text
from dedup.text.lexicon import Lexicon

SAME_VOCABULARY = 0.9
BODY_LIFT = 0.14  # two whole posts never come as near as two titles do
BODY_WORDING, TRUST = 0.05, 0.05  # a transformer needs less of the classifier's help
# No two of these have anything in common, so they show what cosine a model gives to strangers.
STRANGERS = (
    "Why does my bread not rise?",
    "Kernel panic after the last update",
    "Who won the battle of Hastings?",
    "Can a landlord keep the whole deposit?",
    "How do I tune a violin?",
    "My cat has stopped eating",
    "Prove that there are infinitely many primes",
    "Cheapest train from Lisbon to Porto",
)


class TransformerBlueprint(DistilledBlueprint):
    transformer: str
    transformer_sha256: str
    dimensions: int
    is_english: bool


class TransformerModel(DistilledModel):
    """The small tower stays, to read the titles for the classifier."""

    family = "transformer"
    blueprint: TransformerBlueprint

    def __init__(
        self,
        blueprint: TransformerBlueprint,
        tokenizer: Tokenizer,
        prior: Lexicon,
        transformer: SentenceEncoder,
    ) -> None:
        super().__init__(blueprint, tokenizer, prior)
        self.transformer = transformer
        # What verdicts teach. It holds the change alone, which one byte a number can then keep.
        self.adapter = nn.Parameter(torch.zeros(blueprint.dimensions, blueprint.dimensions))
        self.record = record_type(blueprint.dimensions, tokenizer)

    @classmethod
    def around(cls, name: str, shipped: DistilledModel) -> Self:
        transformer, tokenizer = SentenceEncoder(name, shipped.device), shipped.encoder.tokenizer
        strangers = transformer.encode(STRANGERS)
        cosines = (strangers @ strangers.T)[np.triu_indices(len(STRANGERS), 1)]
        ours, theirs = (set(some.get_vocab()) for some in (tokenizer, transformer.tokenizer))
        is_english = len(ours & theirs) > SAME_VOCABULARY * len(ours | theirs)
        settings = shipped.blueprint.model_dump()
        settings["classifier"]["sizes"] |= {
            "unrelated": round(float(cosines.mean().clip(0, 0.9)), 1),
            "body_lift": BODY_LIFT,
            "body_wording": BODY_WORDING,
            "trust": TRUST * is_english,  # the close reading knows no other language
        }
        blueprint = TransformerBlueprint(
            **settings,
            transformer=name,
            is_english=is_english,
            transformer_sha256=transformer.checksum(),
            dimensions=strangers.shape[1],
        )
        model = cls(blueprint, tokenizer, shipped.prior, transformer)
        model.load_state_dict(shipped.state_dict() | {"adapter": model.adapter})
        return model

    @classmethod
    def from_files(
        cls, manifest: Mapping[str, Any], files: Mapping[str, bytes], prior: Lexicon
    ) -> Self:
        blueprint = TransformerBlueprint(**manifest)
        transformer = SentenceEncoder(blueprint.transformer, torch.device("cpu"))
        if transformer.checksum() != blueprint.transformer_sha256:
            raise InputError(
                f"{blueprint.transformer} has changed since this model was adapted from it. "
                "Do `dedup train` again."
            )
        return cls(blueprint, Tokenizer.from_buffer(files[TOKENIZER]), prior, transformer)

    def move(self, device: torch.device) -> Self:
        self.transformer.network.to(device)
        return super().move(device)

    def dense_parts(self) -> list[nn.Module]:
        return [self.transformer.network, *super().dense_parts()]

    @property
    def is_english(self) -> bool:
        return self.blueprint.is_english

    @torch.no_grad()
    def encode(self, texts: Sequence[Text], lexicon: Lexicon) -> np.ndarray:
        records = np.zeros(len(texts), self.record)
        if texts:
            bare = bare_texts(texts, lexicon)
            self.encoder.describe(records, bare, lexicon)
            vectors = torch.from_numpy(self.transformer.encode(list(map(as_passage, bare))))
            records["vector"] = as_bytes(self.adapted(vectors.float()))
        return records

    def adapted(self, vectors: torch.Tensor) -> torch.Tensor:
        return functional.normalize(vectors + vectors @ self.adapter.cpu())
