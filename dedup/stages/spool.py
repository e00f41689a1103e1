"""Where rows wait between reading and cleaning, so that the source is soon let go."""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress

from dedup.errors import DedupError

IN_MEMORY = 32 * 2**20


class Spool:
    """Pickled batches, in a temporary file that has no name."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self.sizes: list[int] = []  # of each batch, in bytes
        self.rows = 0

    def add(self, rows: Sequence[object]) -> None:
        if not rows:
            return
        try:
            self.sizes.append(self._file.write(pickle.dumps(rows)))
            self._file.flush()
        except OSError as error:
            raise DedupError(
                f"Cannot write a temporary file: {error.strerror}. "
                "Free some space, or set TMPDIR to a folder with room."
            ) from None
        self.rows += len(rows)

    def batches(self) -> Iterator[bytes]:
        self._file.seek(0)
        return map(self._file.read, self.sizes)

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, closing fails too and would hide the message
            self._file.close()
