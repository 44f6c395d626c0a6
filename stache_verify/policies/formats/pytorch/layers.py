"""Reading a live torch module with code of its own, from a real trace."""

import copy
import random
from typing import Any

import numpy as np
import torch
from torch import nn

from stache_verify.network.graph import Network, Unreadable
from stache_verify.network.readers.chain import Chain
from stache_verify.network.readers.torch_graph import read_program_graph
from stache_verify.policies.formats.pytorch.exported import program_of, quietly
from stache_verify.policies.formats.pytorch.snapshot import class_name, settings
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.arrays import Array

_PROBES = 24


def is_plain(module: nn.Module) -> bool:
    """Whether all its code is torch's own."""
    return all(class_name(type(part)).startswith("torch.nn.modules.") for part in module.modules())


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
    values = network.values(network.inputs(observation[None]).astype(np.float64))
    return values[network.output][0], max(float(np.abs(value).max()) for value in values.values())
