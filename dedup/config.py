"""Settings. Flags beat DEDUP_* variables, which beat the config file."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from dedup.errors import InputError
from dedup.records import Kind, Markup

DEFAULT_FILE = Path("dedup.toml")
DEFAULT_STORE = "dedup.db"
PresetName = Literal[
    "discourse", "phpbb", "flarum", "question2answer", "answer", "bbpress", "mybb", "smf"
]
Device = Literal["auto", "cpu", "cuda"]

# The settings that have a flag and a variable, and their places in the file.
OVERRIDES = {
    "source": ("source", "url"),
    "replies": ("source", "replies"),
    "store": ("store", "url"),
    "model": ("match", "model"),
    "reranker": ("match", "reranker"),
    "device": ("match", "device"),
    "threshold": ("match", "threshold"),
    "precision": ("match", "precision"),
    "budget": ("match", "budget"),
    "engine": ("engine", "name"),
    "vectors": ("train", "vectors"),
}
THRESHOLD_KEYS = ("threshold", "precision")
FILE_NAME = re.compile(
    r".*\.(?:[ct]sv|txt|(?:nd)?jsonl?|parquet|pq|xlsx|gz|bz2|xz|zst)|\S*/\S*", re.IGNORECASE
)
TIME_PART = re.compile(r"(\d+(?:\.\d+)?)(h(?:ours?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?|$)")
SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1, "": 1}
CONNECTION_STRING = re.compile(r":(?!\\).*@|(pass\w*|pwd|\bhost|\bdbname)\s*=", re.IGNORECASE)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class ColumnNames(Section):
    """For each field of a record, the name of the column that holds it."""

    setting: ClassVar[str]  # where the config has these names
    required: ClassVar[tuple[str, ...]]  # the id, the text that every row has, and any others


class Columns(ColumnNames):
    setting = "source.columns"
    required = ("id", "title")

    id: str = "id"
    title: str = "title"
    body: str = "body"
    created_at: str = "created_at"
    category: str = "category"
    url: str = "url"
    votes: str = "votes"
    answered: str = "answered"
    author: str = "author"
    closed: str = "closed"


class ReplyColumns(ColumnNames):
    setting = "source.reply_columns"
    required = ("id", "body", "question_id")

    id: str = "id"
    question_id: str = "question_id"
    body: str = "body"
    created_at: str = "created_at"
    author: str = "author"
    accepted: str = "accepted"


def _as_texts(values: object) -> list[object]:
    listed = values if isinstance(values, list | tuple | set) else [values]
    return [str(value) if isinstance(value, bool) else value for value in listed]


PublicValues = dict[str, Annotated[list[str], BeforeValidator(_as_texts)]]  # by a column's name


class SourceConfig(Section):
    url: str | None = Field(default=None, repr=False)
    preset: PresetName | None = None
    prefix: str | None = None
    forum_ids: list[int] | None = None
    site_url: str = ""
    table: str = "questions"
    where: str | None = None  # empty where `init` has left it to the operator
    query: str | None = None
    replies: str | None = None  # None reads the engine's own, and "" reads none
    members_only: bool = False
    url_template: str | None = Field(default=None, pattern=r"\{id\}")
    markup: Markup = "auto"
    encoding: str | None = None
    day_first: bool | None = None
    max_removed_share: float = Field(default=0.25, ge=0, le=1)
    columns: Columns = Columns()
    reply_columns: ReplyColumns = ReplyColumns()
    public: PublicValues = {}
    public_replies: PublicValues = {}


class StoreConfig(Section):
    url: str | None = Field(default=None, repr=False)
    cache: str | None = None


class EngineConfig(Section):
    name: Literal["local", "ray"] = "local"
    address: str | None = Field(default=None, repr=False)


def _as_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _as_seconds(time: object) -> object:
    """A time such as 30s, 15m or 1h30m, in seconds. A bare number is seconds."""
    if not isinstance(time, str):
        return time
    if not re.fullmatch(f"(?:{TIME_PART.pattern})+", time := time.lower().replace(" ", "")):
        raise ValueError("give a time such as 30s, 15m or 2h")
    parts = TIME_PART.findall(time)
    return sum(float(number) * SECONDS_PER_UNIT[unit[:1]] for number, unit in parts)


def _as_threshold(threshold: Any, check: ValidatorFunctionWrapHandler) -> object:
    try:
        return check(threshold)
    except ValidationError:
        raise ValueError("give a number over 0 and up to 1, or default") from None


class MatchConfig(Section):
    model: str | None = None
    device: Device = "auto"
    threshold: Annotated[
        Annotated[float, Field(gt=0, le=1)] | Literal["default"] | None,
        WrapValidator(_as_threshold),
    ] = None
    precision: Annotated[float, Field(gt=0, lt=1)] | None = None
    candidates: Annotated[int, Field(ge=1, le=100)] | None = None
    reranker: str | None = None
    rerank_since: Annotated[datetime, AfterValidator(_as_utc)] | None = None
    budget: Annotated[float, Field(ge=0), BeforeValidator(_as_seconds)] | None = None  # seconds
    search: Literal["auto", "exact"] = "auto"
    shortcuts: bool = True
    rerank: bool = True
    batch_size: int = Field(default=2048, ge=1)


class Policy(Section):
    include_categories: list[str] = []
    exclude_categories: list[str] = []
    within_category: bool = False
    max_age_gap_days: Annotated[float, Field(gt=0, le=100_000)] | None = None
    ignore_titles: list[re.Pattern[str]] = []


DEFAULT_REPLY = "This question is a duplicate of {url} - please continue there."


class ReviewConfig(Section):
    folder: str | None = None
    format: Literal["csv", "xlsx", "html"] = "csv"
    semicolons: bool = False
    limit: PositiveInt | None = None
    days: Annotated[float, Field(gt=0, le=100_000)] | None = None
    top: PositiveInt | None = None
    kind: Kind | None = None
    open: bool = False
    top_up: Annotated[int, Field(ge=0)] = 5
    reply: str = DEFAULT_REPLY
    notify: list[str] = Field(default=[], repr=False)
    link: str | None = None
    digest: bool = False

    @field_validator("reply")
    @classmethod
    def _known_placeholders(cls, reply: str) -> str:
        if unknown := set(re.findall(r"\{\w*\}", reply)) - {"{url}", "{title}", "{id}"}:
            raise ValueError(f"{min(unknown)} stands for nothing; use {{url}}, {{title}} or {{id}}")
        return reply

    @field_validator("notify", mode="before")
    @classmethod
    def _one_or_many(cls, urls: object) -> object:
        return [urls] * bool(urls) if isinstance(urls, str) else urls

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.notify and not self.folder:
            raise ValueError("notify announces the sheets in a folder, so set folder too")
        if self.digest and not self.notify:
            raise ValueError("digest is a part of the notice, so set notify too")
        if self.top and not self.days:
            raise ValueError("top would list every question ever asked, so set days too")
        return self


class LearnConfig(Section):
    auto: bool = False


class TrainConfig(Section):
    """A setting that is None is left to the recipe."""

    seed: int = Field(default=0, ge=0, lt=2**32)
    epochs: PositiveInt | None = None
    work_folder: str | None = None
    teacher: str = "sentence-transformers/all-MiniLM-L6-v2"

    batch_size: PositiveInt | None = None
    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    patience: PositiveInt | None = None
    decay_after: PositiveInt | None = None
    similarity_weight: Annotated[float, Field(ge=0, le=100)] | None = None
    dropout: Annotated[float, Field(ge=0, le=0.9)] | None = None

    max_words: Annotated[int, Field(ge=3, le=200)] | None = None
    min_count: PositiveInt | None = None
    remove_stop_words: bool | None = None
    spelling: bool | None = None

    vectors: str | None = None
    vector_size: PositiveInt | None = None
    vector_epochs: PositiveInt | None = None
    vector_workers: PositiveInt = 1
    skip_gram: bool | None = None
    tune_vectors: bool | None = None

    units: PositiveInt | None = None
    channels: list[str] | None = None
    tied: bool | None = None
    like_keras: bool | None = None
    windows: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    filters: Annotated[int, Field(ge=4, multiple_of=4)] | None = None
    chunks: Literal["filters", "positions"] | None = None


class Config(Section):
    source: SourceConfig = SourceConfig()
    store: StoreConfig = StoreConfig()
    match: MatchConfig = MatchConfig()
    policy: Policy = Policy()
    review: ReviewConfig = ReviewConfig()
    learn: LearnConfig = LearnConfig()
    engine: EngineConfig = EngineConfig()
    train: TrainConfig = TrainConfig()

    @property
    def store_url(self) -> str:
        source = self.source.url or ""
        return self.store.url or (source if is_database(source) else DEFAULT_STORE)

    @property
    def device(self) -> Device:
        """For a run. Ray's workers use their processors, unless GPUs are asked for by name."""
        is_implied = self.engine.name == "ray" and self.match.device != "cuda"
        return "cpu" if is_implied else self.match.device


def is_database(source: str) -> bool:
    return "://" in source or source.lower().endswith((".db", ".sqlite", ".sqlite3"))


def names_file(replies: str, folder: Path = Path()) -> bool:
    """Whether source.replies names a file, rather than a table or a SELECT."""
    return bool(FILE_NAME.fullmatch(replies)) or os.path.isfile(folder / replies)  # noqa: PTH113


def is_mistyped_url(address: str) -> bool:
    """Whether what would be taken for a path was meant for a server, and may hold a password."""
    if "://" in address or os.path.exists(address):  # noqa: PTH110 (it never raises)
        return False
    folder, name = os.path.split(address)
    return bool(CONNECTION_STRING.search(name if os.path.isdir(folder) else address))  # noqa: PTH112


def malformed_url() -> InputError:
    return InputError(
        "Cannot parse the database URL. It should look like postgresql://user:password@host/name, "
        "with any @ in the password written as %40."
    )


def load_config(path: str | os.PathLike[str] | None = None, **flags: object) -> Config:
    """Merge the three layers. A flag that is None was not given."""
    named = path or os.environ.get("DEDUP_CONFIG")
    file = Path(named or DEFAULT_FILE)
    settings = _read(file) if named or file.exists() else {}
    _validate(settings, f"in {file}")
    _anchor_paths(settings, file.parent)
    variables = {name: os.environ.get(f"DEDUP_{name.upper()}") or None for name in THRESHOLD_KEYS}
    chosen = _choose_threshold_key(
        {"as flags": flags, "as variables": variables, f"in {file}": settings.get("match", {})}
    )
    for name, (section, key) in OVERRIDES.items():
        value, origin = flags.get(name), f"from --{name}"
        if value is None:
            variable = f"DEDUP_{name.upper()}"
            value, origin = os.environ.get(variable) or None, f"from {variable}"
        if value is not None:
            given = {key: os.fspath(value) if isinstance(value, os.PathLike) else value}
            _validate({section: given}, origin)
            settings.setdefault(section, {}).update(given)
    for name in set(THRESHOLD_KEYS) - {chosen}:
        settings.get("match", {}).pop(name, None)
    config = Config.model_validate(settings)
    _check_addresses(config)
    return config


def _check_addresses(config: Config) -> None:
    source = config.source
    if any(is_mistyped_url(url) for url in (source.url, config.store.url) if url):
        raise malformed_url()


def _choose_threshold_key(layers: dict[str, Mapping[str, object]]) -> str | None:
    """Of a threshold and a precision, the one that the strongest layer names."""
    for origin, layer in layers.items():
        named = [name for name in THRESHOLD_KEYS if layer.get(name) is not None]
        if len(named) > 1:
            raise InputError(f"A threshold and a precision are both given {origin}. Keep one.")
        if named:
            return named[0]
    return None


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8. Save it again in that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not valid TOML: {error}.") from None


def _validate(settings: dict[str, Any], origin: str) -> None:
    try:
        Config.model_validate(settings)
    except ValidationError as error:
        # The values stay out of the message: one may hold a password.
        faults = []
        for fault in error.errors():
            key = ".".join(map(str, fault["loc"]))
            if fault["type"] == "extra_forbidden":
                faults.append(f"Unknown key {key} {origin}. {_suggestion(key)}")
            elif fault["type"] == "model_type":
                faults.append(f"{key} {origin} must be a section: [{key}], with its keys below.")
            else:
                faults.append(f"Bad {key} {origin}: {fault['msg'].removeprefix('Value error, ')}.")
        raise InputError("\n".join(faults)) from None


def known_keys(section: Section | None = None, prefix: str = "") -> list[str]:
    keys = []
    for name, value in section or Config():
        inner = isinstance(value, Section)
        keys += known_keys(value, f"{prefix}{name}.") if inner else [prefix + name]
    return keys


def _suggestion(key: str) -> str:
    close = difflib.get_close_matches(key, known_keys(), n=1, cutoff=0.7)
    return f"Did you mean {close[0]}?" if close else "config.example.toml lists the keys."


def _anchor_paths(settings: dict[str, Any], folder: Path) -> None:
    """Make the file's paths start at its own folder, since cron starts somewhere else."""
    for section in ("source", "store"):
        if url := settings.get(section, {}).get("url"):
            scheme = "sqlite:///" if str(url).startswith("sqlite:///") else ""
            path = str(url).removeprefix(scheme)
            if "://" not in path and not path.startswith("file:"):
                settings[section]["url"] = scheme + str(folder / Path(path).expanduser())
    if (replies := settings.get("source", {}).get("replies")) and names_file(str(replies), folder):
        settings["source"]["replies"] = str(folder / Path(str(replies)).expanduser())
    for section, key in (("store", "cache"), ("review", "folder"), ("train", "work_folder")):
        if path := settings.get(section, {}).get(key):
            settings[section][key] = str(folder / Path(str(path)).expanduser())
    train = settings.get("train", {})
    if "vectors" in train and (folder / str(train["vectors"])).is_file():
        train["vectors"] = str(folder / str(train["vectors"]))
    if train.get("teacher") and (folder / str(train["teacher"])).is_dir():
        train["teacher"] = str(folder / str(train["teacher"]))
    for key in ("model", "reranker"):
        name = settings.get("match", {}).get(key)
        if name and (folder / str(name)).is_dir() and folder != Path():
            settings["match"][key] = str(folder / str(name))
