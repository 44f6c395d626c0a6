"""The bracket on a greatest value, against every state of the scope."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor
from stache_verify.checker.adapter import own_world
from stache_verify.engines.goals.extreme import GAP, bracket_extremes
from stache_verify.kernel import Rejected
from stache_verify.kernel.kinds.extreme import confirm_extremes
from stache_verify.tasks.common.inputs import prepare
from tests.worlds import network

CUBE = Domain([Factor.numerical(name, -1, 1, 0.125) for name in "xyz"], actions=3, valid="x + y <= 1")
STATES = np.array(list(itertools.product(range(17), repeat=3)))


class Case:
    def __init__(self, seed, activation="ReLU", reals=False, when="z >= -0.5", **inputs):
        self.module, self.weights = network(seed, 3, activation), np.random.default_rng(seed).normal(size=3)
        subject = prepare([self.module], CUBE, inputs)
        self.space = subject.space.over_reals() if reals else subject.space
        self.scope, self.world = self.space.expression(when, "it"), own_world(subject)
        (self.found,), _, self.tree, _ = bracket_extremes(
            subject.oracles, self.space, self.scope, self.weights[None, None]
        )

    def confirm(self, tree=None, **changes):
        self.world.ledger = None
        found = self.found._replace(**changes)
        confirm_extremes(self.world, self.space, self.scope, self.weights[None, None], [found], tree or self.tree)

    def greatest_on_the_grid(self):
        x, y, z = (points := CUBE.space.floats(STATES)).T
        inside = torch.tensor(points[(x + y <= 1) & (z >= -0.5)], dtype=torch.float32)
        return (self.module(inside).detach().numpy() @ self.weights).max()


@settings(max_examples=15)
@given(st.integers(0, 9999), st.sampled_from(["ReLU", "Tanh"]), st.booleans())
def test_it_is_narrow_and_holds_the_greatest_value(seed, activation, reals):
    case = Case(seed, activation, reals)
    greatest, (at_least, _, at_most) = case.greatest_on_the_grid(), case.found
    assert greatest <= at_most <= at_least + GAP * abs(at_least) + 1e-4
    assert reals or at_least <= greatest + 1e-5
    case.confirm()


def test_an_empty_scope_has_no_greatest_value():
    case = Case(0, when="x > 2")
    assert case.found == (-np.inf, None, -np.inf)
    case.confirm()


def test_a_forged_bracket_is_rejected():
    case = Case(1)
    with pytest.raises(Rejected, match="do not rule out"):
        case.confirm(at_most=case.found.at_least - 1e-3)
    with pytest.raises(Rejected, match="does not get so high"):
        case.confirm(at_least=case.found.at_most)
    with pytest.raises(Rejected, match="not in its scope"):
        case.confirm(witness=np.array([16, 16, 16]))
    with pytest.raises(Rejected, match="has no witness"):
        case.confirm(witness=None)
    for leaf, fault in ((["outside"], "marked outside"), (["open"], "left open"), (["queried", [0]], "queried")):
        with pytest.raises(Rejected, match=fault):
            case.confirm([leaf], at_most=case.found.at_least - 1)
