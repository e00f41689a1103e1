"""Pretrained sentence-transformers models: as a reranker, and as the tower."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import BaseModel
from tokenizers import Tokenizer
from torch import nn
from torch.nn import functional

from dedup.errors import InputError
from dedup.models import granite, hub
from dedup.models.base import CandidateLists
from dedup.models.device import device_batch_size, halve_on_oom, move_weights
from dedup.models.distilled import LEXICON, TOKENIZER, DistilledConfig, DistilledModel
from dedup.models.encoder import or_lexical, to_int8, unit
from dedup.models.lexical import Lexicon, Post
from dedup.models.quantization import FULL_PRECISION, fastest_arithmetic, quantize
from dedup.records import Text
from dedup.text.tfidf import CorpusStats

INSTALL = "In dedup's folder, run: pip install '.[transformers]'"
MAX_PASSAGE_BODY = 500  # characters
TOKENS_PER_BATCH = 384  # few enough for the activations to stay in a CPU's cache
MIN_BATCH_FILL = 0.8  # a text's length over the longest in its batch
MAX_REASON_LENGTH = 200
E5_NAME = re.compile(r"\be5-(?:small|base|large)(?!.*instruct)", re.IGNORECASE)

MIN_VOCABULARY_OVERLAP = 0.9
# No two of these have anything in common, so they measure a model's baseline cosine.
UNRELATED_TEXTS = (
    "Why does my bread not rise?",
    "Kernel panic after the last update",
    "Who won the battle of Hastings?",
    "Can a landlord keep the whole deposit?",
    "How do I tune a violin?",
    "My cat has stopped eating",
    "Prove that there are infinitely many primes",
    "Cheapest train from Lisbon to Porto",
)


class TransformerSettings(BaseModel):
    transformer: str
    transformer_sha256: str
    dimensions: int
    is_english: bool
    prefix: str | None = None  # saved, as an adapter only fits the inputs that it was trained on
    unrelated: float | None = None  # its cosine for unrelated texts


class SentenceEncoder:
    """A sentence-transformers model, by name or folder. `prefix` goes before every text.

    torch runs it, except that on a CPU granite has a faster runtime of its own.
    """

    def __init__(self, name: str, device: torch.device, prefix: str | None) -> None:
        self.name, self.device, self.prefix = hub.repository(name) or name, device, prefix or ""
        self.arithmetic, self._is_quantized = FULL_PRECISION, False
        self._network: Any = None
        with _explaining(self.name), _quietly():
            try:
                # The cached copy first: a night then needs no network, and its model never moves.
                self._open(afresh=False)
            except (ImportError, InputError):
                raise
            except Exception:
                if not hub.repository(name):
                    raise
                self._open(afresh=True)  # a download was cut short, or a file is damaged
        self.move(device)

    def _open(self, *, afresh: bool) -> None:
        if hub.repository(self.name) not in (None, hub.GRANITE):
            import_module("sentence_transformers")  # without it, a download would be in vain
        self._folder = hub.fetch(self.name, afresh=afresh)
        hub.check_is_embedder(self.name, self._folder)
        self._granite = granite.Granite(self._folder) if granite.is_granite(self._folder) else None
        if self._granite:
            self.tokenizer = Tokenizer.from_file(str(self._folder / hub.TOKENIZER))
            self.checksum = granite.WEIGHTS_SHA256
            return
        if self.name == hub.GRANITE:
            raise ValueError("its files are not the published ones")
        self._network = _load_network(self.name, may_download=afresh)
        self.tokenizer = _tokenizer_of(self._network)
        self.checksum = _checksum(self._network, self._folder)

    def move(self, device: torch.device) -> None:
        """Call this before `quantize`."""
        self.device = device
        if self._network is not None or device.type != "cpu":
            move_weights(self.network, device)

    @property
    def network(self) -> Any:
        """The model in torch. granite's is loaded only when needed, as that takes seconds."""
        if self._network is None:
            with _explaining(self.name), _quietly():
                self._network = _load_network(str(self._folder), may_download=False)
            self._network.max_seq_length = granite.MAX_TOKENS
        return self._network

    @classmethod
    def restore(cls, settings: TransformerSettings) -> Self:
        encoder = cls(settings.transformer, torch.device("cpu"), settings.prefix)
        if encoder.checksum != settings.transformer_sha256:
            raise InputError(
                f"{settings.transformer} has changed since this model was adapted from it. "
                "Do `dedup train` again."
            )
        return encoder

    def describe(self, english: Tokenizer) -> TransformerSettings:
        """Measure the model. It reads only English if it has about this tokenizer's vocabulary."""
        if self._granite:
            dimensions, is_english, baseline = granite.WIDTH, True, granite.UNRELATED_COSINE
        else:
            unrelated = self.encode(UNRELATED_TEXTS)
            cosines = (unrelated @ unrelated.T)[np.triu_indices(len(UNRELATED_TEXTS), 1)]
            dimensions, baseline = unrelated.shape[1], round(float(cosines.mean().clip(0, 0.9)), 1)
            ours, theirs = (set(some.get_vocab()) for some in (english, self.tokenizer))
            is_english = len(ours & theirs) > MIN_VOCABULARY_OVERLAP * len(ours | theirs)
        return TransformerSettings(
            transformer=self.name,
            transformer_sha256=self.checksum,
            dimensions=dimensions,
            is_english=is_english,
            prefix=self.prefix or None,
            unrelated=baseline,
        )

    def quantize(self) -> str:
        """Switch to the arithmetic that is fastest for this model and device, and return its name.

        No timing decides, and the test of accuracy is on fixed texts, so every run chooses alike.
        """
        if self._granite and self.device.type == "cpu":
            self._granite.is_int8, self.arithmetic = True, "int8"
        elif not self._is_quantized:
            embed = partial(self.encode, [*UNRELATED_TEXTS, " ".join(UNRELATED_TEXTS)])
            self.arithmetic = quantize(self.network, fastest_arithmetic(self.device), embed)
        self._is_quantized = True
        return self.arithmetic

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each text."""
        if self._granite and self.device.type == "cpu":
            return self._granite.encode([self.prefix + text for text in texts])

        def embed(rows: np.ndarray) -> Any:
            return self.network.encode(
                [self.prefix + texts[row] for row in rows],
                batch_size=len(rows),
                normalize_embeddings=True,
                convert_to_tensor=True,
                show_progress_bar=False,
            )

        lengths = self.lengths(texts).clip(1, self.network.max_seq_length)
        budget = device_batch_size(TOKENS_PER_BATCH, self.device)
        batches = list(batches_by_length(lengths, budget))
        vectors = torch.cat([halve_on_oom(embed, torch.cat, rows) for rows in batches])
        return vectors.float().cpu().numpy()[np.concatenate(batches).argsort()]

    def lengths(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([len(tokens) for tokens in self.tokenizer.encode_batch_fast(list(texts))])


def batches_by_length(lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Rows of about one length, in batches of at most `budget` tokens with their padding."""
    rows = np.argsort(-lengths, kind="stable")
    while len(rows):
        longest = lengths[rows[0]]
        batch = rows[: max(budget // longest, 1)]
        batch = batch[lengths[batch] >= MIN_BATCH_FILL * longest]
        yield batch
        rows = rows[len(batch) :]


def _checksum(network: nn.Module, folder: Path) -> str:
    """Hash the weights in the precision that they were published in."""
    config = hub.read_json(folder / hub.CONFIG)
    published = getattr(torch, config.get("dtype") or config.get("torch_dtype") or "float32")
    digest = sha256()
    for weights in network.state_dict().values():
        weights = weights.to("cpu", published if weights.is_floating_point() else None)
        digest.update(weights.contiguous().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()


def default_prefix(name: str) -> str | None:
    """Return the prefix that a model was trained with.

    e5 takes this one on both sides of a pair.
    """
    return "query: " if E5_NAME.search(Path(name).name) else None


def as_passage(text: Text) -> str:
    return " ".join([text.title, *text.body[:MAX_PASSAGE_BODY].splitlines()])


def _load_network(name: str, *, may_download: bool) -> Any:
    from sentence_transformers import SentenceTransformer
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    repo = hub.repository(name)
    return SentenceTransformer(
        name,
        device="cpu",
        revision=repo and hub.revision(repo),
        local_files_only=not may_download,
        model_kwargs={"torch_dtype": torch.float32},  # most CPUs emulate a checkpoint's 16 bits
    ).eval()


def _tokenizer_of(network: Any) -> Tokenizer:
    backend = getattr(network.tokenizer, "backend_tokenizer", network.tokenizer)
    tokenizer = Tokenizer.from_str(backend.to_str())
    # Without its files, transformers makes a tokenizer to which every word is unknown.
    if tokenizer.get_vocab_size() <= len(network.tokenizer.all_special_tokens):
        raise ValueError("its tokenizer's files are missing")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"{name} needs {error.name or 'more packages'}. {INSTALL}") from None
    except Exception as error:  # the hub, its client and each file reader have their own
        reason = str(error).strip().partition("\n")[0][:MAX_REASON_LENGTH]
        raise InputError(
            f"Cannot load {name} ({reason}). Check the name and the network, or give a folder "
            "that holds the whole model."
        ) from None


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the libraries' warnings, as cron mails whatever is printed."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def with_cosines(
    lists: CandidateLists, vectors: np.ndarray, settings: TransformerSettings
) -> CandidateLists:
    """Add a transformer's cosines, rescaled so that unrelated texts have 0 under any model."""
    baseline = settings.unrelated or 0
    return lists._replace(transformer_cosines=(lists.cosines(vectors) - baseline) / (1 - baseline))


class Reranker:
    """A transformer whose cosine is one more input of a small model's pair classifier."""

    def __init__(self, name: str, model: DistilledModel, shortcuts: bool) -> None:
        """With `shortcuts`, it may compute in fewer than 32 bits."""
        self.encoder = SentenceEncoder(name, model.device, default_prefix(name))
        self.settings = self.encoder.describe(model.encoder.tokenizer)
        self.arithmetic = self.encoder.quantize() if shortcuts else FULL_PRECISION
        self.embedding_dtype = np.dtype([("vector", "i1", self.settings.dimensions)])

    @property
    def fingerprint(self) -> str:
        return self.settings.transformer_sha256 + self.encoder.prefix

    def encode(self, texts: Sequence[Text], stats: CorpusStats) -> np.ndarray:
        passages = [as_passage(Post.of(text, stats).text) for text in texts]
        embeddings = np.empty(len(texts), self.embedding_dtype)
        embeddings["vector"] = to_int8(torch.from_numpy(self.encoder.encode(passages)).float())
        return embeddings

    def add_cosines(self, lists: CandidateLists, embeddings: np.ndarray) -> CandidateLists:
        """Add the transformer's cosines to the lists, given an embedding for each record."""
        vectors = torch.from_numpy(unit(embeddings["vector"]))
        if self.settings.is_english:
            vectors = functional.normalize(or_lexical(vectors, lists.records))
        return with_cosines(lists, vectors.numpy(), self.settings)


class TransformerConfig(DistilledConfig, TransformerSettings):
    pass


class TransformerModel(DistilledModel):
    """A transformer as the tower. The small tower stays, for the classifier's other features."""

    family = "transformer"
    config: TransformerConfig

    def __init__(
        self,
        config: TransformerConfig,
        tokenizer: Tokenizer,
        prior: CorpusStats,
        lexicon: Lexicon,
        transformer: SentenceEncoder,
    ) -> None:
        super().__init__(config, tokenizer, prior, lexicon)
        self.transformer = transformer
        # A residual linear map, trained on verdicts. Being a residual, it survives int8 storage.
        self.adapter = nn.Parameter(torch.zeros(config.dimensions, config.dimensions))
        fields = [*self.encoder.fields, ("vector", "i1", config.dimensions)]
        self.record_dtype = np.dtype(fields, align=True)

    @classmethod
    def wrap(cls, name: str, shipped: DistilledModel) -> Self:
        """A pretrained transformer under the shipped model's classifier."""
        small = shipped.encoder
        transformer = SentenceEncoder(name, shipped.device, default_prefix(name))
        settings = transformer.describe(small.tokenizer)
        config = TransformerConfig(**shipped.config.model_dump(), **settings.model_dump())
        model = cls(config, small.tokenizer, shipped.prior, small.lexicon, transformer)
        model.load_state_dict(shipped.state_dict() | {"adapter": model.adapter})
        return model

    @classmethod
    def from_files(
        cls, manifest: Mapping[str, Any], files: Mapping[str, bytes], prior: CorpusStats
    ) -> Self:
        config, tokenizer = TransformerConfig(**manifest), Tokenizer.from_buffer(files[TOKENIZER])
        lexicon = Lexicon.from_bytes(files[LEXICON])
        return cls(config, tokenizer, prior, lexicon, SentenceEncoder.restore(config))

    def move(self, device: torch.device) -> Self:
        self.transformer.move(device)
        return super().move(device)

    def quantize(self) -> None:
        self.arithmetic = self.transformer.quantize()

    @property
    def is_english(self) -> bool:
        return self.config.is_english

    @property
    def trainable_tower(self) -> None:
        return None

    @torch.no_grad()
    def _encode_posts(self, posts: Sequence[Post], stats: CorpusStats) -> np.ndarray:
        records = super()._encode_posts(posts, stats)
        passages = [as_passage(post.text) for post in posts]
        vectors = torch.from_numpy(self.transformer.encode(passages)).float()
        if self.is_english:
            vectors = or_lexical(vectors, records)
        records["vector"] = to_int8(self.apply_adapter(vectors))
        return records

    def preprocessor(self, stats: CorpusStats) -> None:
        """There is none, as the transformer tokenizes the texts itself."""

    def apply_adapter(self, vectors: torch.Tensor) -> torch.Tensor:
        return functional.normalize(vectors + vectors @ self.adapter.cpu())

    def vectors(self, records: np.ndarray) -> np.ndarray:
        return unit(records["vector"])

    def predict_lists(self, lists: CandidateLists) -> np.ndarray:
        if lists.transformer_cosines is None:
            lists = with_cosines(lists, self.vectors(lists.records), self.config)
        return super().predict_lists(lists)
