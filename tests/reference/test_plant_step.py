"""One step of a closed loop over sets, against the exact successors of exact points."""

from fractions import Fraction
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify.engines.closed_loop.plant.proofs import closed_loop
from stache_verify.kernel.arrays import no_limit
from stache_verify.kernel.factors import Dimension
from stache_verify.kernel.plant.loop import ClosedLoop
from stache_verify.kernel.plant.model import Answers, Equations, PlantModel, RunProperty
from stache_verify.kernel.plant.zonotopes import Folding, Zonotopes
from stache_verify.kernel.space import FactorProduct
from tests.plants.loops import Problem
from tests.plants.support import line, linear
from tests.reference.exact import meaning
from tests.reference.networks import SmallNetwork, fractions
from tests.reference.texts import real_grammar, written

SPACE = FactorProduct([Dimension(name, "numerical", 2) for name in "xy"], None, {})
GRAMMAR = real_grammar(["x", "y"], ["(x > y)"])
WIND = (Fraction(-1, 100), Fraction(3, 100))
POINTS = 6  # of each set


class RandomLoop:
    """Its one answer is called `u`. That is a control, or the index of one of three actions."""

    def __init__(self, seed):
        random, self.dice = Random(seed), np.random.default_rng(seed)
        self.heads = random.choice([(), (3,)])
        self.network = SmallNetwork(self.dice, 2, sum(self.heads) or 1)
        self.slack, self.tolerance = random.choice([0, Fraction(1, 1000)]), random.choice([0, Fraction(1, 20)])
        free, pushed = (written(random, GRAMMAR, "real", 2) for _ in "xy")
        self.next = {"x": free, "y": f"{pushed} + u / 2 + wind"}
        self.ends, self.condition, self.when = (written(random, GRAMMAR, "condition", 1) for _ in range(3))
        self.of_action, self.eventually = random.random() < 0.3, random.random() < 0.3
        self.condition += " or u > 0.5" if self.of_action else ""
        equations, answers = Equations({}, self.next, self.ends), Answers({"u": ()}, self.heads)
        plant = PlantModel(equations, {}, answers, [(0, 0)] * 2, {"wind": WIND}, self.slack)
        stated = {"name": "p", "within": None, "freeze": [], "tolerance": {"x": str(self.tolerance)}}
        stated |= {"eventually": None, "always": self.condition, "when": self.when}
        if self.eventually:
            stated |= {"eventually": self.condition, "always": None, "when": None}
        self.loop = ClosedLoop(RunProperty(plant, SPACE, stated), self.network.wiring)

    def successors(self, states):
        """For each state, one with the exact policy and one with torch's, each with its flags.

        The sensor's error, the wind and the slack are at one of their ends.
        """
        misread = states + self.dice.choice([-1, 1], (len(states), 1)) * np.array([self.tolerance, 0], object)
        for outputs in self.network.runs(misread):
            for (x, y), own in zip(states, outputs, strict=True):
                before = {"x": x, "y": y, "u": int(own.argmax()) if self.heads else own[0]}
                before["wind"], slips = self.dice.choice(WIND), self.dice.choice([-1, 1], 2).tolist()
                after = {n: meaning(self.next[n], before) + s * self.slack for n, s in zip("xy", slips, strict=True)}
                yield list(after.values()), self._flags(before if self.of_action else after, meaning(self.ends, after))

    def _flags(self, names, ended):
        """Whether the property fails, whether the run goes on, and whether `when` holds."""
        met = meaning(self.condition, names)
        if self.eventually:
            return ended and not met, not met, True
        applies = meaning(self.when, names)
        return applies and not met, not ended, applies


def contains(sets, row, point):
    """Exactly. In the plane, each side of a zonotope is parallel to one of its generators."""
    generators = fractions(np.vstack((sets.generators[row], np.diag(sets.radius[row]))))
    generators = generators[generators.any(axis=1).astype(bool)]
    normals = np.vstack((generators[:, ::-1] * [1, -1], [[1, 0], [0, 1]]))
    offsets = normals @ (np.array(point, object) - fractions(sets.centre[row]))
    return (abs(offsets) <= abs(normals @ generators.T).sum(axis=1)).all()


def compare_step(seed):
    """From a single point, a small set and a large one. Returns how many successors had sets with bounds."""
    world, compared = RandomLoop(seed), 0
    dice, sizes = world.dice, np.array([0, 0.02, 0.3])[:, None, None]
    sets = Zonotopes(dice.integers(-3, 4, (3, 2)) / 4, sizes * dice.normal(size=(3, 4, 2)) / 2, np.zeros((3, 2)))
    with np.errstate(all="ignore"):
        found = world.loop.step(sets, no_limit)
        folded = found.sets.folded(Folding(np.array([1.0, 0.5]), int(dice.integers(2)), seed % 2))
    for source in range(len(sets)):
        parts = np.flatnonzero(found.source == source)
        if not np.isfinite(found.sets[parts].boxes).all():  # a flow gives such a set up
            continue
        shares = fractions(dice.choice([-1, -1, 0, 0.5, 1, 1], (POINTS if source else 1, 4)))
        states = fractions(sets.centre[source]) + shares @ fractions(sets.generators[source])
        for point, (bad, goes_on, relevant) in world.successors(states):
            alike = (found.bad == bad) & (found.goes_on == goes_on) & (found.relevant >= relevant)
            assert any(contains(found.sets, p, point) and contains(folded, p, point) for p in parts[alike[parts]])
            compared += 1
    return compared


@settings(max_examples=settings.default.max_examples // 2)
@given(st.integers(0, 2**32))
def test_each_exact_successor_is_in_a_set_with_its_flags(seed):
    compare_step(seed)


def test_most_sets_have_bounds_so_that_the_comparison_says_something():
    most = 2 * (1 + 2 * POINTS)
    assert sum(map(compare_step, range(5))) >= 4 * most


@pytest.mark.parametrize("returns", [{"actions": 2}, {"controls": ["u", "v"]}], ids=["actions", "controls"])
def test_a_policy_that_may_overflow_has_no_successors_with_bounds(returns):
    """That is so even where the equations use neither the state nor the answer."""
    problem = Problem(linear([3e38], [3e38]), line(returns, next={"x": "0.5"}), always="x < 1", within=1)
    sets = Zonotopes(np.array([[0.0], [2.0]]), np.zeros((2, 2, 1)), np.zeros((2, 1)))
    with np.errstate(all="ignore"):
        found = closed_loop(problem.subject, problem.prop).step(sets, no_limit)
    assert set(found.source[~np.isfinite(found.sets.boxes).all(axis=1)].tolist()) == {1}
