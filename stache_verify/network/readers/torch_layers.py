"""Reading a plain torch Sequential from its layers."""

from typing import Any

import torch
from torch import nn

from stache_verify.network.graph import Unreadable
from stache_verify.network.operations import Relu, Tanh
from stache_verify.network.readers.tensor import Tensor


def read_layers(module: Any, chain: Tensor) -> Tensor:
    kind = type(module)
    if kind is nn.Sequential:
        for layer in module:
            chain = read_layers(layer, chain)
        return chain
    if kind is nn.Linear:
        if any(tensor.dtype != torch.float32 for tensor in module.parameters()):
            raise Unreadable(f"it computes in {str(module.weight.dtype).removeprefix('torch.')}, not float32")
        return chain.linear(
            module.weight.detach().numpy(), None if module.bias is None else module.bias.detach().numpy()
        )
    if kind in (nn.ReLU, nn.Tanh):
        return chain.activate(Relu() if kind is nn.ReLU else Tanh())
    if kind is nn.Hardtanh:
        return chain.clip(module.min_val, module.max_val)
    if kind is nn.Flatten:
        return chain.rearrange(lambda array: module(torch.from_numpy(array)).numpy())
    if kind in (nn.Softmax, nn.LogSoftmax) and (module.dim is not None or len(chain.shape) <= 2):
        return chain.normalise(-1 if module.dim is None else module.dim, log=kind is nn.LogSoftmax)
    if kind is nn.Identity or (kind is nn.Dropout and not module.training):
        return chain
    raise Unreadable(f"it has the layer {kind.__name__}")
