"""A pretrained sentence encoder, whose embeddings a tower is distilled from."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dedup.io.batches import progress
from dedup.models.transformer import SentenceEncoder, default_prefix

SHARD_SIZE = 8192


class Teacher:
    """Encodes texts, and keeps each finished shard on disk so that no work is done twice."""

    def __init__(self, name: str, cache: Path, device: torch.device) -> None:
        self.encoder = SentenceEncoder(name, device, default_prefix(name))
        self.tokenizer = self.encoder.tokenizer
        self.settings = self.encoder.describe(self.tokenizer)
        self._cache = cache

    def encode(self, texts: Sequence[str]) -> torch.Tensor:
        """Unit vectors, one row for each text."""
        shards = []
        with progress("Encoding with the teacher", total=len(texts), unit="texts") as bar:
            for start in range(0, len(texts), SHARD_SIZE):
                shards.append(self._cached(texts[start : start + SHARD_SIZE]))
                bar.update(len(shards[-1]))
        return torch.from_numpy(np.concatenate(shards)).float()

    def token_vectors(self) -> torch.Tensor:
        """The teacher's embedding of each token of its vocabulary, as a text by itself."""
        network = self.encoder.network
        opening, closing = self.tokenizer.encode("").ids
        vectors = []
        for ids in torch.arange(self.tokenizer.get_vocab_size()).split(256):
            ends = torch.full_like(ids, opening), torch.full_like(ids, closing)
            rows = torch.stack([ends[0], ids, ends[1]], dim=1).to(network.device)
            with torch.no_grad():
                output = network({"input_ids": rows, "attention_mask": torch.ones_like(rows)})
            vectors.append(output["sentence_embedding"].cpu())
        return torch.nn.functional.normalize(torch.cat(vectors))

    def _cached(self, texts: Sequence[str]) -> np.ndarray:
        digest = hashlib.sha256(
            "\n".join([self.encoder.prefix + self.encoder.name, *texts]).encode()
        ).hexdigest()
        path = self._cache / f"teacher-{digest[:16]}.npy"
        if not path.exists():
            self._cache.mkdir(parents=True, exist_ok=True)
            self.encoder.quantize()
            partial = path.with_suffix(".partial.npy")
            np.save(partial, self.encoder.encode(texts).astype(np.float16))
            partial.replace(path)
        return np.asarray(np.load(path))
