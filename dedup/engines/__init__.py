"""Where batches are worked on. Their results all come back to one process, the only writer."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from dedup.config import EngineConfig
from dedup.engines.base import Engine
from dedup.engines.local import LocalEngine

__all__ = ["Engine", "LocalEngine", "open_engine"]


@contextmanager
def open_engine(config: EngineConfig) -> Iterator[Engine]:
    if config.name == "local":
        yield LocalEngine()
        return
    from dedup.engines.ray_cluster import connect

    # Ray prints its news of lost workers, which would spoil --json.
    with redirect_stdout(sys.stderr), connect(config.address) as engine:
        yield engine
