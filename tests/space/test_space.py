import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stache_verify import Factor, InputError
from stache_verify.claims.document import pack_states
from stache_verify.kernel import Rejected
from stache_verify.kernel.sensors import Sensors
from stache_verify.kernel.sets import StateSet
from stache_verify.space.boxes import largest_boxes, merged_boxes
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.listing import count_states, states_in
from stache_verify.space.space import Space
from stache_verify.space.statemap import StateMap
from stache_verify.space.typed import parse_state
from tests.worlds import worlds

SENSORS = Space([Factor.numerical("x", -1, 1, 0.1), Factor.categorical("leg", ["up", "down"])])


@given(worlds(most_size=9), st.data())
def test_a_cell_lists_and_counts_its_states(world, data):
    space, centre = world.domain.space, data.draw(st.sampled_from(world.product))
    ends = [sorted(data.draw(st.integers(0, n - 1)) for _ in "ab") for n in [*world.sizes, 8]]
    cell, frame = Cells(*np.array(ends).T[:, None]), Frame(space, np.array(centre))
    inside = [
        s
        for s in world.product
        if all(a <= x <= b for x, (a, b) in zip([*s, world.distance(s, centre)], ends, strict=True))
    ]
    listed = [tuple(state) for _, states in states_in(frame, cell, space.valid) for state in states.tolist()]
    assert sorted(listed) == [state for state in inside if world.is_valid(state)]
    assert frame.counts(cell).sum() == len(inside) <= frame.size_at_most(cell)[0] + 1e-6
    assert count_states(space, space.valid) == len(world.states)


@given(worlds(), st.integers(0, 3), st.data())
def test_noise_reaches_what_the_distance_allows(world, distance, data):
    space, true = world.domain.space, data.draw(st.sampled_from(world.states))
    noise, row = Sensors.within(space, distance), np.array([true])
    near = [s for s in world.product if world.distance(s, true) <= distance]
    seen = [tuple(state) for _, states in noise.around(row) for state in states.tolist()]
    assert sorted(seen) == [state for state in near if world.is_valid(state)]
    assert space.unrank(noise.spread(space.rank(row), lambda: None)).tolist() == [list(state) for state in near]
    lo, hi = noise.widen(row, row)
    assert ((lo <= near) & (near <= hi)).all()


@given(worlds(), st.data())
def test_a_set_of_states_survives_packing_and_boxing(world, data):
    space = world.domain.space
    chosen = sorted(data.draw(st.sets(st.sampled_from(world.product), min_size=1)))
    ranks = space.rank(np.array(chosen))
    assert StateSet(space, pack_states(ranks), "it").ranks().tolist() == ranks.tolist()
    boxes = [itertools.product(*map(range, lo, hi + 1)) for lo, hi in zip(*merged_boxes(space, ranks), strict=True)]
    assert sorted(itertools.chain(*boxes)) == chosen
    sets = [
        [[c for a, b in runs for c in range(a, b + 1)] for runs in box.runs]
        for box in largest_boxes(space, ranks, 999)[0]
    ]
    assert sorted(state for box in sets for state in itertools.product(*box)) == chosen


@pytest.mark.parametrize("factors", [2, 6, 12])
def test_a_state_map_remembers_in_spaces_of_any_size(factors):
    space = Space([Factor.numerical(f"f{i}", 0, 299) for i in range(factors)])
    states = np.unique(np.random.default_rng(0).integers(0, 300, (400, factors)) // 128 * 128, axis=0)
    stored = StateMap(space)
    for start in range(1, len(states), 7):
        stored.add(space.key(states[start : start + 7]), np.arange(len(states))[start : start + 7])
    assert stored.get(space.key(states)).tolist() == [-1, *range(1, len(states))]
    assert space.unrank(space.rank(states)).tolist() == states.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "x < 0.3",
        "x <= 0.3",
        "abs(x) < 0.25",
        "-2 * x >= 0.4",
        "max(x, 0) > 0",
        "min(x, 0.5) < 0.5",
        "x == 0.1",
        "x * x < 0.09",
    ],
)
def test_real_intervals_respect_strict_limits(text):
    space = Space([Factor("x", "numerical", 41, Fraction(-1), Fraction(1, 10), real=True)])
    condition = space.expression(text, "it")
    ends = np.array([(a, b) for a in range(41) for b in range(a, 41)])
    must, may, _ = condition.over(ends[:, :1], ends[:, 1:])
    offsets = [[Fraction(0)], [Fraction(1, 10**9), Fraction(1, 20), Fraction(1, 10) - Fraction(1, 10**9)]]
    truth = [
        condition.holds_between(np.array([[Fraction(code // 2, 10) - 1 + d] for d in offsets[code % 2]], object))
        for code in range(41)
    ]
    for (a, b), sure, possible in zip(ends, must, may, strict=True):
        values = np.concatenate(truth[a : b + 1])
        assert sure <= values.all() and values.any() <= possible
        if "* x <" not in text:
            assert (sure, possible) == (values.all(), values.any())


def test_decimals_are_exact():
    holds = SENSORS.expression("x == 0.1 + 0.2 and leg in ['down']", "it").holds
    assert holds(np.array([[13, 1], [13, 0], [12, 1]])).tolist() == [True, False, False]
    assert SENSORS.expression("x * 1e30 > 1e28", "it").holds(np.array([[10, 0], [11, 0]])).tolist() == [False, True]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("len('f') == 1", "len"),
        ("x / 2 > 0", "not allowed"),
        ("x.real > 0", "not allowed"),
        ("y > 0", "not a factor"),
        ("leg == 'dwon'", "Did you mean 'down'"),
        ("leg == down", "quotes"),
        ("leg < 'up'", "label"),
        ("x", "condition"),
        ("x = 1", "=="),
        ("x > 0,5", "0.5"),
        ("x > 0] + [1", "not one expression"),
        ("action == 0", "action"),
        ("x > 1e999999", "limit"),
        pytest.param("(" * 5000 + "x > 0" + ")" * 5000, "nests", id="brackets"),
        pytest.param("not " * 20_000 + "x > 0", "nests", id="nots"),
    ],
)
def test_a_bad_expression_is_refused_with_its_cause(text, says):
    with pytest.raises(InputError, match=says):
        SENSORS.expression(text, "it")


@pytest.mark.parametrize(
    "typed",
    [
        "0.3,down",
        "[0.3, 1]",
        "(0.31 DOWN)",
        "Leg = 'down', X=.3",
        "0,3;down",
        '{"x": 0.3, "leg": "down"}',
        [0.3, 1],
        np.array([0.3, 1]),
    ],
)
def test_a_state_as_people_type_it(typed):
    assert parse_state(SENSORS, typed).tolist() == [13, 1]


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("0.3", "2 factors"),
        ("2,up", "out of range"),
        ("nan,up", "finite"),
        ("0,2", "no value"),
        ("x=0", "leg"),
        ("x=0,X=0,leg=up", "twice"),
    ],
)
def test_a_bad_state_is_refused(typed, says):
    with pytest.raises(InputError, match=says):
        parse_state(SENSORS, typed)


def test_a_tolerance_counts_the_even_steps_of_listed_numbers():
    space = Space([Factor.cyclic("heading", range(0, 360, 15)), Factor.cyclic("gear", [1, 2, 4])])
    assert Sensors.tolerating(space, {0: Fraction(40)}).reach == (2, 0)
    with pytest.raises(Rejected, match="no even steps"):
        Sensors.tolerating(space, {1: Fraction(1)})


@pytest.mark.parametrize(("text", "holds"), [("not true", False), ("true or x > 1", True), ("not (1 == 2)", True)])
def test_a_constant_condition_stays_a_truth_value(text, holds):
    condition, state = Space([Factor.numerical("x", 0, 3)]).expression(text, "it"), np.zeros((1, 1), np.int64)
    for found in (condition.holds(state), *condition.over(state, state)[:2]):
        assert found.dtype == bool and found.tolist() == [holds]


@pytest.mark.parametrize("total", [1, 2, 3])
def test_the_misreadings_of_many_states_are_those_within_reach(total):
    """The factors are long enough that one list of errors serves every state."""
    space = Space([Factor.numerical("x", 0, 6), Factor.cyclic("ring", range(5))], valid="x != 2 or ring == 0")
    every = space.unrank(np.arange(space.size))
    valid, noise = every[space.is_valid(every)], Sensors(space, (2, 1), total)
    pairs = [(row, *seen) for rows, states in noise.around(valid) for row, seen in zip(rows, states, strict=True)]
    near = [(row, *seen) for row, true in enumerate(valid) for seen in valid[noise.reaches(valid, true)]]
    assert sorted(pairs) == sorted(near)
