"""A ratio against a peer means something only if the peer solves the same problem."""

from itertools import product

import numpy as np
import pytest

from tests.benchmarks import problem as search
from tests.benchmarks.cases import Untrained, oracle_of
from tests.benchmarks.peers import SOLVERS
from tests.benchmarks.problem import Problem, moves_within, radius_by


def tiny(seed):
    """Two numerical factors and a two-valued one, two hidden layers and three actions."""
    random = np.random.default_rng(seed)
    layers = [(random.normal(size=shape), random.normal(size=shape[0])) for shape in ((4, 3), (3, 4), (3, 3))]
    return Problem(layers, np.array([-4, -1, -1]), np.array([3, 5, 0]))


def every_move(problem):
    return np.array([*product(*map(range, problem.lo, problem.hi + 1))])


def enumerated_radius(problem):
    moves = every_move(problem)
    changed = problem.scores(moves).argmax(axis=1) != problem.scores(0 * problem.lo).argmax()
    return min(np.abs(moves[changed]).sum(axis=1).tolist(), default=None)


@pytest.mark.parametrize(("name", "helped"), [*((name, False) for name in SOLVERS), ("MILP", True)])
def test_a_peer_finds_the_radius_of_enumeration(name, helped, monkeypatch):
    solve, module = SOLVERS[name]
    pytest.importorskip(module)
    if not helped:  # the local search would leave the solver nothing to find
        monkeypatch.setattr(search, "_first_guess", lambda problem: None)
        monkeypatch.setattr(search, "_nearer", lambda problem, move: move)
    problems = [tiny(seed) for seed in range(12)]
    expected = [enumerated_radius(problem) for problem in problems]
    assert None in expected and len(set(expected)) >= 4
    assert [radius_by(solve, problem) for problem in problems] == expected


def test_the_listed_ball_is_the_ball():
    moves = every_move(tiny(0))
    assert sorted(moves_within(tiny(0), 3).tolist()) == moves[np.abs(moves).sum(axis=1) <= 3].tolist()


def test_the_peers_get_the_network_that_the_product_asks():
    oracle = oracle_of(Untrained(3, 8, "0.25"))
    problem = Problem.around(oracle, (-0.5, 0, 0.75))
    moves = every_move(problem)
    (output,) = oracle.outputs(moves - problem.lo)
    assert problem.lo.tolist() == [-2, -4, -7]
    assert problem.scores(moves) == pytest.approx(output.scores, abs=1e-5)
