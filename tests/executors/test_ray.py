"""Runs on a Ray cluster of two nodes, against one in a single process."""

import json
import secrets
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.executors import ray_nodes
from tests.job.victim import pretend_large
from tests.support import ROOT, configure, refusal
from tests.toy_forum import toy_forum

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("ray"), reason="no Ray")]


@pytest.fixture
def cluster(monkeypatch):
    """Its address."""
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    for name, value in (ray_nodes.ON_LOOPBACK | token | {"PYTHONPATH": str(ROOT)}).items():
        monkeypatch.setenv(name, value)
    command = [sys.executable, "-m", "tests.executors.ray_nodes"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as nodes:
        yield nodes.stdout.readline().decode().strip()


def run_apart(url, *program):
    """Ray reads its settings on import, and hooks into the process that it runs in."""
    command = [sys.executable, "-m", *program, "run", url, "--engine", "ray", "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def test_the_same_pairs_as_one_process_even_if_workers_are_killed(
    cluster, new_database, monkeypatch
):
    def forum():
        return toy_forum(new_database("sqlite"), 400, with_bodies=True)[0]

    configure(f"match.batch_size = 50\nengine.address = '{cluster}'")
    alone, spread = forum(), forum()
    alone.run("--device", "cpu")
    assert run_apart(spread.url, "dedup")["pairs_scored"] > 3000
    assert (spread.pairs(), spread.clusters()) == (alone.pairs(), alone.clusters())

    pretend_large(monkeypatch.setattr)
    alone, spread = forum(), forum()
    alone.run("--device", "cpu")
    run_apart(spread.url, "tests.executors.ray_victims")
    assert (spread.pairs(), spread.clusters()) == (alone.pairs(), alone.clusters())
    for stage in range(3):  # cleaning, encoding, and search with reranking
        nodes = Path(f"nodes-{stage}").read_text().split()
        assert Path(f"killed-{stage}").exists()
        assert len(set(nodes)) == 2


ON_GPUS = """
import json, os, pathlib, sys
from dedup.executors import ray as executor

def work(batch):
    if batch == 3 and not os.path.exists(killed):
        pathlib.Path(killed).touch()
        os._exit(1)
    return os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()

killed, executor.WORKERS_PER_GPU = os.path.abspath("killed"), 2
with executor.connect(sys.argv[1]):
    stages = [list(executor.map_on_gpus(work, range(size))) for size in (6, 3)]
pathlib.Path("stages").write_text(json.dumps(stages))
"""


def test_workers_share_a_gpu_survive_a_death_and_free_it_for_the_next_stage(cluster):
    subprocess.run([sys.executable, "-c", ON_GPUS, cluster], check=True, timeout=600)
    first, second = json.loads(Path("stages").read_text())
    assert Path("killed").exists()
    assert [batch for batch, _ in first] == list(range(6))
    assert {gpu for _, (gpu, _) in first + second} == {"0"}
    assert len({process for _, (_, process) in second}) == 2


def test_a_cluster_that_cannot_be_used(lite):
    assert "set address" in refusal("run", lite.url, "--engine", "ray")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        configure(f"engine.address = '127.0.0.1:{closed.getsockname()[1]}'")
        assert "Cannot reach Ray" in refusal("run", lite.url, "--engine", "ray", status=1)
    assert lite.tables() == ["questions"]
