"""Exact search on a GPU, in half precision: by faiss-gpu where that is installed, else by torch."""

import threading
from functools import cache
from importlib import import_module, metadata
from typing import Any

import numpy as np
import torch

from dedup.batches import sliced
from dedup.models.cuda import to_device
from dedup.search.flat import faiss
from dedup.search.vectors import Vectors, widened

AT_ONCE = 2**18  # rows
SPARE = 6  # more rows than were asked for, in case half precision has put them out of order

_one_at_a_time = threading.Lock()  # faiss-gpu's scratch memory serves one search


class CardIndex:
    is_exhaustive = True

    def __init__(self, vectors: Vectors, device: torch.device) -> None:
        """The vectors must all be as wide as each other."""
        self._held = torch.empty(
            (len(vectors), vectors[:1].shape[1]), dtype=torch.float16, device=device
        )
        for rows in sliced(np.arange(len(vectors)), AT_ONCE):
            self._held[rows[0] : rows[-1] + 1] = to_device(vectors[rows].astype("f2"), device)
        self.uses_faiss = device.type == "cuda" and _faiss_resources() is not None

    def nearest(
        self, queries: np.ndarray, rows: range, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if not rows:
            return np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
        asked = to_device(widened(queries, self._held.shape[1]), self._held.device)
        search, parts = _by_faiss if self.uses_faiss else _by_torch, []
        for start in rows[::AT_ONCE]:
            among = self._held[start : min(start + AT_ONCE, rows.stop)]
            parts.append(start + search(asked.half(), among, min(count + SPARE, len(among))))
        found = torch.cat(parts, dim=1)
        cosines = (self._held[found].float() @ asked[:, :, None])[:, :, 0]
        cosines, places = cosines.topk(min(count, found.shape[1]))
        return cosines.cpu().numpy(), found.gather(1, places).cpu().numpy()


def _by_torch(queries: torch.Tensor, among: torch.Tensor, count: int) -> torch.Tensor:
    return (queries @ among.T).topk(count, sorted=False).indices


def _by_faiss(queries: torch.Tensor, among: torch.Tensor, count: int) -> torch.Tensor:
    lib = faiss()
    with _one_at_a_time:
        try:
            found: torch.Tensor = lib.knn_gpu(
                _faiss_resources(), queries, among, count, metric=lib.METRIC_INNER_PRODUCT
            )[1]
        except RuntimeError as error:
            if "alloc" not in str(error).lower():
                raise
            return _by_torch(queries, among, count)
        torch.cuda.current_stream().synchronize()
    return found


@cache
def _faiss_resources() -> Any:
    if not any(metadata.distributions(name="faiss-gpu")) or not faiss().get_num_gpus():
        return None
    import_module("faiss.contrib.torch_utils")  # lets knn_gpu take tensors, on torch's stream
    return faiss().StandardGpuResources()
