"""Hints make a bound tighter or looser, and never false."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, check, explain
from stache_verify.engines.bounds import bounder
from stache_verify.engines.bounds.tuning import as_tree, by_unit, tune
from stache_verify.engines.cover import method
from stache_verify.kernel import Rejected
from stache_verify.kernel.network.ball import Ball
from stache_verify.kernel.network.bounds import margins
from stache_verify.kernel.network.enclosure import Claims, Enclosure
from stache_verify.kernel.network.inputs import Box
from stache_verify.space.cells import Frame
from stache_verify.tasks.common.inputs import prepare
from tests.bounds.test_bounds import networked_worlds
from tests.bounds.test_claims import CUBE, STATES
from tests.worlds import by_definition, eager_bounds, network, stated


def distances(codes, centre):
    return np.abs(codes - centre)


class Cube:
    """A seeded network on the cube or on a ball in it, and one linear claim whose least value there is exactly 0."""

    def __init__(self, seed, activation, centre=None, radius=0):
        module, self.frame = network(seed, 3, activation), Frame(CUBE.space)
        self.wiring = prepare([module], CUBE, {}).oracle.wiring()
        weights = np.random.default_rng(seed).normal(size=(1, 3))
        states = STATES if centre is None else STATES[distances(STATES, centre).sum(axis=1) <= radius]
        outputs = module(torch.tensor(CUBE.space.floats(states), dtype=torch.float32)).detach().numpy()
        self.sets = Box.between(self.wiring, *self.frame.whole.box)
        if centre is not None:
            self.sets = Ball.around(self.wiring, *self.frame.whole.box, centre, np.array([radius]), distances)
        self.claim = np.zeros(1, np.int64), weights, -(outputs @ weights.T).min(axis=0)
        self.units = 6 * (1 + seed % 3)

    def slack(self, hints, ledger=None):
        return margins(self.sets, Claims(*self.claim), np.zeros(1, bool), [hints], ledger=ledger)[0]


@st.composite
def trees(draw, units, splits, fixed=()):
    free = [unit for unit in range(units) if unit not in fixed]
    if splits and draw(st.booleans()):
        unit = draw(st.sampled_from(free))
        return [unit, *(step for _ in "01" for step in draw(trees(units, splits - 1, (*fixed, unit))))]
    slopes = draw(st.dictionaries(st.sampled_from(free), st.floats(-1, 1)))
    multipliers = {unit: draw(st.floats(0, 3) | st.floats(0, 1e12)) for unit in fixed}
    return [[part for pair in (slopes | multipliers).items() for part in pair]]


@given(st.integers(0, 9999), st.sampled_from(["ReLU", "ReLU", "Tanh", "Hardtanh"]), st.booleans(), st.data())
def test_no_hints_prove_a_claim_that_fails_in_one_state(seed, activation, backward, data):
    cube = Cube(seed, activation)
    hints = {"cases": [data.draw(trees(cube.units, 4 if activation == "ReLU" else 0))]}
    assert cube.slack(hints | {"ranges": "backward"} if backward else hints) <= 0


@given(st.integers(0, 9999), st.sampled_from(["ReLU", "ReLU", "Tanh", "Hardtanh"]), st.integers(0, 12), st.data())
def test_nor_does_the_hull_in_a_ball(seed, activation, radius, data):
    cube = Cube(seed, activation, STATES[seed % len(STATES)], radius)
    shares = [[part for unit in range(cube.units) for part in (unit, -1)]]
    tree = data.draw(st.just(shares) | trees(cube.units, 4 if activation == "ReLU" else 0))
    assert cube.slack({"hull": True, "cases": [tree]}) <= 0


def test_the_hull_raises_the_bound_in_a_ball_and_is_refused_in_a_box():
    cubes = [Cube(seed, "ReLU", np.array([4, 4, 4]), 4) for seed in range(20)]
    assert max(cube.slack({"hull": True}) - cube.slack({}) for cube in cubes) > 0.01
    with pytest.raises(Rejected, match="needs a ball"):
        Cube(0, "ReLU").slack({"hull": True})


@pytest.mark.parametrize("activation", ["ReLU", "Tanh"])
def test_tuned_slopes_raise_the_bound_and_the_kernel_reaches_it(activation):
    gains = []
    for seed in range(9):
        cube = Cube(seed, activation)
        enclosure = Enclosure(cube.wiring.network, cube.sets)
        usual = enclosure.least(Claims(*cube.claim)).bound
        nearly = Claims(*cube.claim[:2], cube.claim[2] - usual - 1e-3)
        best, slopes = tune(enclosure, nearly, enclosure.least(nearly), cube.sets)
        gains.append(best[0] + 1e-3)
        assert cube.slack({"cases": [as_tree(by_unit(enclosure, slopes, 1)[0])]}) == pytest.approx(
            usual[0] + gains[-1], abs=1e-9
        )
    assert min(gains) > -1e-9 and np.median(gains) > 1e-3


def test_a_multiplier_closes_a_case_that_no_input_reaches():
    cube = Cube(0, "ReLU")
    first = Enclosure(cube.wiring.network, cube.sets)
    unit = int(np.argmax(first.values[cube.wiring.network.nodes[1]].low[0] > 0))
    assert cube.slack({"cases": [[unit, [unit, 1e6], []]]}) == pytest.approx(cube.slack({}))


@pytest.mark.parametrize(
    "cases",
    [[], [[]], [[0, []]], [[[], []]], [[0, 0, [], [], []]], [[99, [], []]], [[[0]]], [[[0, 2]]], [[0, [0, -1], []]]],
)
def test_cases_that_leave_a_gap_or_are_out_of_range_are_refused(cases):
    with pytest.raises(Rejected, match="case|hint"):
        Cube(0, "ReLU").slack({"cases": cases})


def test_only_a_relu_can_be_split():
    with pytest.raises(Rejected, match="no free ReLU"):
        Cube(0, "Tanh").slack({"cases": [[0, [], []]]})


@settings(max_examples=10)
@given(networked_worlds().filter(lambda case: isinstance(case[1][1], torch.nn.ReLU)), st.data())
def test_a_radius_by_cases_of_relus_is_the_true_one(case, data):
    world, module, table = case
    seed = data.draw(st.sampled_from(world.states))
    with eager_bounds(), patch.object(bounder, "MANY_FACTORS", 1), patch.object(method, "_PROGRAM", 1):
        result = explain(module, world.domain, seed, region=False, cross_check=False, attribution=False, figures=False)
    expected = by_definition(world, table, seed) | {"region": None}
    assert stated(result, expected) == expected


def test_many_factors_are_settled_by_cases_that_the_kernel_needs():
    domain = Domain([Factor.numerical(f"x{i}", -1, 1, 0.02) for i in range(16)], actions=3)
    module = network(2, 16)
    options = {"region": False, "cross_check": False, "attribution": False, "figures": False}
    result = explain(module, domain, [0] * 16, **options)
    cover = result.certificate["proof"]["cover"]
    hinted = [entry for entry in cover if isinstance(entry[-1], dict)]
    split = [entry for entry in hinted if any(isinstance(tree, dict) for tree in entry[-1].get("cases", ()))]
    assert result.status == "proved" and split and check(result, module).status == "accepted"
    split[0].pop()
    assert check(result.certificate, module).status == "rejected"
