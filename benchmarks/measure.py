"""The time and memory of a whole command, with every process that it starts."""

import os
import resource
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

SAMPLE_SECONDS = 0.2


class Cost(NamedTuple):
    seconds: float
    core_seconds: float
    peak_gib: float
    output: str


def measure(*words: object, cwd: Path) -> Cost:
    started, peaks, ended = time.perf_counter(), [0], threading.Event()
    command = list(map(str, words))
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True) as child:
        watcher = threading.Thread(target=_watch, args=(child.pid, peaks, ended), daemon=True)
        watcher.start()
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - started
    ended.set()
    watcher.join()
    if status:
        raise SystemExit(f"This failed: {' '.join(command)}")
    # The kernel's own record catches a spike between two samples, though only of one process.
    # It starts from our own, so it tells nothing unless it is higher.
    if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
        peaks.append(usage.ru_maxrss * 1024)
    return Cost(seconds, usage.ru_utime + usage.ru_stime, max(peaks) / 2**30, output)


def _watch(pid: int, peaks: list[int], ended: threading.Event) -> None:
    while not ended.wait(SAMPLE_SECONDS):
        with suppress(psutil.Error):
            parent = psutil.Process(pid)
            family = [parent, *parent.children(recursive=True)]
            peaks.append(sum(member.memory_info().rss for member in family))
