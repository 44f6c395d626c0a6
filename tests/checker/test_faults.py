"""A fault in what the engines use, present while proving and while checking, gets no false claim accepted."""

import numpy as np
import pytest
import torch

from stache_verify import Domain, Factor, check, explain, load_policy, prove
from stache_verify.kernel import listing as kernel_listing
from stache_verify.runtime.errors import InternalError, PolicyError
from stache_verify.space import listing
from stache_verify.tasks import prove as prove_task
from stache_verify.tasks.explain import task as explain_task
from tests.bounds.test_bounds import QUICK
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
    monkeypatch.setattr(type(policy), "read", lambda _, layout: read(other, layout))
    with pytest.raises(PolicyError, match="--black-box"):
        prove(policy, domain, spec, cross_check=False)
    skip_confirmation(monkeypatch)
    false = prove(policy, domain, spec, cross_check=False)
    assert false.status == "proved" and "does not run as its weights say" in check(false, policy).reason
