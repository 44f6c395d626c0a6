"""Reading a plain torch Sequential from its layers, each of which calls one operator."""

from typing import Any

import torch
from torch import nn

from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers.activations import softsign
from stache_verify.network.readers.tensor import Tensor
from stache_verify.network.readers.torch_operators import OPERATORS

# A layer's attributes have the names of its operator's arguments.
_CALLS: dict[type, str] = {
    nn.Linear: "linear",
    nn.Conv1d: "conv1d",
    nn.Conv2d: "conv2d",
    nn.Conv3d: "conv3d",
    nn.ReLU: "relu",
    nn.LeakyReLU: "leaky_relu",
    nn.PReLU: "prelu",
    nn.Hardtanh: "hardtanh",
    nn.ReLU6: "hardtanh",
    nn.Tanh: "tanh",
    nn.Sigmoid: "sigmoid",
    nn.Softplus: "softplus",
    nn.Hardsigmoid: "hardsigmoid",
    nn.ELU: "elu",
    nn.SELU: "selu",
    nn.CELU: "celu",
    nn.SiLU: "silu",
    nn.GELU: "gelu",
    nn.Mish: "mish",
    nn.Hardswish: "hardswish",
    nn.LayerNorm: "layer_norm",
    nn.RMSNorm: "rms_norm",
    **dict.fromkeys((nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d), "batch_norm"),
    **{
        getattr(nn, f"{prefix}{kind}Pool{axes}d"): f"{kind.lower()}_pool{axes}d"
        for prefix in ("", "Adaptive")
        for kind in ("Max", "Avg")
        for axes in (1, 2, 3)
    },
}
_ARGUMENTS = {
    "linear": "weight bias",
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), "weight bias stride padding dilation groups"),
    "leaky_relu": "negative_slope",
    "prelu": "weight",
    "hardtanh": "min_val max_val",
    "softplus": "beta threshold",
    "elu": "alpha",
    "celu": "alpha",
    "gelu": "approximate",
    "layer_norm": "normalized_shape eps weight bias",
    "rms_norm": "normalized_shape eps weight",
    "batch_norm": "training running_mean running_var eps weight bias",
}
_OF_POOLS = "kernel_size stride padding dilation ceil_mode count_include_pad divisor_override output_size"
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
            return _call(module, _CALLS[kind], tensor)
    except (ValueError, TypeError, LookupError, RuntimeError):
        raise Unreadable(f"its {kind.__name__} does not fit its input") from None
    raise Unreadable(f"it has the layer {kind.__name__}")


def _call(module: Any, operator: str, tensor: Tensor) -> Tensor:
    for weight in module.parameters():
        if weight.dtype != torch.float32:
            raise Unreadable(f"it computes in {str(weight.dtype).removeprefix('torch.')}, not float32")
    arguments = {name: getattr(module, name) for name in _ARGUMENTS.get(operator, "").split()}
    if "_pool" in operator:
        arguments = {name: getattr(module, name) for name in _OF_POOLS.split() if hasattr(module, name)}
    if getattr(module, "padding_mode", "zeros") != "zeros":
        padding = {"pad": module._reversed_padding_repeated_twice, "mode": module.padding_mode}
        tensor, arguments["padding"] = OPERATORS["pad"]({"self": tensor, **padding}), 0
    return OPERATORS[operator]({"self": tensor, **arguments})
