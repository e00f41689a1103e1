"""Choosing a device, overlapping GPU transfers, and fitting batches into GPU memory."""

import logging
import threading
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dedup.errors import DedupError, InputError

log = logging.getLogger(__name__)

Batch = TypeVar("Batch")
Result = TypeVar("Result")

BYTES_PER_BATCH_FACTOR = 2**29  # of a GPU's free memory, for each multiple of a CPU's batch
ROW_MULTIPLE = 128
MAX_FAULT_LENGTH = 200
NO_MEMORY = "The GPU has no memory left, even for {}. Free some, or use --device cpu."


def choose_device(name: str) -> torch.device:
    """Return the device for "cpu", "cuda" or "auto". "auto" takes a GPU only if that works."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError("--device cuda needs a GPU, and torch finds none. Use --device cpu.")
    if not (fault := _gpu_fault()):
        return torch.device("cuda")
    cause = f"torch {torch.__version__} cannot compute on this GPU ({fault})"
    if name == "cuda":
        raise InputError(f"{cause}. Install a build of torch for this card, or use --device cpu.")
    log.warning("Using the CPU, as %s. --device cpu skips this check.", cause)
    return torch.device("cpu")


def uses_gpu() -> bool:
    """Whether this process has started CUDA, and not only to find that it does not work."""
    return torch.cuda.is_initialized() and not _gpu_fault()


@cache
def _gpu_fault() -> str | None:
    """torch counts a card as available even if it has no kernels for it, so try one product."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones(2, 2, device="cuda")
            (ones @ ones).cpu()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0][:MAX_FAULT_LENGTH] or type(error).__name__
    return None


def device_batch_size(size: int, device: torch.device) -> int:
    """Scale up a batch size that suits a CPU's cache by a GPU's memory, to keep the GPU busy."""
    return size * _batch_factor() if device.type == "cuda" else size


@cache
def _batch_factor() -> int:
    """Other programs may hold much of the card, so this goes by what is free at the first batch."""
    free: int = torch.cuda.mem_get_info()[0]
    return max(1, free // BYTES_PER_BATCH_FACTOR)


def padded_matmul(rows: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    """Multiply, and return fp32. In a CPU's mixed precision, pad the rows to a round number.

    It compiles a bf16 kernel for each new shape, which takes longer than the product.
    """
    if not (rows.is_cpu and torch.is_autocast_enabled("cpu")):
        return (rows @ matrix).float()
    padded = functional.pad(rows.bfloat16(), (0, 0, 0, -len(rows) % ROW_MULTIPLE))
    return (padded @ matrix)[: len(rows)].float()


def move_weights(network: nn.Module, device: torch.device) -> None:
    try:
        network.to(device)
    except torch.OutOfMemoryError:
        raise DedupError(NO_MEMORY.format("the transformer's weights")) from None


def to_device(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy through pinned memory, so that the caller can queue more work meanwhile."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type != "cpu")


def to_host(*tensors: torch.Tensor) -> tuple[Any, ...]:
    """Copy tensors to arrays. All the copies are queued, and only the last waits for the device."""
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors[:-1]]
    return tuple(copy.numpy() for copy in (*copies, tensors[-1].cpu()))


def on_thread_stream(work: Callable[[Batch], Result]) -> Callable[[Batch], Result]:
    """Give each thread a CUDA stream, so that one's transfers overlap another's kernels."""
    if not uses_gpu():
        return work
    torch.cuda.synchronize()  # the new streams would not wait for the weights to arrive
    local = threading.local()

    def on_stream(batch: Batch) -> Result:
        if not hasattr(local, "stream"):
            local.stream = torch.cuda.Stream()
        with torch.cuda.stream(local.stream):
            return work(batch)

    return on_stream


def halve_on_oom(
    work: Callable[[Any], Result], join: Callable[[list[Result]], Result], batch: Any
) -> Result:
    """Run `work` on the batch, and on its halves recursively if the GPU runs out of memory."""
    try:
        return work(batch)
    except torch.OutOfMemoryError:
        if len(batch) <= 1:
            raise DedupError(NO_MEMORY.format("one question")) from None
    # Outside the handler, whose traceback holds on to the failed attempt's tensors.
    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return join([halve_on_oom(work, join, half) for half in halves])
