"""Reading a live torch module with code of its own, from a real trace."""

import copy

import numpy as np
import torch
from torch import nn

from stache_verify.network.graph import Network, Unreadable
from stache_verify.network.readers.tensor import Tensor
from stache_verify.network.readers.torch_graph import read_program_graph
from stache_verify.policies.formats.patches import class_name
from stache_verify.policies.formats.pytorch.eager import require_same_steps
from stache_verify.policies.formats.pytorch.exported import program_of, quietly
from stache_verify.policies.formats.pytorch.memory import require_no_memory
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.arrays import Array

_PROBES = 24


def is_plain(module: nn.Module) -> bool:
    """Whether all its code is torch's own."""
    return all(class_name(type(part)).startswith("torch.nn.modules.") for part in module.modules())


def trace(module: nn.Module, start: Tensor) -> Tensor:
    """`torch.export` follows the code on tensors without values, so it fails wherever the path depends on them.

    What it cannot see is a memory, which it would freeze into the graph, and a path that only real tensors take. So a
    module with either is not read, and the reading is tried against the module.
    """
    example = torch.zeros(start.shape, dtype=getattr(torch, start.dtype))
    try:
        with quietly(), torch.no_grad():
            require_no_memory(module, example)
            program = program_of(torch.export.export(copy.deepcopy(module), (example.clone(),), strict=False))
            program.require_deterministic()
            require_same_steps(module, program, example)
    except Unreadable:
        raise
    except PolicyError:
        raise Unreadable("its `forward` uses operators that we do not read") from None
    except Exception:  # torch.export raises many kinds
        raise Unreadable("its `forward` cannot be traced, as when it branches on the observation") from None
    tensor = read_program_graph(program, start, 0)
    _require_agreement(module, start, tensor)
    return tensor


def _require_agreement(module: nn.Module, start: Tensor, tensor: Tensor) -> None:
    network, generator = tensor.network(), np.random.default_rng(0)
    for probe in range(_PROBES):
        observation: Array
        if tensor.needs_whole:
            observation = generator.integers(0, network.one_hot[0] if network.one_hot else 4, start.shape)
        else:
            observation = generator.normal(size=start.shape) * 10.0 ** (probe % 3 - 1)
        observation = np.asarray(observation, start.dtype)
        scores, size = _scores(network, observation)
        try:
            with torch.no_grad():
                answer = np.asarray(module(torch.from_numpy(observation.copy()))).ravel()
            taken = int(answer[0] if tensor.chosen else answer.argmax())
            agrees = scores[taken] >= scores.max() - 1e-4 * (size + 1)
        except Exception:  # the user's code
            agrees = False
        if not agrees:
            raise Unreadable("its trace does not act as the module does")


def _scores(network: Network, observation: Array) -> tuple[Array, float]:
    """In float64, with the size of the largest value on the way."""
    values = network.values(network.inputs(observation[None]).astype(np.float64))
    return values[network.output][0], max(float(np.abs(value).max()) for value in values.values())
