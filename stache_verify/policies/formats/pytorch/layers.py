"""Reading a live torch module as a chain: from its layers if it is a plain Sequential, else from a real trace."""

import copy
import random
from typing import Any

import numpy as np
import torch
from torch import nn

from stache_verify.network.graph import Network
from stache_verify.network.readers.chain import Chain, Unreadable
from stache_verify.network.readers.torch_graph import read_program_graph
from stache_verify.network.rounding import activate
from stache_verify.policies.formats.pytorch.exported import program_of, quietly
from stache_verify.policies.formats.pytorch.snapshot import class_name, settings
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.arrays import Array

_PROBES = 24


def is_plain(module: nn.Module) -> bool:
    """Whether all its code is torch's own."""
    return all(class_name(type(part)).startswith("torch.nn.modules.") for part in module.modules())


def read_layers(module: Any, chain: Chain) -> Chain:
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
        return chain.activate("relu" if kind is nn.ReLU else "tanh")
    if kind is nn.Hardtanh:
        return chain.clip(module.min_val, module.max_val)
    if kind is nn.Flatten:
        return chain.rearrange(lambda array: module(torch.from_numpy(array)).numpy())
    if kind in (nn.Softmax, nn.LogSoftmax) and (module.dim is not None or len(chain.shape) <= 2):
        return chain.normalise(-1 if module.dim is None else module.dim, log=kind is nn.LogSoftmax)
    if kind is nn.Identity or (kind is nn.Dropout and not module.training):
        return chain
    raise Unreadable(f"it has the layer {kind.__name__}")


def trace(module: nn.Module, start: Chain) -> Chain:
    """`torch.export` follows the code on tensors without values, so it fails wherever the path depends on them.

    What it cannot see is Python's own state, which it would freeze into the graph. So a module that changes such state
    is not read, and the reading is tried against the module.
    """
    spare, example = copy.deepcopy(module), torch.zeros(start.shape, dtype=getattr(torch, start.dtype))
    before = _python_state(spare)
    try:
        with quietly(), torch.no_grad():
            spare(example.clone())
            if _python_state(spare) != before:
                raise Unreadable("its `forward` draws random numbers or keeps a state")
            program = program_of(torch.export.export(spare, (example,), strict=False))
    except Unreadable:
        raise
    except PolicyError:
        raise Unreadable("its `forward` uses operators that we do not read") from None
    except Exception:  # torch.export raises many kinds
        raise Unreadable("its `forward` cannot be traced, as when it branches on the observation") from None
    chain = read_program_graph(program, start, 0)
    _require_agreement(module, start, chain)
    return chain


def _python_state(module: nn.Module) -> object:
    numpy_state: Any = np.random.get_state()
    generators: list[object] = [random.getstate(), numpy_state[1].tobytes(), numpy_state[2]]
    for part in module.modules():
        for value in vars(part).values():
            if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
                raise Unreadable("it holds a random number generator")
            if isinstance(value, list | dict | set):
                generators.append(len(value))
    return generators, [settings(part) for part in module.modules()]


def _require_agreement(module: nn.Module, start: Chain, chain: Chain) -> None:
    network, generator = chain.network(), np.random.default_rng(0)
    for probe in range(_PROBES):
        observation: Array
        if chain.needs_whole:
            observation = generator.integers(0, network.one_hot[0] if network.one_hot else 4, start.shape)
        else:
            observation = generator.normal(size=start.shape) * 10.0 ** (probe % 3 - 1)
        observation = np.asarray(observation, start.dtype)
        scores, size = _scores(network, observation)
        try:
            with torch.no_grad():
                answer = np.asarray(module(torch.from_numpy(observation.copy()))).ravel()
            taken = int(answer[0] if chain.chosen else answer.argmax())
            agrees = scores[taken] >= scores.max() - 1e-4 * (size + 1)
        except Exception:  # the user's code
            agrees = False
        if not agrees:
            raise Unreadable("its trace does not act as the module does")


def _scores(network: Network, observation: Array) -> tuple[Array, float]:
    """In float64, with the size of the largest value on the way."""
    values = network.inputs(observation[None])[0].astype(np.float64)
    size = 0.0
    for layer in network.layers:
        values = layer.weight @ values + layer.bias
        size = max(size, float(np.abs(values).max()))
        values = activate(layer, values)
    return values, size
