"""On random small differential equations and networks, no run of SciPy's solver leaves an enclosure."""

import math
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from stache_verify.engines.closed_loop.plant.proofs import closed_loop
from stache_verify.kernel.arrays import no_limit
from stache_verify.kernel.plant import integration, loop, zonotopes
from stache_verify.kernel.plant.integration import Passage, Stepping, exponentials
from stache_verify.kernel.plant.loop import ClosedLoop, Leg
from stache_verify.kernel.plant.pieces import InitialPieces
from stache_verify.kernel.plant.zonotopes import Zonotopes
from tests.plants.loops import Problem, domain_of
from tests.worlds import network

TERMS = [
    "x * y", "sin(3 * x) * m", "y ** 3 / m", "exp(-x * x)", "tan(y / 2)", "log(3 + x)", "atan(4 * y)",
    "abs(x - y)", "clip(4 * x, -0.5, 0.5)", "sign(x - 0.3) / 4", "(y if time > 0.3 else -x)", "cos(5 * time)", "u * x",
    "sqrt(1 + x * x)", "wind * y * 5", "-30 * y", "atan2(y, 2 + x)", "0",
]  # fmt: skip
# The same functions for Python, so that the reference shares no code with the kernel.
FUNCTIONS = vars(math) | {"sign": np.sign, "clip": lambda x, least, most: min(max(x, least), most)}
DIRECTIONS = np.array([[np.cos(angle), np.sin(angle)] for angle in np.linspace(0, np.pi, 24, endpoint=False)]).T
SOLVER_ERROR = 2e-7


def holds(sets, point):
    """Whether some set holds the point, as seen from every direction in the plane of x and y."""
    reach = np.abs(sets.generators[..., :2] @ DIRECTIONS).sum(axis=1) + sets.radius[:, :2] @ np.abs(DIRECTIONS)
    return (np.abs((point - sets.centre[:, :2]) @ DIRECTIONS) <= reach + SOLVER_ERROR).all(axis=1).any()


def compare_periods(seed):
    """Follow two periods. The wind changes three times in each. Returns whether the sets had bounds."""
    random, dice = Random(seed), np.random.default_rng(seed)
    period, size, gust = random.choice([0.1, 0.5, 1.5]), random.choice([0, 0.01, 0.1]), random.choice([0, 0.05])
    texts = f"y - x + {random.choice(TERMS)}", f"u - 2 * x + wind + {random.choice(TERMS)}"
    plant = {"period": period, "rates": dict(zip("xy", texts, strict=True)), "disturbance": {"wind": [-gust, gust]}}
    plant |= {"initial": {"x": [0.4 - size, 0.4 + size], "y": [0.2 - size, 0.2]}, "parameters": {"m": [1, 1 + size]}}
    module = network(seed % 1000, 2, random.choice(["ReLU", "Tanh"]), outputs=1)
    problem = Problem(module, domain_of(plant, controls=["u"]), always="x < 99", within=2)
    stepping = Stepping(random.choice([1, 3]), random.choice([1, 2, 8]), random.choice([0, 2]))
    closed = ClosedLoop((plain := closed_loop(problem.subject, problem.prop)).prop, plain.wiring, stepping)
    codes = [compile(text, "rates", "eval") for text in texts]

    def rates(time, state, m, u, wind):
        names = {"x": state[0], "y": state[1], "m": m, "u": u, "wind": wind, "time": time}
        return [eval(code, FUNCTIONS, names) for code in codes]

    low, high = np.array(problem.plant.initial, float).T
    sets, states = InitialPieces.whole(3).sets(problem.plant.initial), np.where(dice.random((3, 3)) < 0.5, low, high)
    ends = np.cumsum(np.concatenate([stepping.shares(substep) for substep in range(stepping.substeps)]))
    tubes = []
    for step in range(2):
        tubes.clear()
        with np.errstate(all="ignore"), pytest.MonkeyPatch.context() as patch:
            patch.setattr(Passage, "throughout", lambda own, f=Passage.throughout: tubes.append(f(own)) or tubes[-1])
            found = closed.step(sets, no_limit, Leg(step + 1, largest=2))
        if not found.sets.finite.all():
            return False
        sets, tube = found.sets.reduced(2), Zonotopes.joined(tubes)
        controls = problem.subject.oracle.policy.evaluate(states[:, :2].astype(np.float32)).controls[:, 0]
        for state, u in zip(states, controls.tolist(), strict=True):
            for third, wind in enumerate(dice.choice([-gust, gust], 3)):
                span = period * (step + np.array([third, third + 1]) / 3)
                run = solve_ivp(rates, span, state[:2], "DOP853", args=(state[2], u, wind), rtol=1e-10, atol=1e-10)
                for time, point in zip(run.t, run.y.T, strict=True):
                    own = min(np.searchsorted(ends, time / period - step), len(ends) - 1)
                    box = found.passed[0, own]
                    assert (box[:2] - SOLVER_ERROR <= point).all() and (point <= box[3:5] + SOLVER_ERROR).all()
                    assert holds(tube[own : own + 1], point)
                state[:2] = run.y[:, -1]
            assert holds(sets, state[:2])
    return True


@settings(max_examples=settings.default.max_examples // 3)
@given(st.integers(0, 2**32))
def test_no_run_of_the_solver_leaves_the_sets(seed):
    compare_periods(seed)


def test_most_sets_have_bounds_so_that_the_comparison_says_something():
    assert sum(map(compare_periods, range(10))) >= 6


def changed(owner, name, change):
    own = getattr(owner, name)
    return owner, name, lambda *given: change(own(*given))


FAULTS = {
    "a step too long is taken": (integration, "_leaves", lambda passage, *_: np.zeros(passage.low.shape[1], bool)),
    "the remainder is dropped": changed(integration, "_linearised", lambda parts: (*parts[:3], 0 * parts[3])),
    "the disturbance is dropped": changed(integration, "_linearised", lambda p: (*p[:2], 0 * p[2], p[3])),
    "the bulge is dropped": changed(loop, "integrated", lambda passage: passage._replace(bulge=0 * passage.bulge)),
    "a generator is dropped": changed(zonotopes, "_absorbed", lambda p: (p[0] * [[0], [1]], p[1])),
    "a jump takes one branch": (integration, "_BothBranches", integration.Evaluation),
    "the period is a little short": (loop, "integrated", lambda r, s, h, own=loop.integrated: own(r, s, 0.999 * h)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_in_the_integration_is_caught(monkeypatch, name):
    monkeypatch.setattr(*FAULTS[name])
    with pytest.raises(AssertionError):
        for seed in range(35, 115):  # the first of these has a jump
            compare_periods(seed)


@given(st.integers(0, 9999), st.sampled_from([1e-3, 1, 30]), st.sampled_from([0, 1e5]))
def test_the_exponential_and_its_integral_lie_within_their_errors(seed, length, stiffness):
    matrix = np.random.default_rng(seed).normal(size=(3, 3)) - np.diag([1, 1, stiffness])
    (found,), (errors,) = exponentials(matrix[None], np.array([length]))
    exact = expm(np.block([[matrix, np.eye(3)], [np.zeros((3, 6))]]) * length)[:3]
    assert (np.abs(found - exact) <= errors).all() and errors.max() < 1e-4 * np.abs(exact).max()
