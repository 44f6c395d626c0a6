"""Probabilities at their edges: ties, floats, slow mixing, huge horizons, and systems too large for exact solving."""

import math
from fractions import Fraction

import numpy as np
import pytest

from stache_verify.domains.domain import Domain
from stache_verify.engines.closed_loop.finite import elimination, policy_iteration, probability
from stache_verify.kernel.probabilities import meaning, whole_weights
from stache_verify.space.factor import Factor
from stache_verify.tasks.prove import prove
from tests.prove.systems import first, line, ruin


def verdict(domain, goal, at_least, policy=first, **more):
    return prove(policy, domain, {"name": "p", "eventually": goal, "at_least": at_least} | more).properties[0]


def coin(win, lose):
    """Tossed until it wins (1) or loses (2)."""
    return line(2, lambda x, _: [(win, 1, True), (lose, 2, True), (max(0.0, 1 - win - lose), 0, False)], 0)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (1 / 3, "1/3"),
        ((1 - 1 / 3) / 2, "1/3"),
        (1 - 0.999, "1/1000"),
        (1e-300, "1e-300"),
        (0.5 - 1e-12, "0.499999999999"),
    ],
)
def test_a_float_means_the_simple_number_that_it_rounds(given, meant):
    assert meaning(given) == Fraction(meant)


def test_weights_are_in_proportion_within_each_row():
    weights = whole_weights(np.array([1e-30, 1.0, 0.25, 0.75, 1 / 3, 2 / 3]), np.array([0, 2, 4]))
    assert weights.tolist() == [1, 10**30, 1, 3, 1, 2]


@pytest.mark.parametrize("within", [None, 1])
@pytest.mark.parametrize(("at_least", "status"), [(0.7, "proved"), ("0.70000000000000000001", "violated")])
def test_a_coin_meets_its_own_probability(within, at_least, status):
    found = verdict(line(2, lambda x, _: [(0.7, 1, True), (0.3, 2, True)], 0), "x == 1", at_least, within=within)
    assert (found.status, found.probability) == (status, 0.7)


def test_all_but_certain_is_not_certain():
    """The chance of failure, 10^-600, is below every float."""
    chain = line(3, lambda x, _: [(1e-300, x + 1, x == 1), (1.0, 3, True)], 0)
    nearly, barely = verdict(chain, "x == 3", 1), verdict(chain, "x == 2", Fraction(1, 10**600) / 2)
    assert nearly.status == "violated" and nearly.probability == math.nextafter(1, 0)
    assert barely.status == "proved" and 0 < barely.probability < 1e-9


def test_almost_surely_is_not_on_every_path():
    patient = coin(0.5, 0)
    assert verdict(patient, "x == 1", 1).status == "proved"
    assert verdict(patient, "x == 1", 1, within=10**18).status == "violated"
    assert verdict(patient, "x == 1", None).witness.loop == 0


def test_noise_may_hold_the_agent_in_an_end_component():
    def step(x, action):
        return [(1, x, False)] if action == "wait" else [(0.5, 3, True), (0.5, 1, False)]

    domain = line(3, step, 0, ("go", "wait"))
    found = [verdict(domain, "x == 3", 0.9, lambda seen: int(seen[0] == 2), noise=k).probability for k in (0, 1, 2)]
    assert found == [1, 0.5, 0]


def test_a_long_fair_walk_is_solved_exactly():
    found = verdict(ruin(600, 200), "x == 600", "1/3")
    assert found.status == "proved" and found.probability == pytest.approx(1 / 3, abs=1e-15)


def test_a_system_that_floats_cannot_solve_is_solved_in_rationals():
    def step(x, _):
        return [(1.0, 1 - x, False), ((1 + 2 * x) * 1e-30, 2 + x, True)]

    assert verdict(line(3, step, 0), "x == 2", 0.2).probability == pytest.approx(0.25, abs=1e-9)


def test_a_tie_that_is_too_much_work_is_unknown(monkeypatch):
    monkeypatch.setattr(elimination, "_WORK", 100)
    found = verdict(ruin(30, 10), "x == 30", "1/3")
    assert found.status == "unknown" and "too near" in found.reason
    assert found.probability == pytest.approx(1 / 3, abs=1e-15)


def test_where_the_equations_are_not_solved_iteration_still_gives_bounds(monkeypatch):
    monkeypatch.setattr(elimination, "_WORK", 0)
    monkeypatch.setattr(policy_iteration, "_CORRECTIONS", 0)
    assert verdict(ruin(9, 3), "x == 9", 0.3).probability == pytest.approx(1 / 3, abs=1e-9)
    monkeypatch.setattr(probability, "_SWEEPS", 20)
    found = [verdict(ruin(9, 3), "x == 9", at_least) for at_least in (0.1, 0.3, 0.9)]
    assert [(v.status, v.probability) for v in found] == [("proved", None), ("unknown", None), ("violated", None)]


def test_a_huge_horizon_stops_once_the_values_rest():
    found = verdict(coin(0.2, 0.1), "x == 1", 0.66, within=10**18)
    assert found.status == "proved" and found.probability == pytest.approx(2 / 3, abs=1e-9)


def test_a_long_horizon_falls_short_of_the_limit():
    assert verdict(coin(0.2, 0.1), "x == 1", "2/3", within=1000).status == "violated"


@pytest.mark.parametrize(("at_least", "status"), [(1e-8, "proved"), (0.3, "unknown"), (0.6, "violated")])
def test_a_huge_horizon_on_a_slow_system_is_bracketed(monkeypatch, at_least, status):
    monkeypatch.setattr(probability, "ROUNDS", 100)
    found = verdict(coin(1e-9, 1e-9), "x == 1", at_least, within=10**9)
    assert (found.status, found.probability) == (status, None)


@pytest.mark.parametrize("stride", [1, 7], ids=["thin", "well mixed"])
def test_large_systems_agree_with_a_dense_solution(stride):
    size, leak = 2100, 1e-6 if stride == 1 else 0.01
    x = np.arange(size)
    wins, targets = leak * (x % 5 + 1) / 6, ((x * stride + 1) % size, (x * stride**2 - 1) % size)

    def dynamics(state, action):
        at = state["x"].astype(int)
        moves = [((1 - leak) / 2, {"x": target[at]}, 0.0, False) for target in targets]
        return [*moves, (wins[at], {"x": size}, 0.0, True), (leak - wins[at], {"x": at}, 0.0, True)]

    dynamics.batched = True
    domain = Domain([Factor.numerical("x", 0, size)], actions=1, dynamics=dynamics, initial=f"x < {size}")
    matrix = np.eye(size)
    for target in targets:
        matrix[x, target] -= (1 - leak) / 2
    expected = np.linalg.solve(matrix, wins).mean()
    assert verdict(domain, f"x == {size}", 0.4).probability == pytest.approx(expected, abs=1e-8)
