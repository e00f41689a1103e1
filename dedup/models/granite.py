"""granite on a CPU: its network, a ModernBERT, as a graph for ONNX Runtime.

The graph is built from the published weights at each start, so there is no conversion to wait
for or to cache. Each text runs by itself, so its embedding never depends on its neighbours.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from tokenizers import Tokenizer

from dedup.models import hub

FILES = hub.CONFIG, hub.MODULES, hub.POOLING, hub.TOKENIZER, hub.WEIGHTS
FILES_DIGEST = "dd2c14040f1ac6120098d3c8f9d3986e"
WEIGHTS_SHA256 = (
    "e69a115181ea31294182ecf0ef60ec14ffb47c2c8efd2393a759302fd4684535"  # of its tensors
)
UNRELATED_COSINE = 0.7
MAX_TOKENS = 256  # a passage has more only if it is a log, or in another script

LAYERS, WIDTH, HEADS = 12, 384, 12
GLOBAL_EVERY, WINDOW = 3, 64  # in the other layers, a token attends to so many on either side
ROTARY_BASES = {"global": 80_000, "local": 10_000}
EMBEDDINGS = "embeddings.tok_embeddings.weight"
# x86 processors without VNNI add two products in 16 bits, which larger weights would overflow.
MAX_WEIGHT = 64
OPSETS, IR_VERSION = {"": 23, "com.microsoft": 1}, 11


def is_granite(folder: Path) -> bool:
    """Whether the folder holds the very files of the pinned revision."""
    files = [folder / name for name in FILES]
    return all(file.exists() for file in files) and hub.digest(files) == FILES_DIGEST


class Granite:
    """Embeds texts in fp32, or in int8 once `is_int8` is set."""

    is_int8 = False

    def __init__(self, folder: Path) -> None:
        _onnxruntime()  # a missing package should stop a run before it writes
        import_module("onnx")
        self._weights = safetensors.torch.load((folder / hub.WEIGHTS).read_bytes())
        self._tokenizer = Tokenizer.from_file(str(folder / hub.TOKENIZER))
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._sessions: dict[bool, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A session cannot be sent to another process, so that one starts its own."""
        return vars(self) | {"_sessions": {}}

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each text. The texts are shared among torch's threads."""
        if self.is_int8 not in self._sessions:
            self._sessions[self.is_int8] = self._start_session()
        tokens = [encoded.ids for encoded in self._tokenizer.encode_batch_fast(list(texts))]
        pool = ThreadPoolExecutor(torch.get_num_threads())
        try:
            return np.reshape(list(pool.map(self._embed, tokens)), (len(texts), WIDTH))
        finally:
            pool.shutdown(cancel_futures=True)

    def _embed(self, tokens: list[int]) -> np.ndarray:
        inputs = {"tokens": self._weights[EMBEDDINGS][None, tokens].float().numpy()}
        vector: np.ndarray = self._sessions[self.is_int8].run(None, inputs)[0][0, 0]
        return np.asarray(vector / np.sqrt(np.square(vector).sum()))

    def _start_session(self) -> Any:
        options = _onnxruntime().SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3  # errors only, as cron mails whatever is printed
        graph = _Graph(self._weights, self.is_int8).to_bytes()
        return _onnxruntime().InferenceSession(graph, options, ["CPUExecutionProvider"])


def _onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports its use to Microsoft
    return import_module("onnxruntime")


class _Graph:
    """Builds the graph from one text's token vectors to its embedding.

    Each method adds nodes, and returns the name of their output.
    """

    def __init__(self, weights: dict[str, torch.Tensor], is_int8: bool) -> None:
        self._onnx, self._weights, self._is_int8 = import_module("onnx"), weights, is_int8
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def to_bytes(self) -> bytes:
        states = self._norm("tokens", "embeddings.norm")
        for layer in range(LAYERS):
            states = self._feed_forward(self._attend(states, layer), layer)
        output = self._norm(states, "final_norm")

        helper, real = self._onnx.helper, self._onnx.TensorProto.FLOAT
        inputs = [helper.make_tensor_value_info("tokens", real, [1, "length", WIDTH])]
        outputs = [helper.make_tensor_value_info(output, real, [1, 1, WIDTH])]
        graph = helper.make_graph(self._nodes, "granite", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return bytes(model.SerializeToString())

    def _attend(self, states: str, layer: int) -> str:
        name, is_local = f"layers.{layer}.attn", layer % GLOBAL_EVERY > 0
        normed = self._norm(states, f"{name}_norm") if layer else states
        queries, keys, values = self._linear(normed, f"{name}.Wqkv", parts=3)
        base = ROTARY_BASES["local" if is_local else "global"]
        queries, keys = self._rotate(queries, base), self._rotate(keys, base)
        if (kept := _tokens_needed(layer)) < MAX_TOKENS:
            states, queries = (self._op("Slice", x, [0], [kept], [1]) for x in (states, queries))
        mask = [self._window(queries, keys)] if is_local else []
        mixed = self._op(
            "Attention", queries, keys, values, *mask, q_num_heads=HEADS, kv_num_heads=HEADS
        )
        return self._op("Add", states, *self._linear(mixed, f"{name}.Wo"))

    def _feed_forward(self, states: str, layer: int) -> str:
        name = f"layers.{layer}.mlp"
        inputs, gates = self._linear(self._norm(states, f"{name}_norm"), f"{name}.Wi", parts=2)
        hidden = self._op("Mul", self._op("Gelu", inputs), gates)
        return self._op("Add", states, *self._linear(hidden, f"{name}.Wo", scale_by_token=True))

    def _linear(
        self, inputs: str, name: str, parts: int = 1, scale_by_token: bool = False
    ) -> list[str]:
        """Apply a linear layer, whose output is wanted in so many equal parts.

        In int8, all of a text's activations share one scale, unless `scale_by_token`. The
        feed-forward outputs need that: a few tokens have huge values there.
        """
        matrices = np.hsplit(self._weight(name).T, parts)
        if not self._is_int8:
            return [self._op("MatMul", inputs, matrix) for matrix in matrices]
        scales = [np.abs(matrix).max(0) / MAX_WEIGHT for matrix in matrices]
        rounded = [np.rint(m / s).astype(np.int8) for m, s in zip(matrices, scales, strict=True)]
        if scale_by_token:
            largest = self._op("ReduceMax", self._op("Abs", inputs), [-1])
            step, zero = self._op("Div", largest, np.float32(127)), self._constant(np.uint8(128))
            steps = self._op("QuantizeLinear", self._op("Div", inputs, step), np.float32(1), zero)
        else:
            steps, step, zero = self._quantized(inputs)
        return [
            self._op("com.microsoft:MatMulIntegerToFloat", steps, matrix, step, scale, zero)
            for matrix, scale in zip(rounded, scales, strict=True)
        ]

    def _quantized(self, inputs: str) -> list[str]:
        """Round to uint8. The outputs are the integers, their scale and their zero point."""
        outputs = [f"{inputs}.{part}" for part in ("steps", "step", "zero")]
        self._nodes.append(self._onnx.helper.make_node("DynamicQuantizeLinear", [inputs], outputs))
        return outputs

    def _rotate(self, inputs: str, base: int) -> str:
        """Add the tokens' positions, by rotary embedding."""
        pairs = WIDTH // HEADS // 2
        angles = np.arange(MAX_TOKENS)[None, :, None] * base ** -(np.arange(pairs) / pairs)
        tables = (
            self._op("Slice", wave(angles).astype(np.float32), [0], self._length(inputs), [1])
            for wave in (np.cos, np.sin)
        )
        return self._op("RotaryEmbedding", inputs, *tables, num_heads=HEADS)

    def _window(self, queries: str, keys: str) -> str:
        """Make the mask of a local layer."""
        places = np.arange(MAX_TOKENS)
        mask = np.where(abs(places[:, None] - places) <= WINDOW, 0, -1e9).astype(np.float32)
        ends = self._op("Concat", self._length(queries), self._length(keys), axis=0)
        return self._op("Slice", mask, [0, 0], ends)

    def _length(self, inputs: str) -> str:
        return self._op("Shape", inputs, start=1, end=2)

    def _norm(self, inputs: str, name: str) -> str:
        return self._op("LayerNormalization", inputs, self._weight(name))

    def _weight(self, name: str) -> np.ndarray:
        return self._weights[f"{name}.weight"].float().numpy()

    def _op(self, operator: str, *inputs: Any, **attributes: int) -> str:
        """Add one node. An input that is no node's name is a constant."""
        names = [part if isinstance(part, str) else self._constant(part) for part in inputs]
        domain, _, kind = operator.rpartition(":")
        output = f"node{len(self._nodes)}"
        node = self._onnx.helper.make_node(kind, names, [output], domain=domain, **attributes)
        self._nodes.append(node)
        return output

    def _constant(self, values: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(values), name))
        return name


def _tokens_needed(layer: int) -> int:
    """How many of a layer's outputs can still reach the first token, which is the embedding."""
    later = range(layer + 1, LAYERS)
    return MAX_TOKENS if any(n % GLOBAL_EVERY == 0 for n in later) else 1 + WINDOW * len(later)
