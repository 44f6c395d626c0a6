"""Small cases that are bracketed as large ones are, and networks whose regions have islands and holes."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch

from stache_verify.engines.bounds import folding
from stache_verify.engines.brackets import share, survey
from stache_verify.engines.cover import method
from stache_verify.engines.goals import always, difference
from stache_verify.tasks.explain import region_budget

EAGER_FOLDS = {"_WIDE": 0, "_LEAST_CELLS": 2, "_MOST_COST": 1}


@contextmanager
def eager_brackets(cells=40):
    """Nothing is small enough to list or to count, and the default budget is about so many cells."""
    changes = {
        folding: EAGER_FOLDS,
        region_budget: {"_REGION_STATES": 0, "_FIRST_LOOK": 0},
        survey: {"_QUERIED": 3, "_QUERIED_BLINDLY": 20, "_DEFAULT_WORK": cells * survey._CELL_OVERHEAD},
        always: {"COUNTED_STATES": 0},
        share: {"COUNTED_STATES": 0},
        difference: {"ALWAYS_COUNTED": 0, "PATIENCE_CELLS": 0},
        method: {"QUERIED_COMPARISON": 0, "QUERIED_CELL": 3},
    }
    with ExitStack() as stack:
        for module, values in changes.items():
            stack.enter_context(mock.patch.multiple(module, **values))
        yield


def layers(*parts):
    """A ReLU network from its (weights, biases)."""
    steps = []
    for weight, bias in parts:
        steps += [torch.nn.Linear(len(weight[0]), len(weight)), torch.nn.ReLU()]
        steps[-2].weight.data, steps[-2].bias.data = (torch.as_tensor(a, dtype=torch.float32) for a in (weight, bias))
    return torch.nn.Sequential(*steps[:-1]).eval()


def patchy(seed, sizes, outputs=3, one_hot=False):
    """Its units bend inside the grid, and each output is centred, so that the actions lie in patches."""
    random = torch.Generator().manual_seed(seed)
    widths = torch.tensor([1.0] * sum(sizes) if one_hot else sizes, dtype=torch.float32)
    first = torch.randn(10, len(widths), generator=random) * (1 + seed % 5) / widths
    bends = torch.rand(10, len(widths), generator=random) * widths
    last = torch.randn(outputs, 10, generator=random)
    module = layers((first, -(first * bends).sum(1)), (last, [0] * outputs))
    module[1] = torch.nn.Tanh() if seed % 2 else torch.nn.ReLU()
    module[2].bias.data -= module(bends).detach().mean(0)
    return module


def two_islands():
    """The second action where ||x - 50| - 25| + |y - 50| < 15.5: two diamonds of 481 states each."""
    return layers(
        ([[1, 0], [-1, 0], [0, 1], [0, -1]], [-50, 50, -50, 50]),
        ([[1, 1, 0, 0], [-1, -1, 0, 0], [0, 0, 1, 1]], [-25, 25, 0]),
        ([[1, 1, 1], [0, 0, 0]], [0, 15.5]),
    )
