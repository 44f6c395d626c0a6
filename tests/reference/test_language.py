"""Every way in which the package evaluates an expression, against its meaning in fractions."""

import math
from fractions import Fraction
from random import Random

import numpy as np
import pytest
import z3
from hypothesis import given
from hypothesis import strategies as st

from stache_verify.engines.smt import smtlib
from stache_verify.kernel.factors import Dimension
from stache_verify.kernel.language.outputs import Outputs
from stache_verify.kernel.language.real_parser import RealParser
from stache_verify.kernel.language.values import answered
from stache_verify.kernel.space import FactorProduct
from tests.reference.exact import meaning
from tests.reference.texts import COMMON, extended, real_grammar, written

SEEDS = st.integers(0, 2**32)
POINTS = 24  # for each expression

ACTIONS = ("left", "stay", "right")
VALUES = {
    "n": [-2, -1, 0, 1, 2],
    "x": [Fraction(i, 4) for i in range(-2, 5)],
    "gap": [-1, Fraction(1, 2), 2],
    "dial": [2, -1, 0],
    "colour": ["red", "green", "blue"],
    "shade": ["blue", "red"],
    "lit": [True, False],
}
GRID = FactorProduct(
    [
        Dimension("n", "numerical", 5, Fraction(-2)),
        Dimension("x", "numerical", 7, Fraction(-1, 2), Fraction(1, 4)),
        Dimension("gap", "numerical", 3, numbers=tuple(map(Fraction, VALUES["gap"]))),
        Dimension("dial", "categorical", 3, numbers=tuple(map(Fraction, VALUES["dial"]))),
        Dimension("colour", "categorical", 3, labels=tuple(VALUES["colour"])),
        Dimension("shade", "categorical", 2, labels=tuple(VALUES["shade"])),
        Dimension("lit", "categorical", 2, labels=("true", "false")),
    ],
    None,
    {"far": "abs(n) > 1 or not lit", "twice": "x + x"},
)
SPACES = {"grid": GRID, "reals": GRID.over_reals()}

FLAGS = ["(not lit)", "(lit or $simple)", "(lit == $simple)", "(false != lit)", "($simple if lit else $simple)"]
ON_STATES = extended(
    COMMON,
    constant=(["0.1", "1e30"], []),  # a fraction that is no float, and a number that is no int64
    factor=(["n", "n", "x", "x", "gap", "dial", "twice"], []),
    label=(["colour", "shade"], ["($label if $condition else 'red')", "($label if $condition else $label)"]),
    named=([*FLAGS, "far", "(colour == 'green')", "(shade not in ['red'])", "(colour == shade)"], []),
    condition=([], ["($label == $label)", "($label != 'blue')", "($label in ['red', shade])"]),
)
HEADS = {"heads": [Dimension("action", "categorical", 3, labels=ACTIONS)]}
ANSWERS = {
    "scores": (HEADS, ["score(0)", "score('stay')"], ["(action == 'left')", "(action in ['stay', 2])"]),
    "controls": ({"controls": ["u", "v"]}, ["u", "v"], []),
}


class Action(int):
    """An action is equal to its position and to its label."""

    __hash__ = int.__hash__

    def __eq__(self, other):
        return other in (int(self), ACTIONS[self])


def value_of(random, factor):
    """On a real axis, it may lie between two points, or very near one."""
    own = VALUES[factor.name]
    shift = random.choice([0, 0, Fraction(1, 3), Fraction(1, 10**12), -Fraction(1, 10**12)]) if factor.real else 0
    return min(max(random.choice(own) + shift, own[0]), own[-1]) if shift else random.choice(own)


def position_of(factor, value):
    return (value - factor.low) / factor.step if factor.real else VALUES[factor.name].index(value)


def code_of(factor, value):
    position = position_of(factor, value)
    return math.floor(position) + math.ceil(position) if factor.real else position


class Points:
    """Random states, each with a random box of codes around it."""

    def __init__(self, random, space):
        rows = [[(f, value_of(random, f)) for f in space.factors] for _ in range(POINTS)]
        self.names = [{factor.name: value for factor, value in row} for row in rows]
        for names in self.names:
            names |= {name: meaning(text, names) for name, text in space.shorthands.items()}
        self.positions = [[position_of(*pair) for pair in row] for row in rows]
        readings = [[position_of(f, value) if f.labels else value for f, value in row] for row in rows]
        self.readings = np.vectorize(Fraction, [object])(np.array(readings, object))
        self.codes = np.array([[code_of(*pair) for pair in row] for row in rows])
        dice = np.random.default_rng(random.getrandbits(32))
        others = np.where(dice.random((2, *self.codes.shape)) < 0.4, [dice.permutation(self.codes) for _ in "ab"], -1)
        ends = [self.codes, *np.where(others < 0, self.codes, others)]
        self.lo, self.hi = np.min(ends, axis=0), np.max(ends, axis=0)

    def truth(self, text):
        return np.array([bool(meaning(text, names)) for names in self.names])


def brackets(verdicts, truth):
    must, may = verdicts[:2]
    return must.dtype == may.dtype == bool and (must <= truth).all() and (truth <= may).all()


def compare_condition(space, seed):
    random = Random(seed)
    points = Points(random, space)
    for depth in (0, 1, 2, 3):
        text = " and ".join(written(random, ON_STATES, "condition", depth) for _ in range(random.choice([1, 1, 2])))
        condition, truth = space.condition(text, "it"), points.truth(text)
        assert (condition.holds_between(points.readings) == truth).all(), text
        assert brackets(condition.over(points.lo, points.hi), truth), text
        assert brackets((~condition).over(points.lo, points.hi), ~truth), text
        assert brackets(at_points := condition.over(points.codes, points.codes), truth), text
        lo, hi = condition.narrowed(points.lo, points.hi)
        assert ((lo <= points.codes) & (points.codes <= hi))[truth].all(), text
        if not space.has_reals:
            assert (at_points.must == at_points.may).all(), text
            assert (condition.holds(points.codes) == truth).all(), text
            assert (condition.holds_between(points.readings.astype(float)) == truth).all(), text


@pytest.mark.parametrize("space", SPACES)
@given(SEEDS)
def test_a_condition_on_states_and_on_boxes(space, seed):
    compare_condition(SPACES[space], seed)


@pytest.mark.parametrize("space", SPACES)
@given(SEEDS)
def test_the_text_for_a_solver(space, seed):
    random, space = Random(seed), SPACES[space]
    points, text = Points(random, space), written(random, ON_STATES, "condition", 3)
    names, solver = smtlib.variables(space, "s"), z3.SimpleSolver()
    term = smtlib.term(space.condition(text, "it").root, names)
    differing = []
    for positions, holds in zip(points.positions, points.truth(text), strict=True):
        numbers = [f"(/ {p.numerator} {p.denominator})" if isinstance(p, Fraction) else p for p in positions]
        bindings = " ".join(f"({name} {number})" for name, number in zip(names, numbers, strict=True))
        differing.append(f"(let ({bindings}) (xor {term} {str(holds).lower()}))")
    solver.from_string(f"(assert (or {' '.join(differing)}))")
    assert solver.check() == z3.unsat, text


def compare_answers(space, kind, seed):
    random, dice, (declared, outputs, named) = Random(seed), np.random.default_rng(seed), ANSWERS[kind]
    grammar = extended(ON_STATES, output=(outputs, []), number=(["$output"] * 3, []), named=(named * 2, []))
    text = written(random, grammar, "condition", 2)
    condition, points = space.condition(text, "it", **declared), Points(random, space)
    actions, values = dice.integers(3, size=POINTS) * (kind == "scores"), dice.integers(-4, 5, (POINTS, 3)) / 4
    for names, action, own in zip(points.names, actions, values.tolist(), strict=True):
        scores = dict(zip((0, "stay", 2), map(Fraction, own), strict=True))
        names |= {"action": Action(action), "score": scores.get, "u": scores[0], "v": scores["stay"]}
    truth, spread = points.truth(text), dice.choice([0, 0.25], (2, POINTS, 3))
    ranges = Outputs(values - spread[0], values + spread[1], values.__getitem__)
    assert (condition.holds_between(points.readings, actions, values) == truth).all(), text
    assert brackets(answered(condition, points.lo, points.hi, actions, ranges), truth), text
    assert condition.for_some_answer().holds_between(points.readings)[truth].all(), text
    for row in range(4):
        left = condition.given(actions[row], values[row].tolist())
        assert left.holds_between(points.readings[[row]])[0] == truth[row], text
    if not space.has_reals:
        assert (condition.holds(points.codes, actions, ranges) == truth).all(), text


@pytest.mark.parametrize("kind", ANSWERS)
@pytest.mark.parametrize("space", SPACES)
@given(SEEDS)
def test_a_condition_on_the_policys_answer(space, kind, seed):
    compare_answers(SPACES[space], kind, seed)


@given(SEEDS)
def test_real_expressions_in_float64(seed):
    random = Random(seed)
    grammar = real_grammar(["x", "y", "action"], [*FLAGS, "(action == 'stay')", "(action not in ['left', 2])"])
    texts = [written(random, grammar, sort, 3) for sort in ("real", "real", "condition")]
    parser = RealParser(["x", "y", "action", "lit"], {"action": ACTIONS, "lit": ("true", "false")})
    formulas = parser.formulas([*(parser.number(text, "it") for text in texts[:2]), parser.condition(texts[2], "it")])
    rows = np.random.default_rng(seed).integers([-4, -4, 0, 0], [5, 5, 3, 2], (8, 4)) / [4, 4, 1, 1]
    for (x, y, action, lit), found in zip(rows, formulas.evaluate(rows), strict=True):
        names = {"x": Fraction(x), "y": Fraction(y), "action": Action(action), "lit": bool(lit == 0)}
        assert found == pytest.approx([float(meaning(text, names)) for text in texts], rel=1e-9, abs=1e-9), texts
