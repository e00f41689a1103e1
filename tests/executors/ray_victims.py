"""The command, as for a large forum, with one Ray worker killed part-way through each stage."""

import os
import signal
from itertools import count
from pathlib import Path

import ray

from dedup.cli import main
from dedup.executors import ray as executor
from tests.job.victim import pretend_large

stages, spread = count(), executor._map


def spread_with_a_death(workers, work, batches):
    if not (batches := list(batches)):  # the forum has no replies to clean
        return iter(())
    stage = next(stages)
    nodes, killed = (Path(f"{name}-{stage}").resolve() for name in ("nodes", "killed"))

    def risky(batch):
        with nodes.open("a") as file:
            print(ray.get_runtime_context().get_node_id(), file=file)
        if len(nodes.read_text().split()) >= 3 and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return work(batch)

    return spread(workers, risky, batches)


if __name__ == "__main__":
    pretend_large(setattr)
    executor._map = spread_with_a_death
    main()
