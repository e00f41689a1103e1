"""A pretend CUDA device: real values on the CPU, under CUDA's rules about where a tensor is.

A tensor is on the card if its storage is tagged. That finds mixed devices and forgotten copies. It
says nothing of CUDA's kernels, streams or speed.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}


class DeviceError(Exception):
    """Not a RuntimeError, so that no fallback in the code under test can hide it."""


def _storage(tensor):
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _is_on_card(tensor):
    return getattr(_storage(tensor), "is_on_card", False)


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _put_on_card(value):
    for tensor in _tensors(value):
        _storage(tensor).is_on_card = True
    return value


class PretendGpu(TorchFunctionMode):
    operations = 0  # on the card

    def __torch_function__(self, function, types, arguments=(), named=None):
        named, name = dict(named or {}), function.__name__
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda", "is_cpu"):
            if _is_on_card(arguments[0]):
                return {"device": CUDA, "is_cuda": True, "is_cpu": False}[
                    function.__self__.__name__
                ]
        elif name in ("to", "cpu", "type_as"):
            return self._move(function, arguments, named)
        elif name == "pin_memory":
            return arguments[0]
        if name == "_parse_to" or function is torch.device:
            return function(*arguments, **named)

        inputs = _tensors((arguments, named))
        is_on_card = any(map(_is_on_card, inputs))
        if is_on_card and name not in MAY_MIX:
            self._check(name, arguments, inputs)
        if named.get("device") is not None and str(named["device"]) != "meta":
            is_on_card, named["device"] = _is_cuda(named["device"]), CPU
            result = function(*arguments, **named)
            result = result.clone() if name in ("as_tensor", "asarray") else result
        else:
            result = function(*arguments, **named)
        self.operations += is_on_card
        return _put_on_card(result) if is_on_card and name not in MAY_MIX else result

    def _check(self, name, arguments, inputs):
        if name in ("numpy", "__array__"):
            raise DeviceError("A tensor on the card cannot become an array.")
        if name in INDEXING and _is_on_card(arguments[0]):
            inputs = _tensors(arguments[2:])  # indices may be on the host
        if any(tensor.dim() and not _is_on_card(tensor) for tensor in inputs):
            raise DeviceError(f"{name} got tensors on the card and on the host.")

    def _move(self, function, arguments, named):
        source, *others = arguments
        is_on_card = _is_on_card(source) and function is not Tensor.cpu
        for target in [*others, *named.values()]:
            if isinstance(target, Tensor):
                is_on_card = _is_on_card(target)
            elif isinstance(target, str | torch.device):
                is_on_card = _is_cuda(target)
        others = [CPU if _is_cuda(value) else value for value in others]
        named = {key: CPU if _is_cuda(value) else value for key, value in named.items()}
        result = function(source, *others, **named)
        if is_on_card != _is_on_card(source) and _storage(result) is _storage(source):
            result = result.clone()
        return _put_on_card(result) if is_on_card else result
