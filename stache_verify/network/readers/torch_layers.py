"""Reading a plain torch Sequential from its layers, each of which calls one operator."""

from typing import Any

import torch
from torch import nn

from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers.activations import softsign
from stache_verify.network.readers.tensor import Tensor
from stache_verify.network.readers.torch_operators import OPERATORS

_OF_POOLS = "kernel_size stride padding dilation ceil_mode count_include_pad divisor_override output_size"
# For each layer: the name of its operator, then the layer's attributes that are passed to it under the same names.
_CALLS: dict[type, str] = {
    nn.Linear: "linear weight bias",
    **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d), "convolution weight bias stride padding dilation groups"),
    **{kind: kind.__name__.lower() for kind in (nn.ReLU, nn.Tanh, nn.Sigmoid, nn.SELU, nn.SiLU, nn.Mish)},
    nn.Hardsigmoid: "hardsigmoid",
    nn.Hardswish: "hardswish",
    nn.LeakyReLU: "leaky_relu negative_slope",
    nn.PReLU: "prelu weight",
    **dict.fromkeys((nn.Hardtanh, nn.ReLU6), "hardtanh min_val max_val"),
    nn.Softplus: "softplus beta threshold",
    nn.ELU: "elu alpha",
    nn.CELU: "celu alpha",
    nn.GELU: "gelu approximate",
    nn.LayerNorm: "layer_norm normalized_shape eps weight bias",
    nn.RMSNorm: "rms_norm normalized_shape eps weight",
    **dict.fromkeys(
        (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d), "batch_norm training running_mean running_var eps weight bias"
    ),
    **{
        getattr(nn, f"{prefix}{kind}Pool{axes}d"): f"{kind.lower()}_pool{axes}d {_OF_POOLS}"
        for prefix in ("", "Adaptive")
        for kind in ("Max", "Avg")
        for axes in (1, 2, 3)
    },
}
_REARRANGING = (nn.Flatten, nn.Unflatten)
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)


def read_layers(module: Any, tensor: Tensor) -> Tensor:
    kind = type(module)
    if kind is nn.Sequential:
        for layer in module:
            tensor = read_layers(layer, tensor)
        return tensor
    if kind is nn.Identity or (kind in _DROPOUTS and not module.training):
        return tensor
    if kind is nn.Softsign:
        return softsign(tensor)
    if kind in (nn.Softmax, nn.LogSoftmax) and (module.dim is not None or len(tensor.shape) <= 2):
        return tensor.normalise(-1 if module.dim is None else module.dim, log=kind is nn.LogSoftmax)
    try:
        if kind in _REARRANGING:
            return tensor.rearrange(lambda array: module(torch.from_numpy(array)).numpy())
        if kind in _CALLS and not getattr(module, "return_indices", False):
            return _call(module, tensor, *_CALLS[kind].split())
    except (ValueError, TypeError, LookupError, RuntimeError):
        raise Unreadable(f"its {kind.__name__} does not fit its input") from None
    raise Unreadable(f"it has the layer {kind.__name__}")


def _call(module: Any, tensor: Tensor, operator: str, *names: str) -> Tensor:
    for weight in module.parameters():
        if weight.dtype != torch.float32:
            raise Unreadable(f"it computes in {str(weight.dtype).removeprefix('torch.')}, not float32")
    is_pool = "_pool" in operator  # each kind of pool has only some of `_OF_POOLS`
    arguments = {name: getattr(module, name) for name in names if not is_pool or hasattr(module, name)}
    if getattr(module, "padding_mode", "zeros") != "zeros":
        padding = {"pad": module._reversed_padding_repeated_twice, "mode": module.padding_mode}
        tensor, arguments["padding"] = OPERATORS["pad"]({"self": tensor, **padding}), 0
    return OPERATORS[operator]({"self": tensor, **arguments})
