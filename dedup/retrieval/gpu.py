"""Exact search on a GPU, in half precision: by faiss-gpu where that is installed, else by torch."""

import threading
from functools import cache
from importlib import import_module, metadata
from typing import Any

import numpy as np
import torch

from dedup.io.batches import sliced
from dedup.models.device import to_device, to_host
from dedup.retrieval.flat import faiss
from dedup.retrieval.vectors import Vectors, with_width

BATCH_SIZE, UPLOAD_SIZE = 2**18, 2**13  # rows
OVERSAMPLE = 6  # extra rows, in case half precision has misordered them

_faiss_lock = threading.Lock()  # faiss-gpu's scratch memory serves one search
_faiss_failed = threading.Event()  # once it has failed to allocate that, another search may crash


class GpuIndex:
    is_exhaustive = True

    def __init__(self, vectors: Vectors, device: torch.device) -> None:
        """The vectors must all have the same width."""
        self._vectors = torch.empty(
            (len(vectors), vectors[:1].shape[1]), dtype=torch.float16, device=device
        )
        for rows in sliced(np.arange(len(vectors)), UPLOAD_SIZE):
            self._vectors[rows[0] : rows[-1] + 1] = to_device(vectors[rows], device)

    def nearest(
        self, queries: np.ndarray, rows: range, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if not rows:
            return np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
        on_device = to_device(with_width(queries, self._vectors.shape[1]), self._vectors.device)
        shortlists = []
        for start in rows[::BATCH_SIZE]:
            among = self._vectors[start : min(start + BATCH_SIZE, rows.stop)]
            shortlists.append(
                start + _knn(on_device.half(), among, min(count + OVERSAMPLE, len(among)))
            )
        found = torch.cat(shortlists, dim=1)
        cosines = (self._vectors[found].float() @ on_device[:, :, None])[:, :, 0]
        cosines, indices = cosines.topk(min(count, found.shape[1]))
        return to_host(cosines, found.gather(1, indices))


def _knn(queries: torch.Tensor, among: torch.Tensor, count: int) -> torch.Tensor:
    """Return each query's nearest rows. Each process looks for faiss-gpu itself."""
    with _faiss_lock:
        if queries.is_cuda and not _faiss_failed.is_set() and (resources := _faiss_resources()):
            try:
                metric = faiss().METRIC_INNER_PRODUCT
                found: torch.Tensor = faiss().knn_gpu(
                    resources, queries, among, count, metric=metric
                )[1]
                torch.cuda.current_stream().synchronize()
                return found
            except RuntimeError as error:
                if "alloc" not in str(error).lower():
                    raise
                _faiss_failed.set()
    return (queries @ among.T).topk(count, sorted=False).indices


@cache
def _faiss_resources() -> Any:
    if not any(metadata.distributions(name="faiss-gpu")) or not faiss().get_num_gpus():
        return None
    # This replaces knn_gpu by one that takes tensors, so it must come before that is looked up.
    import_module("faiss.contrib.torch_utils")
    return faiss().StandardGpuResources()
