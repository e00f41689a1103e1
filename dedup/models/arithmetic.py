"""Fewer bits for a model's large layers, where this machine gains by it and the answers hold."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dedup.models.model import Model
from dedup.records import Text
from dedup.text.lexicon import Lexicon

MANY_TEXTS = 50_000  # on a processor, fewer would hardly repay the trials
TRIAL_TEXTS = 256
LARGE_LAYER = 100_000  # weights; a processor gains nothing on smaller ones
LEAST_GAIN = 1.3
TIMED_ROWS, TIMINGS = 512, 4
LEAST_COSINE, LARGEST_SHIFT = 0.999, 0.01  # on average: of a vector with fp32's, and of a score

Narrowing = Callable[[nn.Linear], nn.Module]


class ShortLinear(nn.Module):
    """A linear layer that works in 16 bits, between layers that do not."""

    weight: torch.Tensor
    bias: torch.Tensor

    def __init__(self, layer: nn.Linear, kind: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("weight", layer.weight.detach().to(kind))
        self.register_buffer("bias", _bias(layer).to(kind))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return functional.linear(inputs.to(self.weight), self.weight, self.bias).to(inputs)


class ByteLinear(nn.Module):
    """In 8 bits. Each row has its own scale, so that no text's answer depends on its batch."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, scales = _as_bytes(layer.weight.detach())
        self.scales, self.bias = scales.T, _bias(layer)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows, scales = _as_bytes(inputs.flatten(end_dim=-2))
        sums = torch._int_mm(rows, self.weight.T).float().mul_(scales)
        return torch.addcmul(self.bias, sums, self.scales).view(*inputs.shape[:-1], len(self.bias))


ON_PROCESSORS: dict[str, Narrowing] = {
    "bf16": partial(ShortLinear, kind=torch.bfloat16),
    "int8": ByteLinear,
}
ON_CARDS: dict[str, Narrowing] = {"fp16": partial(ShortLinear, kind=torch.float16)}


def is_worth_trying(model: Model, texts: int) -> bool:
    return texts >= (1 if model.device.type == "cuda" else MANY_TEXTS)


@torch.no_grad()
def hasten(model: Model, trial: Sequence[Text], lexicon: Lexicon) -> str:
    """Give the model the quickest arithmetic that agrees with fp32 on these texts, and name it."""
    is_card = model.device.type == "cuda"
    places = list(_linear_layers(model, 0 if is_card else LARGE_LAYER))
    if not places:
        return "fp32"
    largest = max((layer for _, _, layer in places), key=lambda layer: layer.weight.numel())
    options = ON_CARDS if is_card else _quickest_first(largest)
    vectors, scores = _answers(model, trial, lexicon)
    for name, narrow in options.items():
        for parent, place, layer in places:
            setattr(parent, place, narrow(layer))
        try:
            new_vectors, new_scores = _answers(model, trial, lexicon)
        except (RuntimeError, AttributeError):  # a transformer may look inside its layers
            continue
        straying = np.square(new_vectors - vectors).sum(1).mean() / 2
        if straying <= 1 - LEAST_COSINE and np.abs(new_scores - scores).mean() <= LARGEST_SHIFT:
            return name
    for parent, place, layer in places:
        setattr(parent, place, layer)
    return "fp32"


def _linear_layers(model: Model, fewest: int) -> Iterator[tuple[nn.Module, str, nn.Linear]]:
    for parent in (module for part in model.dense_parts() for module in part.modules()):
        for place, layer in parent.named_children():
            if isinstance(layer, nn.Linear) and layer.weight.numel() >= fewest:
                yield parent, place, layer


def _quickest_first(layer: nn.Linear) -> dict[str, Narrowing]:
    limit = _seconds(layer, layer.in_features) / LEAST_GAIN
    taken = {name: _seconds(way(layer), layer.in_features) for name, way in ON_PROCESSORS.items()}
    ranked = sorted(taken, key=taken.__getitem__)
    return {name: ON_PROCESSORS[name] for name in ranked if taken[name] < limit}


def _seconds(layer: nn.Module, width: int) -> float:
    inputs, quickest = torch.ones(TIMED_ROWS, width), float("inf")
    for _ in range(TIMINGS):
        started = time.perf_counter()
        try:
            layer(inputs)
        except RuntimeError:  # this build of torch lacks it
            break
        quickest = min(quickest, time.perf_counter() - started)
    return quickest


def _answers(
    model: Model, texts: Sequence[Text], lexicon: Lexicon
) -> tuple[np.ndarray, np.ndarray]:
    """The texts' vectors, and each one's score with a text that is nearly the same."""
    shortened = [Text(title.rpartition(" ")[0] or title, body) for title, body in texts]
    records, others = (model.encode(some, lexicon) for some in (texts, shortened))
    return model.vectors(records), model.score(records, others)


def _as_bytes(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = rows.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
    return (rows / scales).round_().to(torch.int8), scales


def _bias(layer: nn.Linear) -> torch.Tensor:
    return layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias.detach()
