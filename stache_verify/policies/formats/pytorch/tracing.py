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
from stache_verify.network.evaluation import graph_inputs
from stache_verify.network.readers.branches import concatenate
from stache_verify.network.readers.tensor import Tensor
from stache_verify.network.readers.torch_graph import read_program_graph
from stache_verify.network.remembered import held_at, network_to
from stache_verify.policies.formats.pytorch.eager import require_same_steps
from stache_verify.policies.formats.pytorch.exported import program_of, quietly
from stache_verify.policies.formats.pytorch.hidden_state import require_stateless
from stache_verify.policies.formats.pytorch.scripts import has_script
from stache_verify.runtime.errors import PolicyError

_PROBES = 24
_LARGEST_PROBE = 100  # the largest value tried for an input that must be a whole number


class _FromOneTensor(nn.Module):
    """Wraps a module that takes a dict, so that it takes the dict's parts flattened and joined in one tensor."""

    def __init__(self, module: nn.Module, parts: dict[str, Tensor]) -> None:
        super().__init__()
        self.module, self.forms = module, [(key, part.shape, part.dtype) for key, part in parts.items()]

    def forward(self, flat: torch.Tensor, *states: torch.Tensor) -> Any:
        pieces = zip(flat.split([math.prod(shape) for _, shape, _ in self.forms]), self.forms, strict=True)
        parts = {key: x.reshape(shape).to(getattr(torch, dtype)) for x, (key, shape, dtype) in pieces}
        return self.module(parts, *states)


class _Opaque(nn.Module):
    """Hides a module from `torch.export`, which then takes its weights for constants, and lets it set its buffers."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.call = module.__call__

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(*inputs)


def read_traced(module: nn.Module, inputs: list[Tensor]) -> Tensor:
    """`inputs` are the observation or its parts, and then any memory."""
    keys = inputs[0].source.keys
    if not keys:
        return _trace(module, inputs)
    parts, states = inputs[: len(keys)], inputs[len(keys) :]
    flat = concatenate([part.cast("float32").rearrange(np.ravel) for part in parts], 0)
    return _trace(_FromOneTensor(module, dict(zip(keys, parts, strict=True))), [flat, *states])


def _trace(module: nn.Module, inputs: list[Tensor]) -> Tensor:
    """Trace the module and read the trace. Raises Unreadable unless the trace can stand for the module.

    `torch.export` runs the code on tensors without values, so it fails if the code branches on them. It misses state
    kept between calls, and paths that only real tensors take. We check for both, then compare on sample inputs.
    """
    example = [torch.zeros(tensor.shape, dtype=getattr(torch, tensor.dtype)) for tensor in inputs]
    has_memory = len(inputs) > 1
    try:
        with quietly(), torch.no_grad(), torch.jit.optimized_execution(False):
            require_stateless(module, example)
            spare = _Opaque(copy.deepcopy(module)) if has_memory or has_script(module) else copy.deepcopy(module)
            exported = torch.export.export(spare, tuple(tensor.clone() for tensor in example), strict=False)
            program = program_of(exported)
            program.require_deterministic()
            require_same_steps(module, program, example)
            if has_memory and program.writes_in_place:  # have torch rewrite each write as a step to a new tensor
                program = program_of(exported.run_decompositions({}))
    except Unreadable:
        raise
    except PolicyError:
        raise Unreadable("its `forward` uses operators that we do not read") from None
    except Exception:  # torch.export raises many kinds
        raise Unreadable("its `forward` cannot be traced, as when it branches on the observation") from None
    tensor = read_program_graph(program, inputs, 0)
    _require_agreement(module, inputs, tensor)
    return tensor


def _require_agreement(module: nn.Module, inputs: list[Tensor], tensor: Tensor) -> None:
    """Raise Unreadable unless, on seeded inputs, the module's best action also has about the graph's best score."""
    (start, *states), generator = inputs, np.random.default_rng(0)
    network = replace(network_to(tensor) if states and tensor.nodes == start.nodes else tensor.network(), parts=())
    for probe in range(_PROBES):
        flat = generator.normal(size=start.source.flat.width) * 10.0 ** (probe % 3 - 1)
        for entries, _, most in sorted(start.source.whole, key=lambda whole: -whole.most):
            flat[entries] = generator.integers(0, min(most, _LARGEST_PROBE), len(entries), endpoint=True)
        memory = generator.uniform(-1, 1, sum(state.width for state in states)).astype(np.float32)
        scores, size = _scores(held_at(network, memory.astype(float)) if states else network, flat)
        if not size < LARGEST:  # the network is undefined at this probe, or overflows
            continue
        arrays = [np.array(flat[start.entries], start.dtype), *(np.array(memory[state.entries]) for state in states)]
        try:
            with torch.no_grad():
                answer = np.asarray(module(*map(torch.from_numpy, arrays))).ravel()
            taken = int(answer[0] if tensor.chosen else answer.argmax())
            agrees = scores[taken] >= scores.max() - 1e-4 * (size + 1)
        except Exception:  # the user's code
            agrees = False
        if not agrees:
            raise Unreadable("its trace does not act as the module does")


def _scores(network: Network, observation: Array) -> tuple[Array, float]:
    """The graph's scores in float64, and the largest magnitude of any value computed on the way."""
    with np.errstate(all="ignore"):
        values = network.values(graph_inputs(network, observation[None]).astype(np.float64))
    return values[network.output][0], float(np.max([np.abs(value).max() for value in values.values()]))
