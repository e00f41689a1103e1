"""A pretrained sentence-transformers model, by its hub name or its folder."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from dedup.errors import InputError
from dedup.records import Text

INSTALL = "In dedup's folder, run: pip install '.[transformers]'"
BODY_READ = 500  # characters
BATCH = 64
LONGEST_REASON = 200


class SentenceEncoder:
    def __init__(self, name: str, device: torch.device) -> None:
        self.name = name
        try:
            self.network = _fetch(name, device).eval()
            backend = getattr(self.network.tokenizer, "backend_tokenizer", self.network.tokenizer)
            self.tokenizer = Tokenizer.from_str(backend.to_str())
        except ImportError:
            raise InputError(f"{name} needs sentence-transformers. {INSTALL}") from None
        except Exception as error:  # the hub, its client and each file reader have their own
            reason = str(error).strip().partition("\n")[0][:LONGEST_REASON]
            raise InputError(
                f"Cannot load {name} with sentence-transformers ({reason}). Check the name and "
                "the network, or give a folder that holds the model."
            ) from None
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors. Texts with as many tokens share a batch, which then has no padding."""
        lengths = self.lengths(texts)
        order = np.argsort(lengths, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1)
        vectors = [
            self.network.encode(
                [texts[row] for row in group],
                batch_size=BATCH,
                normalize_embeddings=True,
                show_progress_bar=False,
            )
            for group in groups
        ]
        return np.concatenate(vectors)[np.argsort(order)]

    def lengths(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([len(tokens) for tokens in self.tokenizer.encode_batch_fast(list(texts))])

    def checksum(self) -> str:
        digest = sha256()
        for weights in self.network.state_dict().values():
            digest.update(weights.cpu().contiguous().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()


def as_passage(text: Text) -> str:
    return " ".join([text.title, *text.body[:BODY_READ].splitlines()])


def _fetch(name: str, device: torch.device) -> Any:
    from sentence_transformers import SentenceTransformer

    with _quietly():
        # The cached copy first: a nightly run then needs no network, and its model never moves.
        with suppress(OSError, ValueError):
            return SentenceTransformer(name, device=str(device), local_files_only=True)
        return SentenceTransformer(name, device=str(device))


@contextmanager
def _quietly() -> Iterator[None]:
    """cron mails whatever is printed."""
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
