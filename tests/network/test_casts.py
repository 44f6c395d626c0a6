"""A cast to an integer is read as changing nothing, which holds only where the observation is whole."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from torch import nn

import stache_verify as sv
from stache_verify.checker.adapter import own_world
from stache_verify.kernel.kinds.misreadings import MisreadRows
from stache_verify.network.evaluation import graph_inputs
from stache_verify.space.tolerances import sensors_of_readings
from stache_verify.tasks.common.inputs import prepare
from tests.network.support import written

pytestmark = pytest.mark.filterwarnings("ignore")

# It brakes if the whole part of x is above 2.25, that is, from x = 3 on.
WEIGHT, BIAS = [[0.0, 1.0], [0.0, 0.0]], [0.0, -2.25]
FACTORS = [sv.Factor.numerical("x", 0, 10, real=False), sv.Factor.numerical("hit", 0, 1)]
DOMAIN = sv.Domain(FACTORS, actions=["go", "brake"])


class Truncating(nn.Module):
    def forward(self, x):
        return x.long().float() @ torch.tensor(WEIGHT) + torch.tensor(BIAS)


@pytest.fixture(params=["onnx", "torch"])
def policy(request, tmp_path):
    if request.param == "torch":
        return torch.export.export(Truncating(), (torch.zeros(1, 2),))
    body = "i = Cast<to=7>(x) f = Cast<to=1>(i) y = Gemm(f, w, b)"
    (path := tmp_path / "policy.onnx").write_bytes(written(body, width=2, w=WEIGHT, b=BIAS))
    return path


def test_on_the_grid_it_is_bounded(policy):
    assert prepare([sv.load_policy(policy)], DOMAIN, {}).oracle.wiring().whole == (0, 1)


def test_a_plant_makes_the_factor_real(policy):
    plant = {
        "initial": {"x": [0, 7.3], "hit": 0},
        "next": {"x": "0.9 * x", "hit": "1 if action == 'go' and x >= 2.9995 else 0"},
    }
    claim = {"name": "never hits", "always": "hit <= 0.5", "over": "reachable", "within": 3}
    result = sv.prove(policy, sv.Domain(FACTORS, actions=["go", "brake"], plant=plant), [claim], time=20)
    assert result.status == "violated" or "takes x as an integer" in str(result.to_dict())
    assert result.status != "proved"


def test_an_unrounded_row_is_left_to_the_runtime(policy):
    oracle = prepare([sv.load_policy(policy)], DOMAIN, {}).oracle
    rows = np.tile([3.0, 0.0], (2000, 1))
    rows[0, 0] = 2.5  # which is not among those that are compared with the runtime anyway
    assert oracle.between(rows).tolist() == [0] + [1] * 1999
    low, high = oracle.guard.forward.enclose(graph_inputs(oracle.policy.network, rows[:1]))
    assert (low <= [0, -0.25]).all() and (high >= [0, -0.25]).all()


def test_a_misreading_of_an_unrounded_row_is_not_bounded(policy):
    """Read as the identity, 3.5 and its neighbours 2.5 and 4.5 all brake. But the policy goes at 2.5."""
    result = sv.audit(policy, DOMAIN, states=[[3.5, 0], [6, 0]], tolerance={"x": 1}, figures=False)
    assert (result.tolerance.stable, result.tolerance.flippable) == (1, 1)
    subject = prepare([sv.load_policy(policy)], DOMAIN, {})
    sensors = sensors_of_readings(subject.space, {0: Fraction(1)})
    kernel = MisreadRows(own_world(subject), sensors, (), np.array([[3.5, 0]]), np.array([1]))
    assert kernel.confirm([["bounded"]], subject.space.valid.holds_between)[1].tolist() == [False]
