"""A pretrained sentence encoder, whose vectors a tower learns to copy."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer

from dedup.errors import InputError
from dedup.progress import progress

SHARD = 8192


class Teacher:
    """Encodes texts, and keeps each finished shard on disk so that no work is done twice."""

    def __init__(self, name: str, cache: Path, device: torch.device) -> None:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise InputError(
                "Distilling needs a teacher. In dedup's folder, run: pip install '.[transformers]'"
            ) from None
        try:
            self._model = SentenceTransformer(name, device=str(device))
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"Cannot load the teacher {name}: {reason}") from None
        self._name = name
        self._cache = cache
        self.tokenizer = Tokenizer.from_str(self._model.tokenizer.backend_tokenizer.to_str())
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

    def encode(self, texts: Sequence[str]) -> torch.Tensor:
        """Unit vectors, one row for each text."""
        shards = []
        with progress("Asking the teacher", total=len(texts), unit="texts") as bar:
            for start in range(0, len(texts), SHARD):
                shards.append(self._cached(texts[start : start + SHARD]))
                bar.update(len(shards[-1]))
        return torch.from_numpy(np.concatenate(shards)).float()

    def token_vectors(self) -> torch.Tensor:
        """What the teacher makes of each token of its vocabulary, standing alone."""
        opening, closing = self.tokenizer.encode("").ids
        vectors = []
        for ids in torch.arange(self.tokenizer.get_vocab_size()).split(256):
            ends = torch.full_like(ids, opening), torch.full_like(ids, closing)
            rows = torch.stack([ends[0], ids, ends[1]], dim=1).to(self._model.device)
            with torch.no_grad():
                output = self._model({"input_ids": rows, "attention_mask": torch.ones_like(rows)})
            vectors.append(output["sentence_embedding"].cpu())
        return torch.nn.functional.normalize(torch.cat(vectors))

    def _cached(self, texts: Sequence[str]) -> np.ndarray:
        digest = hashlib.sha256("\n".join([self._name, *texts]).encode()).hexdigest()
        path = self._cache / f"teacher-{digest[:16]}.npy"
        if not path.exists():
            self._cache.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial.npy")
            np.save(partial, self._encode_unpadded(texts))
            partial.replace(path)
        return np.asarray(np.load(path))

    def _encode_unpadded(self, texts: Sequence[str]) -> np.ndarray:
        lengths = np.array([len(tokens) for tokens in self.tokenizer.encode_batch(list(texts))])
        order = np.argsort(lengths, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1)
        vectors = [
            self._model.encode(
                [texts[row] for row in group],
                batch_size=64,
                normalize_embeddings=True,
                show_progress_bar=False,
            )
            for group in groups
        ]
        return np.concatenate(vectors)[np.argsort(order)].astype(np.float16)
