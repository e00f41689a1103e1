"""Loading and saving a model's folder: safetensors, JSON and a vocabulary, never a pickle."""

import json
from hashlib import sha256
from pathlib import Path
from typing import cast

import safetensors.torch
import torch

from dedup.errors import InputError
from dedup.models.base import Model
from dedup.models.device import choose_device
from dedup.models.distilled import DistilledModel
from dedup.models.hub import TRANSFORMERS, is_hub_name, repository
from dedup.models.info import DEFAULT_MODEL, MANIFEST, PRIOR, SHIPPED, TRANSFORMER_FILES, WEIGHTS
from dedup.models.legacy import LegacyModel, LegacyTransformerModel
from dedup.models.published.model import PublishedModel
from dedup.models.transformer import Reranker, TransformerModel
from dedup.text.tfidf import CorpusStats

FORMAT = 2
FAMILIES: dict[tuple[str, int], type[Model]] = {
    (kind.family, kind.format): kind
    for kind in (
        DistilledModel,
        TransformerModel,
        PublishedModel,
        LegacyModel,
        LegacyTransformerModel,
    )
}
SCALE = ":scale"
# They are trained far more often than the tower, which is 200 times as large.
CLASSIFIERS = "classifiers.safetensors"
MIN_QUANTIZED_SIZE = 100_000  # a matrix with this many weights is saved as int8


def load_model(name: str, device: str = "auto") -> Model:
    """Load a model by its name or folder. It may be any sentence-transformers model."""
    chosen = choose_device(device)
    shipped = sorted(folder.name for folder in SHIPPED.glob("*"))
    known = ", ".join([*shipped, *TRANSFORMERS])
    folder = Path(name).expanduser().resolve()
    if name in shipped:
        model = _open(SHIPPED / name)
    elif name in TRANSFORMERS:
        model = _wrap_transformer(name)
    elif is_hub_name(name):
        try:
            model = _wrap_transformer(name)
        except InputError as error:
            raise InputError(f"There is no model {name} here, only {known}. {error}") from None
    elif folder.is_dir():
        name, files = str(folder), {file.name for file in folder.iterdir()}
        model = _wrap_transformer(name) if files & TRANSFORMER_FILES else _open(folder)
    else:
        raise InputError(
            f"There is no model {name}. Give --model {known}, "
            "a model's folder, or the hub name of a sentence-transformers model."
        )
    model.name = name
    return model.move(chosen)


def _wrap_transformer(transformer: str) -> Model:
    shipped = cast(DistilledModel, _open(SHIPPED / DEFAULT_MODEL))
    model = TransformerModel.wrap(transformer, shipped)
    parts = shipped.fingerprint, model.config.transformer_sha256, model.config.prefix
    model.fingerprint = _digest(list(filter(None, parts)))
    return model


def _open(folder: Path) -> Model:
    try:
        return _load(folder)
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        if isinstance(error, OSError):
            cause = f"{Path(error.filename).name}: {error.strerror}"
        raise InputError(
            f"The model in {folder} is damaged ({cause}). Copy or train it again, "
            f"or use --model {DEFAULT_MODEL}."
        ) from None


def _digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def load_ranker(name: str, device: str = "auto", shortcuts: bool = False) -> Model:
    """Load a model that can rank a question's candidates, as the job needs.

    With `shortcuts`, a transformer may compute in fewer than 32 bits.
    """
    model = load_model(name, device)
    if not model.can_rank:
        raise InputError(
            f"The model {name} cannot rank candidates. As published, its head adds a score for "
            "each question and never compares the two, so every question would get the same "
            "ranking. Train it again without --as-published."
        )
    if shortcuts:
        model.quantize()
    return model


def load_reranker(name: str, model: Model, shortcuts: bool = False) -> Reranker:
    """Load a sentence-transformers model by its name or folder, to rerank for this model."""
    if not (isinstance(model, DistilledModel) and model.takes_reranker):
        raise InputError(
            f"The classifier of {model.name} cannot take a reranker's cosine. Give "
            f"--reranker none, or --model {DEFAULT_MODEL}, or adapt a model from that one again."
        )
    folder = Path(name).expanduser().resolve()
    if repository(name):
        return Reranker(name, model, shortcuts)
    if any((folder / file).exists() for file in TRANSFORMER_FILES):
        return Reranker(str(folder), model, shortcuts)
    raise InputError(
        f"There is no reranker {name}. Give --reranker {', '.join(TRANSFORMERS)}, or the folder or "
        "hub name of a sentence-transformers model."
    )


def _load(folder: Path) -> Model:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except ValueError:
        raise ValueError(f"{MANIFEST} is not JSON") from None
    if not isinstance(manifest, dict) or not {"format", "sha256"} <= manifest.keys():
        raise ValueError(f"{MANIFEST} does not describe a dedup model")
    if manifest["format"] > FORMAT:
        raise InputError(f"The model in {folder} has a newer format. Upgrade dedup to use it.")
    files = {name: (folder / Path(name).name).read_bytes() for name in manifest["sha256"]}
    for name, data in files.items():
        if sha256(data).hexdigest() != manifest["sha256"][name]:
            raise ValueError(f"{name} does not match its checksum")

    family = FAMILIES[manifest.get("family", DistilledModel.family), manifest["format"]]
    model = family.from_files(manifest, files, CorpusStats.from_bytes(files[PRIOR]))
    saved = safetensors.torch.load(files[WEIGHTS])
    if CLASSIFIERS in files:
        saved |= safetensors.torch.load(files[CLASSIFIERS])
    model.load_state_dict({k: saved[k] * saved.get(k + SCALE, 1) for k in model.state_dict()})
    model.fingerprint = _digest([value for key, value in manifest.items() if key != "threshold"])
    return model


def check_output_folder(folder: Path) -> None:
    """A model may replace another, but nothing else."""
    if folder.exists() and any(folder.iterdir()) and not (folder / MANIFEST).exists():
        raise InputError(f"{folder} holds other files. Name a new folder with --out.")


def save_model(model: Model, folder: Path) -> None:
    tensors = {}
    for name, tensor in model.state_dict().items():
        tensor = tensor.cpu().contiguous()
        if model.is_quantized and tensor.numel() >= MIN_QUANTIZED_SIZE:
            scale = tensor.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 127
            tensors[name + SCALE], tensor = scale, (tensor / scale).round().to(torch.int8)
        tensors[name] = tensor
    small = {name: tensors.pop(name) for name in list(tensors) if name.startswith("classifiers.")}
    files = {
        WEIGHTS: safetensors.torch.save(tensors),
        **({CLASSIFIERS: safetensors.torch.save(small)} if small else {}),
        PRIOR: model.prior.to_bytes(),
        **model.files(),
    }
    checksums = {name: sha256(data).hexdigest() for name, data in files.items()}
    config = model.config.model_dump(mode="json", exclude_none=True)
    manifest = {"format": model.format, "family": model.family, **config, "sha256": checksums}
    files[MANIFEST] = json.dumps(manifest, indent=2).encode() + b"\n"
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
