"""Run a transformer's linear layers in half precision, on hardware that is faster at that."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from torch import nn
from torch.nn import functional

FULL_PRECISION = "fp32"
HALF_PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}
MIN_COSINE = 0.995  # with the embeddings in fp32, on average


class HalfLinear(nn.Module):
    """A linear layer in bf16 or fp16, with fp32 input and output."""

    weight: torch.Tensor
    bias: torch.Tensor | None

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("weight", layer.weight.detach().to(dtype))
        self.register_buffer("bias", None if layer.bias is None else layer.bias.detach().to(dtype))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return functional.linear(inputs.to(self.weight), self.weight, self.bias).to(inputs)


def fastest_arithmetic(device: torch.device) -> str:
    """A CPU without instructions for bf16 emulates them, which is slower than fp32."""
    if device.type == "cuda":
        return "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else FULL_PRECISION


def quantize(network: nn.Module, arithmetic: str, embed: Callable[[], np.ndarray]) -> str:
    """Switch the network to this arithmetic, unless that moves the unit vectors of `embed`.

    Returns the arithmetic that the network is left in.
    """
    if arithmetic == FULL_PRECISION:
        return arithmetic
    layers = [
        (parent, attribute, layer)
        for parent in network.modules()
        for attribute, layer in parent.named_children()
        if isinstance(layer, nn.Linear)
    ]
    exact = embed()
    for parent, attribute, layer in layers:
        setattr(parent, attribute, HalfLinear(layer, HALF_PRECISIONS[arithmetic]))
    with suppress(RuntimeError, AttributeError):  # a transformer may inspect its layers
        if np.vecdot(exact, embed()).mean() >= MIN_COSINE:
            return arithmetic
    for parent, attribute, layer in layers:
        setattr(parent, attribute, layer)
    return FULL_PRECISION
