"""Files that spare a large forum's nightly runs from reading the whole store. All can be deleted.

The store holds each file's checksum. So one that is damaged, out of date or another store's is
ignored, and made again.
"""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from xxhash import xxh3_128, xxh3_128_hexdigest

from dedup.store import Store, metadata

log = logging.getLogger(__name__)

Arrays = Mapping[str, np.ndarray]
MIN_QUESTIONS = 50_000  # questions
SUFFIX = ".dedup-cache"
ROW_HASHES = "rows"  # each stored question's id, and the hash of its raw row
QUESTION_INDEX = "roster"
INDEXES, RERANKER_INDEXES = "indexes", "reranker-indexes"


class Cache:
    def __init__(self, store: Store, folder: str | None) -> None:
        self._store = store
        self._place = store.database.place
        self._home = Path(folder).expanduser() if folder else None
        self._has_warned = False

    @property
    def folder(self) -> Path:
        file = self._store.database.file
        if file and not self._home:
            return file.with_name(file.name + SUFFIX)
        usual = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser(), "dedup")
        return (self._home or usual) / xxh3_128_hexdigest(self._place.encode())

    def load(self, name: str) -> Arrays | None:
        checksum = self._checksums().get(name)
        with suppress(OSError, SafetensorError, RuntimeError):  # the last if the user has no home
            if checksum and _checksum(raw := load_file(self._file(name))) == checksum:
                return _unpack(raw)
        return None

    def save(self, name: str, arrays: Arrays, questions: int) -> None:
        """Save the arrays, unless the forum has too few questions to need a cache."""
        if questions < MIN_QUESTIONS or not arrays:
            return self.forget(name)
        raw = _pack(arrays)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            partial = self.folder / f"partial{SUFFIX}"
            save_file(raw, partial)
            partial.replace(self._file(name))
        except (OSError, SafetensorError, RuntimeError) as error:
            if not self._has_warned:
                log.warning(
                    "Cannot write the cache (%s), so the next run will be slower. "
                    "Set store.cache to a folder that has room and can be written.",
                    error,
                )
            self._has_warned = True
            return self.forget(name, "partial")
        return self._save_checksums(self._checksums() | {name: _checksum(raw)})

    def forget(self, *names: str) -> None:
        checksums = self._checksums()
        if checksums.keys() & names:
            self._save_checksums(
                {name: sum_ for name, sum_ in checksums.items() if name not in names}
            )
        with suppress(OSError, RuntimeError):
            for name in names:
                self._file(name).unlink(missing_ok=True)

    def delete(self) -> None:
        with suppress(OSError, RuntimeError):
            for file in self.folder.glob(f"*{SUFFIX}"):
                file.unlink()
            self.folder.rmdir()

    def _file(self, name: str) -> Path:
        return self.folder / f"{name}{SUFFIX}"

    def _checksums(self) -> dict[str, str]:
        return self._store.load_metadata().cached or {}

    def _save_checksums(self, checksums: dict[str, str]) -> None:
        with self._store.writing() as db:
            metadata.save(db, cached=checksums)


def _pack(arrays: Arrays) -> dict[str, np.ndarray]:
    """Turn each array into bytes and note its type, as safetensors knows no strings or dates."""
    return {
        f"{name} {array.dtype.str}": np.ascontiguousarray(array).view(np.uint8)
        for name, array in arrays.items()
    }


def _unpack(raw: Arrays) -> Arrays:
    found = ((key.split(), data) for key, data in raw.items())
    return {name: data.view(kind) for (name, kind), data in found}


def _checksum(raw: Arrays) -> str:
    total = xxh3_128()
    for key in sorted(raw):
        total.update(f"{key} {raw[key].shape} {raw[key].dtype}".encode())
        total.update(raw[key].data)
    return total.hexdigest()
