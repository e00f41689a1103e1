"""Files that spare a large forum's nights from reading the whole store. All can be deleted.

The store holds each file's checksum. So one that is damaged, out of date or another store's is
passed over, and made again.
"""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy
from xxhash import xxh3_128_hexdigest

from dedup.store import Store, memory

log = logging.getLogger(__name__)

Arrays = Mapping[str, np.ndarray]
WORTH_CACHING = 50_000  # questions
SUFFIX = ".dedup-cache"
SEEN = "rows"  # each stored question's id, and its raw row's mark
ROSTER = "roster"
INDEXES = "indexes"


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
        with suppress(OSError, RuntimeError):  # the latter if the user has no home
            if checksum and xxh3_128_hexdigest(data := self._file(name).read_bytes()) == checksum:
                return _unpack(data)
        return None

    def save(self, name: str, arrays: Arrays, questions: int) -> None:
        """For a forum of so many questions, which may be too few to need it."""
        if questions < WORTH_CACHING or not arrays:
            return self.forget(name)
        data = _pack(arrays)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            partial = self.folder / f"partial{SUFFIX}"
            partial.write_bytes(data)
            partial.replace(self._file(name))
        except (OSError, RuntimeError) as error:
            if not self._has_warned:
                log.warning(
                    "Cannot write the cache (%s), so the next run will be slower. "
                    "Set store.cache to a folder that has room and can be written.",
                    error,
                )
            self._has_warned = True
            return self.forget(name, "partial")
        return self._remember(self._checksums() | {name: xxh3_128_hexdigest(data)})

    def forget(self, *names: str) -> None:
        checksums = self._checksums()
        if checksums.keys() & names:
            self._remember({name: sum_ for name, sum_ in checksums.items() if name not in names})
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
        if not self._store.exists():
            return {}
        with self._store.reading() as db:
            return memory.recall(db).cached or {}

    def _remember(self, checksums: dict[str, str]) -> None:
        with self._store.writing() as db:
            memory.remember(db, cached=checksums)


def _pack(arrays: Arrays) -> bytes:
    """safetensors knows no strings or dates, so each array goes as bytes, under its type."""
    raw = {
        f"{name} {array.dtype.str}": np.ascontiguousarray(array).view(np.uint8)
        for name, array in arrays.items()
    }
    return safetensors.numpy.save(raw)


def _unpack(data: bytes) -> Arrays:
    found = ((key.split(), raw) for key, raw in safetensors.numpy.load(data).items())
    return {name: raw.view(kind) for (name, kind), raw in found}
