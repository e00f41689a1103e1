"""Each recipe's settings: the published ones, our changes to them, and then the config's."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace

from dedup.config import TrainConfig
from dedup.errors import InputError
from dedup.models.base import NetworkConfig
from dedup.models.published.tokenization import open_channel

MIN_STEPS_PER_EPOCH = 500


@dataclass(frozen=True, kw_only=True)
class Settings(ABC):
    """docs/training.md explains the settings that the config can change."""

    as_published: bool = True
    seed: int = 0

    epochs: int
    patience: int
    decay_after: int | None
    batch_size: int | None = 64  # None leaves it to the number of pairs
    learning_rate: float = 1e-3
    similarity_weight: float = 0
    dropout: float = 0.1

    max_words: int
    min_count: int
    remove_stop_words: bool = False
    spelling: bool
    channels: list[str] = field(default_factory=list)
    like_keras: bool = False

    vectors: str = "word2vec"
    vector_size: int = 300
    vector_epochs: int
    vector_workers: int = 1
    skip_gram: bool
    negatives: int
    equal_lengths: bool  # of the learned word vectors
    tune_vectors: bool

    @abstractmethod
    def network(self, dimensions: int) -> NetworkConfig:
        """The network to build on word vectors of that size."""

    def batch_size_for(self, pairs: int) -> int:
        """Choose the batch size.

        Large batches have harder negatives, but few pairs need more steps.
        """
        return self.batch_size or min(max(pairs // MIN_STEPS_PER_EPOCH, 64), 256)

    @property
    def drops_unknown_words(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class LstmSettings(Settings):
    units: int
    directions: int
    tied: bool = True

    def network(self, dimensions: int) -> NetworkConfig:
        sizes = {"dimensions": dimensions, "tune_vectors": self.tune_vectors}
        sizes |= {"units": self.units, "directions": self.directions}
        if self.as_published:
            sizes |= {"tied": self.tied, "like_keras": self.like_keras}
            return NetworkConfig(kind="concatenating-lstm", sizes=sizes)
        return NetworkConfig(kind="aligning-lstm", sizes={**sizes, "dropout": self.dropout})

    @property
    def drops_unknown_words(self) -> bool:
        return self.as_published


@dataclass(frozen=True, kw_only=True)
class CnnSettings(Settings):
    windows: list[int]
    filters: int
    chunks: str

    def network(self, dimensions: int) -> NetworkConfig:
        names = "tune_vectors", "windows", "filters", "chunks", "dropout"
        sizes = {"dimensions": dimensions} | {name: getattr(self, name) for name in names}
        return NetworkConfig(
            kind="multi-input-cnn" if self.as_published else "aligning-cnn", sizes=sizes
        )


MC_BLSTM = LstmSettings(
    epochs=10,
    patience=10,
    decay_after=None,
    max_words=20,
    min_count=2,
    remove_stop_words=True,
    spelling=False,
    channels=["tags"],
    vector_epochs=15,
    skip_gram=False,
    negatives=25,
    equal_lengths=True,
    tune_vectors=False,
    units=100,
    directions=2,
)
MULTI_INPUT_CNN = CnnSettings(
    epochs=20,
    patience=3,
    decay_after=2,
    max_words=40,
    min_count=1,
    spelling=True,
    vector_epochs=30,
    skip_gram=True,
    negatives=5,
    equal_lengths=False,
    tune_vectors=True,
    windows=[2, 3, 4, 6, 8],
    filters=200,
    chunks="filters",
)
RECIPES: dict[str, Settings] = {
    "mc-blstm": MC_BLSTM,
    "lstm": replace(MC_BLSTM, channels=[], units=200, directions=1),
    "blstm": replace(MC_BLSTM, channels=[], units=50),
    "multi-input-cnn": MULTI_INPUT_CNN,
}


def _improved(settings: Settings) -> Settings:
    """Apply our changes to a published recipe. docs/published-models.md gives the reasons."""
    if isinstance(settings, CnnSettings):
        settings = replace(settings, windows=[1, 2, 3])
    return replace(
        settings,
        as_published=False,
        epochs=3,
        decay_after=None,
        batch_size=None,
        learning_rate=2e-3,
        similarity_weight=0.3,
        max_words=40,
        remove_stop_words=False,
    )


def choose_settings(recipe: str, config: TrainConfig, as_published: bool) -> Settings:
    settings = RECIPES[recipe] if as_published else _improved(RECIPES[recipe])
    given = config.model_dump(include={f.name for f in fields(settings)}, exclude_none=True)
    if isinstance(settings, CnnSettings):
        given = {key: given[key] for key in given.keys() - {"channels", "like_keras"}}
    elif config.like_keras and not as_published:
        raise InputError("train.like_keras needs --as-published. Add that, or remove the key.")
    elif config.tied is False and not as_published:
        raise InputError("Two towers cannot search. Remove train.tied, or add --as-published.")
    settings = replace(settings, **given)
    for name in settings.channels:
        open_channel(name)
    return settings
