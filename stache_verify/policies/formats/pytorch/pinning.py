"""Which torch modules are pinned: their hash covers everything that decides their output.

The hash covers each layer's printed form, and the tensors by name. Released certificates hold such hashes, so nothing
can be added. Two modules with the same hash are therefore known to act alike only if both pass `is_pinned`.
"""

from typing import Any

import torch
from torch import nn

from stache_verify.policies.formats.pytorch.snapshot import is_altered

_FULLY_PRINTED = """
    Linear Identity Flatten Unflatten Dropout Dropout1d Dropout2d AlphaDropout Softmax LogSoftmax
    ReLU LeakyReLU PReLU RReLU ELU SELU CELU GELU SiLU Mish GLU Tanh Sigmoid LogSigmoid Softplus Softsign Threshold
    Softshrink Tanhshrink Hardshrink Hardtanh Hardswish Hardsigmoid
    LayerNorm GroupNorm BatchNorm1d BatchNorm2d AdaptiveAvgPool1d AdaptiveAvgPool2d
"""
_CONVOLUTION = {"padding_mode": "zeros"}
_AVERAGE = {"ceil_mode": False, "count_include_pad": True, "divisor_override": None}
# For each known layer: the settings that its printed form omits, and the value that each must have.
_UNPRINTED: dict[type, dict[str, Any]] = {getattr(nn, name): {} for name in _FULLY_PRINTED.split()} | {
    nn.Sequential: {},
    nn.ReLU6: {"min_val": 0, "max_val": 6},
    nn.Embedding: {"max_norm": None},
    nn.Conv1d: _CONVOLUTION,
    nn.Conv2d: _CONVOLUTION,
    nn.MaxPool1d: {"return_indices": False},
    nn.MaxPool2d: {"return_indices": False},
    nn.AvgPool1d: _AVERAGE,
    nn.AvgPool2d: _AVERAGE,
}
_BOOKKEEPING = frozenset(vars(nn.Module()))


def is_pinned(module: nn.Module) -> bool:
    return all(_is_known(part) and _has_plain_children(part) and _shows_its_tensors(part) for part in module.modules())


def is_hashed_exactly(tensor: torch.Tensor) -> bool:
    """Whether the hash fully describes the tensor. It covers float64 values but not strides, which affect rounding."""
    if tensor.is_complex() or not tensor.is_contiguous():
        return False
    return tensor.is_floating_point() or bool((tensor.double().abs() < 2**53).all())


def layer_settings(layer: nn.Module) -> dict[str, Any]:
    """Its attributes, apart from those that every module has."""
    return {name: value for name, value in vars(layer).items() if name not in _BOOKKEEPING}


def _is_known(layer: nn.Module) -> bool:
    if type(layer) not in _UNPRINTED or layer.training or is_altered(layer):
        return False
    settings = layer_settings(layer)
    if not all(map(_prints_exactly, settings.values())):
        return False
    return all(settings.get(name, value) == value for name, value in _UNPRINTED[type(layer)].items())


def _prints_exactly(setting: object) -> bool:
    """Whether `repr` identifies the setting. A NumPy number does not show its type, and a tensor is not printed."""
    if type(setting) in (tuple, list, torch.Size):
        return all(map(_prints_exactly, setting))  # type: ignore[call-overload]
    return setting is None or type(setting) in (bool, int, float, str)


def _has_plain_children(layer: nn.Module) -> bool:
    """Whether its children are named "0", "1", ... Otherwise the hash cannot tell which layer has which tensors."""
    count = len(layer) if type(layer) is nn.Sequential else 0
    return list(layer._modules) == [str(position) for position in range(count)]


def _shows_its_tensors(layer: nn.Module) -> bool:
    if layer._state_dict_hooks or layer._state_dict_pre_hooks or layer._non_persistent_buffers_set:
        return False
    return all(map(is_hashed_exactly, (*layer.parameters(recurse=False), *layer.buffers(recurse=False))))
