"""Reading a torch module with custom code into a graph, by tracing it with `torch.export`."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from stache_verify.kernel.arrays import Array
from stache_verify.kernel.network.graph import Network, Unreadable
from stache_verify.kernel.network.rounding import LARGEST
from stache_verify.network.readers.branches import concatenate
from stache_verify.network.readers.tensor import Tensor
from stache_verify.network.readers.torch_graph import read_program_graph
from stache_verify.policies.formats.patches import class_name
from stache_verify.policies.formats.pytorch.eager import require_same_steps
from stache_verify.policies.formats.pytorch.exported import program_of, quietly
from stache_verify.policies.formats.pytorch.memory import require_no_memory
from stache_verify.runtime.errors import PolicyError

_PROBES = 24
_LARGEST_PROBE = 100  # the largest value tried for an input that must be a whole number


def is_plain(module: nn.Module) -> bool:
    """Whether all its code is torch's own."""
    return all(class_name(type(part)).startswith("torch.nn.modules.") for part in module.modules())


class _FromOneTensor(nn.Module):
    """Wraps a module that takes a dict, so that it takes the dict's parts flattened and joined in one tensor."""

    def __init__(self, module: nn.Module, parts: dict[str, Tensor]) -> None:
        super().__init__()
        self.module, self.forms = module, [(key, part.shape, part.dtype) for key, part in parts.items()]

    def forward(self, flat: torch.Tensor) -> Any:
        pieces = zip(flat.split([math.prod(shape) for _, shape, _ in self.forms]), self.forms, strict=True)
        return self.module({key: x.reshape(shape).to(getattr(torch, dtype)) for x, (key, shape, dtype) in pieces})


def read_traced(module: nn.Module, inputs: list[Tensor]) -> Tensor:
    keys = inputs[0].source.keys
    if not keys:
        return _trace(module, inputs[0])
    flat = concatenate([part.cast("float32").rearrange(np.ravel) for part in inputs], 0)
    return _trace(_FromOneTensor(module, dict(zip(keys, inputs, strict=True))), flat)


def _trace(module: nn.Module, start: Tensor) -> Tensor:
    """Trace the module and read the trace. Raises Unreadable unless the trace can stand for the module.

    `torch.export` runs the code on tensors without values, so it fails if the code branches on them. It misses state
    kept between calls, and paths that only real tensors take. We check for both, then compare on sample inputs.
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
    tensor = read_program_graph(program, [start], 0)
    _require_agreement(module, start, tensor)
    return tensor


def _require_agreement(module: nn.Module, start: Tensor, tensor: Tensor) -> None:
    network, generator = replace(tensor.network(), parts=()), np.random.default_rng(0)
    for probe in range(_PROBES):
        flat = generator.normal(size=start.source.flat.width) * 10.0 ** (probe % 3 - 1)
        for entries, _, most in sorted(start.source.whole, key=lambda whole: -whole.most):
            flat[entries] = generator.integers(0, min(most, _LARGEST_PROBE), len(entries), endpoint=True)
        scores, size = _scores(network, flat)
        if not size < LARGEST:  # the network is undefined at this probe, or overflows
            continue
        observation = np.asarray(flat[start.entries], start.dtype)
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
    """The graph's scores in float64, and the largest magnitude of any value computed on the way."""
    with np.errstate(all="ignore"):
        values = network.values(network.inputs(observation[None]).astype(np.float64))
    return values[network.output][0], float(np.max([np.abs(value).max() for value in values.values()]))
