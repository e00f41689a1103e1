"""Choosing a device, overlapping GPU transfers, and fitting batches into GPU memory."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch.nn import functional

from dedup.errors import DedupError, InputError

Batch = TypeVar("Batch")
Result = TypeVar("Result")

BYTES_PER_BATCH_FACTOR = 2**29  # of a GPU's memory, for each multiple of a CPU's batch
ROW_MULTIPLE = 128


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda needs a GPU, and torch finds none. Use --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def device_batch_size(size: int, device: torch.device) -> int:
    """Scale up a batch size that suits a CPU's cache by a GPU's memory, to keep the GPU busy."""
    if device.type != "cuda":
        return size
    memory: int = torch.cuda.get_device_properties(device).total_memory
    return size * max(1, memory // BYTES_PER_BATCH_FACTOR)


def padded_matmul(rows: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    """The product, as fp32. In a CPU's mixed precision, the rows are padded to a round number.

    It compiles a bf16 kernel for each new shape, which takes longer than the product.
    """
    if not (rows.is_cpu and torch.is_autocast_enabled("cpu")):
        return (rows @ matrix).float()
    padded = functional.pad(rows.bfloat16(), (0, 0, 0, -len(rows) % ROW_MULTIPLE))
    return (padded @ matrix)[: len(rows)].float()


def to_device(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy through pinned memory, so that the caller can queue more work meanwhile."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type != "cpu")


def to_host(*tensors: torch.Tensor) -> tuple[Any, ...]:
    """As arrays. It queues all the copies, and waits for the device only at the last."""
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors[:-1]]
    return tuple(copy.numpy() for copy in (*copies, tensors[-1].cpu()))


def on_thread_stream(work: Callable[[Batch], Result]) -> Callable[[Batch], Result]:
    """Give each thread a CUDA stream, so that one's transfers overlap another's kernels."""
    if not torch.cuda.is_initialized():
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
            raise DedupError(
                "The GPU has no memory left, even for one question. Free some, or use --device cpu."
            ) from None
    # Outside the handler, whose traceback holds on to the failed attempt's tensors.
    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return join([halve_on_oom(work, join, half) for half in halves])
