"""Faults put in on purpose.

One in what the engines use, present while proving and while checking, gets no false claim accepted. One in the kernel's
own arithmetic is caught by the comparisons of tests/reference.
"""

from collections import deque
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from stache_verify import Domain, Factor, check, explain, load_policy, prove
from stache_verify.kernel import listing as kernel_listing
from stache_verify.kernel.axis import RealAxis, Span
from stache_verify.kernel.language import conditions, equations, linear_forms, lowering, sides
from stache_verify.kernel.language.integers import constant
from stache_verify.kernel.network import ball, enclosure, fold, inputs, operations
from stache_verify.kernel.network.hull import Hull
from stache_verify.kernel.plant import forms
from stache_verify.kernel.plant.loop import ClosedLoop
from stache_verify.kernel.plant.model import RunProperty
from stache_verify.kernel.plant.zonotopes import Zonotopes
from stache_verify.runtime.errors import InternalError, PolicyError
from stache_verify.space import listing
from stache_verify.tasks import prove as prove_task
from stache_verify.tasks.explain import task as explain_task
from tests.bounds.test_bounds import QUICK
from tests.bounds.test_fold import compare_fold
from tests.network.test_operations import CASES
from tests.reference.test_language import SPACES, compare_answers, compare_condition
from tests.reference.test_network import compare_bounds, compare_float64_step, compare_operation
from tests.reference.test_plant_step import compare_step
from tests.worlds import altered

LINE = Domain([Factor.numerical("x", 0, 9)], actions=2)


def at_2_and_from_6(seen):
    return int(seen[0] == 2 or seen[0] >= 6)


def skip_confirmation(monkeypatch):
    monkeypatch.setattr(explain_task, "confirm_own", lambda *_: None)
    monkeypatch.setattr(prove_task, "confirm_part", lambda *_: None)


def without_2(lister):
    def faulty(*arguments):
        for rows, states in lister(*arguments):
            if (kept := states[:, 0] != 2).any():
                yield rows[kept], states[kept]

    return faulty


def test_a_listing_that_drops_a_state(monkeypatch):
    monkeypatch.setattr(listing, "_product_states", without_2(listing._product_states))
    with pytest.raises(InternalError, match="rejects our own proof"):
        explain(at_2_and_from_6, LINE, [0], region=False, **QUICK)
    skip_confirmation(monkeypatch)
    false = explain(at_2_and_from_6, LINE, [0], region=False, **QUICK)
    assert false.radius == 6 and check(false, at_2_and_from_6).status == "rejected"
    monkeypatch.setattr(kernel_listing, "_written_out", without_2(kernel_listing._written_out))
    assert "listing of a cell is wrong" in check(false, at_2_and_from_6).reason


def test_a_distance_that_does_not_go_round_the_ring(monkeypatch):
    ring = Domain([Factor.cyclic("x", range(10))], actions=2)
    straight = explain(at_2_and_from_6, LINE, [0], region=False, **QUICK).certificate
    monkeypatch.setattr(Factor, "distance", lambda _, a, b: np.abs(a - b))
    false = altered(straight, ("domain",), ring.describe())
    false["proof"]["cover"] = [["queried", [0, 1]]]
    assert false["claim"]["radius"] == 2 and "x=9 is nearer" in check(false, at_2_and_from_6).reason


def corner_network(height):
    """Action 1 where x + y passes 200 - `height`. Below 199, every height gives the same scores."""
    module = torch.nn.Sequential(torch.nn.Linear(2, 1), torch.nn.ReLU(), torch.nn.Linear(1, 2))
    values = [[1.0, 1.0]], [-199.0], [[0.0], [1 / (1 - height)]], [1.0, 0.0]
    module.load_state_dict(dict(zip(module.state_dict(), map(torch.tensor, values), strict=True)))
    return module


@pytest.mark.parametrize(("step", "over"), [(0.01, "valid"), (0.01, "reals"), (2, "valid")])
def test_a_reader_that_gets_a_weight_wrong(monkeypatch, step, over):
    domain = Domain([Factor.numerical(name, 0, 100, step) for name in "xy"], actions=2)
    spec, policy = [{"name": "p", "always": "action == 0", "over": over}], load_policy(corner_network(0.1))
    assert prove(policy, domain, spec).status == "violated"
    read, other = type(policy).read, load_policy(corner_network(-1))
    monkeypatch.setattr(type(policy), "read", lambda _, *given: read(other, *given))
    with pytest.raises(PolicyError, match="--black-box"):
        prove(policy, domain, spec, cross_check=False)
    skip_confirmation(monkeypatch)
    false = prove(policy, domain, spec, cross_check=False)
    assert false.status == "proved" and "does not run as its weights say" in check(false, policy).reason


def result(owner, name, change):
    """The fault that a function's result goes through `change`."""
    real = getattr(owner, name)
    return [(owner, name, lambda *given, **named: change(real(*given, **named)))]


def scaled_generators(rows, share):
    def change(sets):
        generators = sets.generators.copy()
        generators[:, rows] *= share
        return replace(sets, generators=generators)

    return change


def operation(name):
    return partial(compare_operation, next(case for case in CASES if case.operation.name == name))


ON_GRID, ON_REALS = (partial(compare_condition, space) for space in SPACES.values())

# For each fault: the comparison that must catch it, and what is replaced.
KERNEL_FAULTS = {
    "a constant truth value becomes a number": (
        ON_GRID,
        result(lowering, "times", lambda n: constant(int(n.value)) if n.operation == "constant" else n),
    ),
    "a closed end is taken for open": (ON_REALS, result(RealAxis, "span", lambda s: Span(s.low, s.high, True, True))),
    "a limit passes one code too many": (
        ON_GRID,
        result(sides, "_not_positive", lambda s: s._replace(sure_first=s.sure_first - 1)),
    ),
    "an equation narrows too far": (ON_GRID, result(equations, "narrow", lambda box: (box[0], box[0]))),
    "a negated maximum of scores stays a maximum": (
        partial(compare_answers, SPACES["grid"], "scores"),
        result(linear_forms, "_scaled", lambda p: p if isinstance(p, dict) else p._replace(operation="max")),
    ),
    "tanh is taken to round nothing": (operation("tanh"), [(operations.Tanh, "absolute_error", 0.0)]),
    "a turning point of the sine is missed": (operation("sin"), result(operations.Sin, "turns", lambda t: t[:2])),
    "a sampled curve is taken to be straight": (operation("gelu"), [(operations.Gelu, "curvature", 0.0)]),
    "a layer's float32 rounding is dropped": (compare_bounds, result(operations.Affine, "error", np.zeros_like)),
    "the bound's own rounding is dropped": (
        compare_float64_step,
        [
            (enclosure, "OWN_ROUNDING", 0.0),
            (inputs, "OWN_ROUNDING", 0.0),
            *result(inputs, "own_rounding", np.zeros_like),
        ],
    ),
    "the upper line of a ReLU is a little low": (
        compare_bounds,
        result(operations.Relu, "lines", lambda lines: lines._replace(above=0.99 * lines.above)),
    ),
    "a line with a hinted slope is a little high": (
        compare_bounds,
        result(operations.Activation, "offsets", lambda span: span._replace(low=span.low + 1e-3)),
    ),
    "a box is a little small": (compare_bounds, result(inputs.Box, "drops", lambda drops: 0.999 * drops)),
    "a ball is a little small": (compare_bounds, result(ball, "knapsack", lambda gain: 0.999 * gain)),
    "the hull is a little low": (compare_bounds, result(Hull, "_over_relu", lambda plane: 0.99 * plane)),
    "a folded step's rounding is dropped": (compare_fold, result(fold.Folded, "error", np.zeros_like)),
    "a network is folded for one corner of the box": (
        compare_fold,
        [(fold, "Box", SimpleNamespace(between=lambda wiring, lo, _: inputs.Box.between(wiring, lo, lo)))],
    ),
    "a zonotope of inputs is a little small": (compare_step, result(inputs.Zonotope, "fall", lambda f: 0.99 * f)),
    "a cut keeps too little": (
        compare_step,
        result(Zonotopes, "cut", lambda cut: (scaled_generators(slice(None), 0.99)(cut[0]), cut[1])),
    ),
    "a fold drops a generator": (compare_step, result(Zonotopes, "folded", scaled_generators(3, 0))),
    "the wind is a little weak": (compare_step, result(Zonotopes, "extended", scaled_generators(-1, 0.99))),
    "the rounding of a plant's sums is dropped": (compare_step, result(forms, "own_rounding", np.zeros_like)),
    "the slack is dropped": (compare_step, [(forms.SetArithmetic, "widened", lambda _, number, by: number)]),
    "the sensors' errors are dropped": (compare_step, [(RunProperty, "tolerance", np.zeros(2))]),
    "a failure is not flagged": (
        compare_step,
        result(ClosedLoop, "step", lambda found: found._replace(bad=found.bad & found.goes_on)),
    ),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", KERNEL_FAULTS)
def test_a_fault_in_the_kernel_is_caught_by_a_reference(monkeypatch, name):
    """The case that catches it must pass without it."""
    compare, replacements = KERNEL_FAULTS[name]

    def fails(seed):
        try:
            compare(seed)
        except AssertionError:
            return True
        return False

    monkeypatch.setattr(conditions, "_PARSED", deque(maxlen=0))  # a faulty tree must not outlive the fault
    with monkeypatch.context() as faulty:
        for replacement in replacements:
            faulty.setattr(*replacement)
        caught = next(filter(fails, range(60)), None)
    assert caught is not None
    compare(caught)
