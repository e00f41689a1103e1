"""The GPU path, on a pretend device. test_cuda.py needs a real one."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dedup.executors import local, map_serially
from dedup.models import device, distilled
from dedup.models.transformer import SentenceEncoder
from dedup.retrieval import gpu
from tests.pretend_gpu import CUDA, DeviceError, PretendGpu
from tests.support import EXAMPLE_CLUSTERS, Forum, configure, facts, refusal, write_csv
from tests.toy_forum import close, toy_forum
from tests.toy_pairs import labelled_pairs

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nMore advice."


@pytest.fixture(autouse=True)
def _card(monkeypatch):
    """What torch.cuda says of a card that has 1 GiB free, out of 80."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (2**30, 80 * 2**30))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(synchronize=list))
    # torch's modes hold for one thread.
    monkeypatch.setattr(local.LocalExecutor, "map_tensors", staticmethod(map_serially))
    device._gpu_fault.cache_clear()
    device._batch_factor.cache_clear()
    yield
    device._gpu_fault.cache_clear()
    device._batch_factor.cache_clear()
    gpu._faiss_failed.clear()


@contextmanager
def on_card():
    with PretendGpu() as card:
        yield
    assert card.operations > 20  # or it was the CPU that did the work


def assert_agree(found, expected, tolerance):
    """Half precision may change which weak pairs are stored, but no strong one."""
    strong = [pair for pair, score in expected.items() if score > 0.3]
    assert strong
    assert [found[pair] for pair in strong] == pytest.approx(
        [expected[pair] for pair in strong], abs=tolerance
    )


@pytest.mark.parametrize("model", ["cnn", "blstm"])
def test_run_and_similar(model, lite, new_database):
    on_cpu, question = Forum(new_database("sqlite")), "I have forgotten my password"
    on_cpu.run("--model", model, "--device", "cpu")
    with on_card():
        assert lite.run("--model", model)["device"] == "cuda"
    assert_agree(lite.pairs(), on_cpu.pairs(), 0.01)
    with on_card():
        found = lite.do("similar", question).stdout
    configure("match.device = 'cpu'")
    assert found.splitlines()[:2] == on_cpu.do("similar", question).stdout.splitlines()[:2]


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--reranker", "--model"])
def test_a_transformer(flag, lite, new_database, tiny_transformer):
    on_cpu = Forum(new_database("sqlite"))
    configure("match.shortcuts = false")
    on_cpu.run(flag, tiny_transformer, "--device", "cpu")
    configure("")
    with on_card():
        assert lite.run(flag, tiny_transformer)["arithmetic"] == "fp16"
        lite.do("similar", "I have forgotten my password")
    assert_agree(lite.pairs(), on_cpu.pairs(), 0.05)


@pytest.mark.slow
def test_adapting_to_a_forum(new_database, tiny_transformer):
    configure(f"train.teacher = '{tiny_transformer}'")
    forum, closures = toy_forum(new_database("sqlite"), 300, with_bodies=True)
    forum.run("--device", "cpu")
    close(forum, closures)
    with on_card():
        assert facts("train", "--out", "model", "--store", forum.url)["steps"]
        assert forum.run("--model", "model")["device"] == "cuda"


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["cnn", "multi-input-cnn"])
def test_training_from_pairs(recipe, lite, tiny_transformer):
    sizes = "vector_size = 8\nvector_epochs = 1\nfilters = 8" if recipe != "cnn" else ""
    configure(f"[train]\nteacher = '{tiny_transformer}'\nepochs = 1\n{sizes}")
    write_csv("pairs.csv", list(labelled_pairs(200, seed=0)))
    with on_card():
        facts("train", "--recipe", recipe, "--pairs", "pairs.csv", "--out", "model")
        assert lite.run("--model", "model")["device"] == "cuda"


@pytest.mark.parametrize(
    ("module", "function", "fault", "cause"),
    [
        (distilled, "to_device", lambda values, _: torch.as_tensor(values), "and on the host"),
        (gpu, "to_host", lambda *tensors: [part.numpy() for part in tensors], "become an array"),
    ],
    ids=["no upload", "no download"],
)
def test_a_planted_fault_is_found(lite, monkeypatch, module, function, fault, cause):
    monkeypatch.setattr(module, function, fault)
    with PretendGpu(), pytest.raises(DeviceError, match=cause):
        lite.do("run", lite.url)
        lite.do("similar", "I have forgotten my password")


def test_a_card_that_torch_has_no_kernels_for(lite, monkeypatch):
    def fail(*_):
        raise RuntimeError(NO_KERNEL)

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    with monkeypatch.context() as patch, PretendGpu():
        patch.setattr(torch.Tensor, "__matmul__", fail)
        assert "no kernel image" in refusal("run", lite.url, "--device", "cuda")
    assert not device.uses_gpu()
    result = lite.do("run", lite.url)
    assert "Using the CPU" in result.stderr
    assert "no kernel image" in result.stderr
    assert lite.groups() == EXAMPLE_CLUSTERS


def test_batches_are_sized_by_the_free_memory():
    assert device.device_batch_size(100, CUDA) == 200


@pytest.mark.slow
def test_a_transformers_batches_are_halved(tiny_transformer, monkeypatch):
    encoder = SentenceEncoder(str(tiny_transformer), torch.device("cpu"), None)
    texts = [pair["text1"] for pair in labelled_pairs(20, seed=0)]
    expected, roomy = encoder.encode(texts), encoder.network.encode

    def cramped(batch, **options):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return roomy(batch, **options)

    monkeypatch.setattr(encoder.network, "encode", cramped)
    np.testing.assert_allclose(encoder.encode(texts), expected, atol=1e-5)


@pytest.mark.parametrize("has_memory", [True, False])
def test_faiss_gpu_is_set_up_before_its_first_search_and_left_once_it_fails(
    monkeypatch, has_memory
):
    """As in a Ray worker, the process that searches has not built the index."""
    vectors, calls = np.eye(8, dtype=np.float32), []

    def knn_gpu(resources, queries, among, count, metric):
        calls.append(resources)
        if not has_memory:
            raise RuntimeError("StandardGpuResources: alloc fail type TemporaryMemoryBuffer")
        return (queries @ among.T).topk(count)

    def set_up():
        faiss.knn_gpu = knn_gpu
        return "resources"

    with PretendGpu():
        index = gpu.GpuIndex(vectors, CUDA)
        faiss = SimpleNamespace(knn_gpu=None, METRIC_INNER_PRODUCT=0)
        monkeypatch.setattr(gpu, "faiss", lambda: faiss)
        monkeypatch.setattr(gpu, "_faiss_resources", set_up)
        for _ in range(2):
            assert index.nearest(vectors, range(8), 1)[1].ravel().tolist() == list(range(8))
    assert calls == ["resources"] * (2 if has_memory else 1)
