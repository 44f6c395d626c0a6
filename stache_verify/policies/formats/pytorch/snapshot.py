"""A frozen copy of a live torch module, its hash, and whether that hash covers everything that decides its output."""

import contextlib
import copy
import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from stache_verify.policies.digest import code_digest, digest
from stache_verify.policies.formats.patches import LIBRARIES, class_name, is_patched
from stache_verify.runtime.errors import PolicyError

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


def snapshot(module: nn.Module, without: Iterable[object] = ()) -> nn.Module:
    """A copy on the CPU in eval mode, which later training leaves alone. The objects in `without` become None in it."""
    replaced: dict[int, object] = {id(item): None for item in without}
    for part in module.modules():  # results kept from a forward pass cannot be copied while they carry gradients
        kept = [value for value in vars(part).values() if isinstance(value, torch.Tensor) and not value.is_leaf]
        replaced |= {id(tensor): tensor.detach().clone() for tensor in kept}
    try:
        with torch.no_grad():  # otherwise the copy of a TorchScript module's weights would carry gradients
            frozen = copy.deepcopy(module, replaced).cpu()
        with contextlib.suppress(NotImplementedError):  # the module of an export has its mode built in
            frozen.eval()
        return frozen
    except Exception as error:
        raise PolicyError(
            f"The module cannot be copied ({type(error).__name__}: {error}). Give a Python function that calls it."
        ) from error


def is_altered(module: nn.Module) -> bool:
    """Whether it may do something other than its class says: a hook, a replaced method, or a tensor subclass."""
    everywhere = torch.nn.modules.module
    hooks = (module._forward_hooks, module._forward_pre_hooks)
    if any(hooks) or everywhere._global_forward_hooks or everywhere._global_forward_pre_hooks:
        return True
    if isinstance(module, torch.jit.ScriptModule):  # TorchScript wraps its methods and tensors, which is no patch
        return False
    if is_patched(module):
        return True
    tensors = (*module.parameters(recurse=False), *module.buffers(recurse=False))
    return any(type(tensor) not in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)


def module_digest(module: nn.Module) -> str:
    """Hash the structure, the weights, and the code of every class that is the user's own."""
    named = sorted({**dict(module.named_buffers()), **module.state_dict()}.items())
    tensors = [
        (name, str(value.dtype), value.detach().double().numpy()) for name, value in named if torch.is_tensor(value)
    ]
    parts = [part for _, part in module.named_modules(remove_duplicate=False)]
    code = [(code_digest(type(p)), _settings(p)) for p in parts if not class_name(type(p)).startswith(LIBRARIES)]
    code += [(part.code, []) for part in parts if isinstance(part, torch.fx.GraphModule)]
    structure = [
        (type(part).__name__, len(part._modules), re.sub(r" at 0x\w+", "", part.extra_repr())) for part in parts
    ]
    return digest(structure, tensors, code)


def _settings(module: nn.Module) -> list[tuple[str, object]]:
    """Its attributes that are plain numbers or text."""
    return sorted((name, value) for name, value in vars(module).items() if type(value) in (bool, int, float, str))


def is_pinned(module: nn.Module) -> bool:
    """Whether the hash covers all that decides the module's output, so that pinned modules with one hash act alike.

    The hash has each layer's printed form, which may omit settings. Released certificates hold such hashes, so nothing
    can be added to them.
    """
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
