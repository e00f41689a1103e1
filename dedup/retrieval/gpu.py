"""Exact search on a GPU, in half precision: by faiss-gpu where that is installed, else by torch."""

import threading
from functools import cache
from importlib import import_module, metadata
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from dedup.io.batches import sliced
from dedup.models.device import to_device, to_host
from dedup.retrieval.flat import faiss
from dedup.retrieval.vectors import Vectors, with_width

BATCH_SIZE, UPLOAD_SIZE = 2**18, 2**13  # rows
OVERSAMPLE = 6  # extra rows, in case half precision has misordered them

_faiss_lock = threading.Lock()  # faiss-gpu's scratch memory serves one search


class GpuIndex:
    is_exhaustive = True

    def __init__(self, vectors: Vectors, device: torch.device) -> None:
        """The vectors must all have the same width."""
        self._vectors = torch.empty(
            (len(vectors), vectors[:1].shape[1]), dtype=torch.float16, device=device
        )
        for rows in sliced(np.arange(len(vectors)), UPLOAD_SIZE):
            self._vectors[rows[0] : rows[-1] + 1] = to_device(vectors[rows], device)
        self.uses_faiss = device.type == "cuda" and _faiss_resources() is not None

    def nearest(
        self, queries: np.ndarray, rows: range, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if not rows:
            return np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
        on_device = to_device(with_width(queries, self._vectors.shape[1]), self._vectors.device)
        found = torch.cat(self._shortlists(on_device.half(), rows, count), dim=1)
        cosines, indices = self._cosines(on_device, found).topk(min(count, found.shape[1]))
        return to_host(cosines, found.gather(1, indices))

    def nearest_older(
        self, queries: np.ndarray, oldest: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """As candidates.nearest_older, for all the queries at once and wholly on the GPU."""
        device = self._vectors.device
        own, starts = (to_device(rows, device)[:, None] for rows in (queries, oldest))
        vectors = self._vectors[own[:, 0]]

        def masked(cosines: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
            return cosines.masked_fill_((rows < starts) | (rows >= own), -torch.inf)

        # Rows at either edge are open to some queries only, so they need a mask.
        shared = range(min(oldest[-1], queries[0]), queries[0])
        parts = self._shortlists(vectors, shared, count)
        for edge in (range(oldest[0], shared.start), range(shared.stop, queries[-1] + 1)):
            for rows in _batches(edge):
                columns = torch.arange(rows.start, rows.stop, device=device)
                cosines = masked(vectors @ self._vectors[rows].T, columns)
                parts.append(columns[cosines.topk(min(count + OVERSAMPLE, len(columns))).indices])
        found = torch.cat(parts, dim=1)
        cosines = masked(self._cosines(vectors.float(), found), found)
        missing = 0, max(count - found.shape[1], 0)
        cosines, indices = functional.pad(cosines, missing, value=-torch.inf).topk(count)
        return to_host(cosines, functional.pad(found, missing).gather(1, indices))

    def _shortlists(self, queries: torch.Tensor, rows: range, count: int) -> list[torch.Tensor]:
        """The nearest of each batch of the rows."""
        search = _faiss_knn if self.uses_faiss else _torch_knn
        return [
            some.start
            + search(queries, self._vectors[some], min(count + OVERSAMPLE, some.stop - some.start))
            for some in _batches(rows)
        ]

    def _cosines(self, queries: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """Summed in full precision."""
        return (self._vectors[rows].float() @ queries[:, :, None])[:, :, 0]


def _batches(rows: range) -> list[slice]:
    return [slice(start, min(start + BATCH_SIZE, rows.stop)) for start in rows[::BATCH_SIZE]]


def _torch_knn(queries: torch.Tensor, among: torch.Tensor, count: int) -> torch.Tensor:
    return (queries @ among.T).topk(count, sorted=False).indices


def _faiss_knn(queries: torch.Tensor, among: torch.Tensor, count: int) -> torch.Tensor:
    lib = faiss()
    with _faiss_lock:
        try:
            found: torch.Tensor = lib.knn_gpu(
                _faiss_resources(), queries, among, count, metric=lib.METRIC_INNER_PRODUCT
            )[1]
        except RuntimeError as error:
            if "alloc" not in str(error).lower():
                raise
            return _torch_knn(queries, among, count)
        torch.cuda.current_stream().synchronize()
    return found


@cache
def _faiss_resources() -> Any:
    if not any(metadata.distributions(name="faiss-gpu")) or not faiss().get_num_gpus():
        return None
    import_module("faiss.contrib.torch_utils")  # lets knn_gpu take tensors, on torch's stream
    return faiss().StandardGpuResources()
