"""A pretended second device, `cpu:1`, with a GPU's rules: its tensors never meet the host's."""

from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE, HOST = torch.device("cpu", 1), torch.device("cpu")
_MAY_MIX = {"__getitem__", "copy_", "__set__", "_has_compatible_shallow_copy_type"}


def _place(tensor):
    """None for what autograd made, which follows the forward pass."""
    return getattr(tensor.untyped_storage(), "place", None)


def _placed(result, place):
    for each in tree_leaves(result):
        if isinstance(each, Tensor) and place:
            each.untyped_storage().place = place
    return result


class _Rules(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        given = [each for each in tree_leaves([args, kwargs]) if isinstance(each, Tensor)]
        own = _place(given[0]) if given else HOST
        if func == Tensor.device.__get__:
            return own or DEVICE
        if func in (
            Tensor.is_cuda.__get__,
            Tensor.is_cpu.__get__,
        ):  # so that CUDA's paths are taken
            return (own != HOST) == (func == Tensor.is_cuda.__get__)
        if name == "backward":  # so that the rules hold in our own backward functions too
            with self:
                return torch.autograd.graph._engine_run_backward(
                    args[:1], (torch.ones_like(args[0]),), False, False, (), True, True
                )
        if name in ("numpy", "__array__") and own == DEVICE:
            raise TypeError("a tensor of the device was read as an array")
        asked = [each for each in [*args, kwargs.get("device")] if isinstance(each, torch.device)]
        if name == "cpu" or (name == "to" and asked):
            target = asked[0] if asked else HOST
            moved = func(*args, **kwargs)
            return moved if own == target else _placed(moved.clone(), target)
        places = {_place(each) for each in given if each.ndim} - {None}
        if name == "__setitem__":  # a GPU takes indices from the host, and copies to a plain slice
            places = {own}
        if len(places) > 1 and name not in _MAY_MIX:
            raise RuntimeError(f"{name} got tensors of two devices")
        result = func(*args, **kwargs)
        if name in _MAY_MIX or name == "__get__":
            return _placed(result, own)
        return _placed(result, asked[0] if asked else next(iter(places), own))


@contextmanager
def second_device():
    plain = torch.from_numpy
    with (
        mock.patch("torch.from_numpy", lambda array: _placed(plain(array), HOST)),
        mock.patch("torch.cpu._is_avx512_bf16_supported", return_value=True),
        _Rules(),
    ):
        yield DEVICE
