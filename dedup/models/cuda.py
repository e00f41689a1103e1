"""Living with a GPU: transfers that overlap its work, and batches that shrink to fit its memory."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

from dedup.errors import DedupError

Batch = TypeVar("Batch")
Result = TypeVar("Result")

CARD_APPETITE = 32


def at_once(size: int, device: torch.device) -> int:
    """A size that suits a processor's cache would leave a GPU idle."""
    return size * CARD_APPETITE if device.type == "cuda" else size


def to_device(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """From pinned memory, a copy goes on while the caller queues more work."""
    tensor = torch.as_tensor(values)
    if device.type != "cuda":
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


def own_stream(work: Callable[[Batch], Result]) -> Callable[[Batch], Result]:
    """Give each thread a stream, so that one's transfers overlap another's arithmetic."""
    if not torch.cuda.is_initialized():
        return work
    torch.cuda.synchronize()  # the new streams would not wait for the weights to arrive
    mine = threading.local()

    def on_stream(batch: Batch) -> Result:
        if not hasattr(mine, "stream"):
            mine.stream = torch.cuda.Stream()
        with torch.cuda.stream(mine.stream):
            return work(batch)

    return on_stream


def within_memory(
    work: Callable[[Any], Result], join: Callable[[list[Result]], Result], batch: Any
) -> Result:
    """Do the batch whole, or else in halves, or else in halves of those."""
    try:
        return work(batch)
    except torch.OutOfMemoryError:
        if len(batch) <= 1:
            raise DedupError(
                "The GPU has no memory left, even for one question. Free some, or use --device cpu."
            ) from None
    # Outside the handler, whose traceback holds on to the failed attempt's tensors.
    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return join([within_memory(work, join, half) for half in halves])
