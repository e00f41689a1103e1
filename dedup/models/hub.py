"""Finding a pretrained transformer's files: in a folder, in Hugging Face's cache, or on its hub."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from dedup.errors import InputError

GRANITE = "ibm-granite/granite-embedding-small-english-r2"
TRANSFORMERS = {
    "granite": GRANITE,
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
}
PINNED_REVISIONS = {GRANITE: "2ab6fa8ea2d674564defd37171ae19079b864b33"}
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*|\w+(?:-[\w.]+){2,}")  # the owner may be left out

CONFIG, MODULES, POOLING = "config.json", "modules.json", "1_Pooling/config.json"
TOKENIZER, WEIGHTS = "tokenizer.json", "model.safetensors"
LENGTH_LIMIT, MODEL_TYPE = "sentence_bert_config.json", "config_sentence_transformers.json"
# Where one of these is missing, sentence-transformers may fall back on a default without a word.
SETTINGS = CONFIG, MODULES, POOLING, LENGTH_LIMIT, TOKENIZER, "tokenizer_config.json"
EMBEDDER = "SentenceTransformer"
TIMEOUT = 30  # seconds


def is_hub_name(name: str) -> bool:
    """Whether the name looks like one of the hub's, and not like a mistyped folder."""
    return bool(HUB_NAME.fullmatch(name)) and not Path(name.partition("/")[0]).exists()


def repository(name: str) -> str | None:
    """The model's full name on the hub, or None if the name is a folder's."""
    if name in TRANSFORMERS or not is_hub_name(name):
        return TRANSFORMERS.get(name)
    return name if "/" in name else f"sentence-transformers/{name}"


def revision(repo: str) -> str | None:
    """The commit that dedup uses: the pinned one, or else the one that was first downloaded."""
    if repo in PINNED_REVISIONS:
        return PINNED_REVISIONS[repo]
    try:
        return (_cached(repo) / "refs" / "main").read_text().strip() or None
    except OSError:
        return None


def fetch(name: str, *, afresh: bool = False) -> Path:
    """Return the model's folder, after downloading any of its settings that the cache lacks.

    A complete copy needs no network. `afresh` downloads the settings and the weights again.
    """
    from huggingface_hub import try_to_load_from_cache

    repo = repository(name)
    if repo is None:
        return Path(name).expanduser()
    # Other models' weights come in several forms, which sentence-transformers chooses among.
    files = [*SETTINGS, WEIGHTS] if afresh or repo == GRANITE else SETTINGS
    place = _cached(repo).parent, revision(repo)
    missing = [file for file in files if afresh or not try_to_load_from_cache(repo, file, *place)]
    if missing:
        _download(repo, [MODEL_TYPE, *missing], afresh)
    return _cached(repo) / "snapshots" / str(revision(repo))


def _download(repo: str, files: list[str], afresh: bool) -> None:
    """Download those of the files that the model has, and note in the cache which it has not."""
    from huggingface_hub import hf_hub_download, model_info

    info = model_info(repo, revision=revision(repo), timeout=TIMEOUT)
    published, cache = {file.rfilename for file in info.siblings or ()}, _cached(repo).parent
    for file in files:
        if file in published:
            hf_hub_download(
                repo, file, cache_dir=cache, revision=revision(repo), force_download=afresh
            )
        else:  # the hub's client makes this note too, but not when it talks to a mirror
            note = _cached(repo) / ".no_exist" / str(info.sha) / file
            note.parent.mkdir(parents=True, exist_ok=True)
            note.touch()


def digest(files: Iterable[Path]) -> str:
    """Return a quick hash of the files' contents."""
    total = xxh3_128()
    for file in files:
        with file.open("rb") as stream:
            while chunk := stream.read(2**20):
                total.update(chunk)
    return total.hexdigest()


def check_is_embedder(name: str, folder: Path) -> None:
    """Refuse a model that sentence-transformers would load as something that it is not."""
    kind = read_json(folder / MODEL_TYPE).get("model_type", EMBEDDER)
    if kind == EMBEDDER and (folder / MODULES).exists():
        return
    # A network that was saved with a head was trained for that head's task, not for cosines.
    heads = [
        head for head in read_json(folder / CONFIG).get("architectures") or () if "For" in head
    ]
    if kind == "CrossEncoder" or any(head.endswith("ForSequenceClassification") for head in heads):
        kind = "cross-encoder or classifier"
    elif kind == EMBEDDER and any((folder / file).exists() for file in (POOLING, LENGTH_LIMIT)):
        raise InputError(f"The copy of {name} lacks {MODULES}. Copy the whole model again.")
    if kind != EMBEDDER or heads:
        raise InputError(
            f"{name} is a {heads[0] if kind == EMBEDDER else kind}, and dedup needs a model that "
            "embeds each text. Give granite, or another sentence-transformers embedding model."
        )


def read_json(file: Path) -> dict[str, Any]:
    """Return a JSON file's object, which is empty if there is no such file."""
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def _cached(repo: str) -> Path:
    """The model's folder in the cache that sentence-transformers uses."""
    from huggingface_hub.constants import HF_HUB_CACHE

    cache = os.environ.get("SENTENCE_TRANSFORMERS_HOME") or HF_HUB_CACHE
    return Path(cache).expanduser() / f"models--{repo.replace('/', '--')}"
