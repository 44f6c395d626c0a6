"""Plants and graphs just past their limits."""

import pytest
from torch import nn

from stache_verify import Domain, Factor, InputError, prove
from stache_verify.runtime import limits
from tests.plants.support import always, line, linear

NAMES = [f"a{i}" for i in range(limits.PLANT_NAMES + 1)]
LONG_SUM = " + ".join("(" + " + ".join(f"sin(x + {60 * j + i})" for i in range(60)) + ")" for j in range(42))


@pytest.mark.parametrize(
    ("plant", "condition", "limit"),
    [
        ({"let": dict.fromkeys(NAMES, "x")}, "x < 1", "1,000"),
        ({"disturbance": {name: [0, 1] for name in NAMES}}, "x < 1", "1,000"),
        ({"next": {"x": LONG_SUM}}, "x < 1", "10,000"),
        ({}, f"{LONG_SUM} < 1", "10,000"),
    ],
    ids=["let", "disturbance", "equations", "condition"],
)
def test_a_plant_past_a_limit_is_refused(plant, condition, limit):
    with pytest.raises(InputError, match=f"the limit is {limit}"):
        prove(linear([-0.5]), line(**plant), [always(condition, name="p")])


def test_a_network_too_deep_to_bound_is_still_queried(monkeypatch):
    monkeypatch.setattr(limits, "BOUNDED_STEPS", 2)
    domain, rule = Domain([Factor.numerical("x", 1, 2, 0.5)], actions=2), {"name": "p", "always": "action == 0"}

    def verdict(depth, over):
        network = nn.Sequential(*linear([1.0]), *(nn.Tanh() for _ in range(depth)), *linear([1.0], [-1.0]))
        return prove(network, domain, [rule | {"over": over}]).status

    assert verdict(2, "reals") == verdict(3, "valid") == "proved"
    with pytest.raises(InputError, match="more than 2 activations"):
        verdict(3, "reals")
