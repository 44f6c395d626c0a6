"""Faults found in review. Each test failed once."""

from fractions import Fraction

import pytest

from stache_verify import Domain, Factor, check, explain, prove
from stache_verify.runtime.errors import InputError

ALWAYS_FIRST = [{"name": "p", "always": "action == 0"}]


def line(high=9, step=1):
    return Domain([Factor.numerical("x", 0, high, step)], actions=2)


def plane(step):
    return Domain([Factor.numerical(name, -5, 5, step) for name in "xy"], actions=2)


def sign_of_sum():
    import torch

    layer = torch.nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.tensor([[0.0, 0.0], [1.0, 1.0]])
    return torch.nn.Sequential(layer)


def test_a_certificate_cannot_swap_the_encoding_of_a_given_domain():
    def policy(observation):
        return int(observation[0] > 5)

    assert prove(policy, line(), ALWAYS_FIRST).status == "violated"
    certificate = prove(policy, line(), ALWAYS_FIRST, encoding="one_hot").certificate
    assert certificate["claim"]["status"] == "proved"
    assert "--encoding one_hot" in check(certificate, policy, line()).reason
    assert check(certificate, policy, line(), encoding="one_hot").status == "accepted"


def test_resuming_a_policy_whose_hash_pins_nothing_warns(tmp_path, caplog):
    for resumed in (False, True):
        prove(lambda _: 0, line(), ALWAYS_FIRST, checkpoint=tmp_path / "run")
        assert ("asked again" in caplog.text) == resumed


def test_a_tolerance_below_one_step_is_refused():
    assert prove(lambda _: 0, line(1, 0.1), [ALWAYS_FIRST[0] | {"tolerance": {"x": 0.1}}]).status == "proved"
    with pytest.raises(InputError, match="would never be off"):
        prove(lambda _: 0, line(1, 0.1), [ALWAYS_FIRST[0] | {"tolerance": {"x": 0.05}}])


@pytest.mark.parametrize("make", [Factor.categorical, Factor.cyclic])
def test_values_without_a_decimal_are_read_back(make):
    domain = Domain([make("x", [Fraction(1, 3), Fraction(2, 3)])], actions=2)
    result = explain(lambda observation: int(observation[0] > 0.5), domain, "1/3")
    assert (result.radius, result.counterfactuals[0].state) == (1, {"x": 2 / 3})


def test_values_that_results_could_not_tell_apart_are_refused():
    with pytest.raises(InputError, match="too close"):
        Factor.numerical("x", 10**17, 10**17 + 2, 0.5)
    with pytest.raises(InputError, match="too close"):
        Factor.categorical("x", [Fraction(1, 2), Fraction(1, 2) + Fraction(1, 10**30)])
    with pytest.raises(InputError, match="float32"):
        Factor.categorical("x", [0, 1e50])


def test_a_sensor_held_at_a_raw_reading_does_not_hide_a_violation():
    spec = [{"name": "p", "when": "y == 0.0123456789123", "always": "action == 1", "over": "reals"}]
    witness = prove(sign_of_sum(), plane(0.1), spec).properties[0].witness
    assert witness.state["y"] == 0.0123456789123 < -witness.state["x"]


def test_noise_asks_about_a_ball_and_not_the_box_around_it():
    makers = [lambda name: Factor.numerical(name, -9, 9), lambda name: Factor.cyclic(name, range(19))] * 3
    factors = [make(f"x{i}") for i, make in enumerate(makers)]
    spec = [ALWAYS_FIRST[0] | {"when": " and ".join(f"x{i} == 0" for i in range(6)), "noise": 2}]
    proof = prove(lambda _: 0, Domain(factors, actions=2), spec)
    assert (proof.status, proof.queries) == ("proved", 1 + 12 + 72)


def test_a_box_around_a_reading_without_a_decimal():
    result = explain(sign_of_sum(), plane("1/3"), ["1/3", 1], tolerance={"x": 1})
    assert result.status == "proved"
    assert result.radius_at_least == pytest.approx(4 / 3, rel=0.01)


def test_a_seed_beside_the_boundary_is_still_linked_to_its_region(shared):
    policy, domain = shared / "policies/lunarlander-ppo.zip", shared / "cases/domains/lunarlander-fine.toml"
    result = explain(policy, domain, "0,1,0,0,0,0,0,0", attribution=False, figures=False, cross_check=False)
    assert result.radius == 1 and result.region.size > 10**7
