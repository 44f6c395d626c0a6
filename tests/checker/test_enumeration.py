"""The kernel's listing, distance, noise and expressions against plain enumeration."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stache_verify.kernel.cells import SpaceCells
from stache_verify.kernel.distances import ball_size, cell_sizes
from stache_verify.kernel.factors import Dimension, read_factor
from stache_verify.kernel.listing import count_states, states_in
from stache_verify.kernel.sensors import Sensors
from stache_verify.kernel.space import FactorProduct
from tests.worlds import worlds


def idle():
    pass


def space_of(world, listed):
    """A factor of listed numbers is a table to expressions, and one on a grid is linear."""
    described = map(read_factor, world.domain.describe()["factors"])
    return FactorProduct((f if listed else replace(f, numbers=None) for f in described), world.valid_text, {})


def flat(batches):
    return sorted((row, tuple(s)) for rows, states in batches for row, s in zip(rows, states.tolist(), strict=True))


@given(worlds(most_size=12), st.booleans(), st.data())
def test_cells_list_and_count_their_states(world, listed, data):
    space, centre = space_of(world, listed), data.draw(st.sampled_from(world.product))
    random = np.random.default_rng(data.draw(st.integers(0, 999)))
    lo, hi = np.sort(random.integers(0, [*world.sizes, 9], (2, 6, len(centre) + 1)), axis=0)
    lo[0], hi[0] = 0, [*space.sizes - 1, 99]
    cells = SpaceCells(space, lo[:, :-1], hi[:, :-1], lo[:, -1], hi[:, -1], np.tile(centre, (6, 1)), np.arange(6))
    points = np.array([[*state, world.distance(state, centre)] for state in world.product])
    inside = ((lo[:, None] <= points) & (points <= hi[:, None])).all(axis=2)
    due = [(row, world.product[i]) for row, i in np.argwhere(inside) if world.is_valid(world.product[i])]
    assert flat(states_in(cells, space.valid, idle)) == due
    tight = cells.tightened()
    assert cell_sizes(tight, object).tolist() == inside.sum(axis=1)[tight.owners].tolist()
    whole = SpaceCells.whole(space, np.array(centre))
    assert whole.far[0] == points[:, -1].max() and ball_size(whole, 2) == (points[:, -1] <= 2).sum()
    assert count_states(space, space.valid, idle) == len(world.states)


@given(worlds(most_size=7), st.integers(0, 3), st.booleans(), st.data())
def test_noise_reaches_what_it_allows(world, amount, each, data):
    space, true = space_of(world, False), data.draw(st.sampled_from(world.states))
    noise, row = Sensors.within(space, amount), np.array([true])
    noise = replace(noise, total=sum(noise.reach)) if each else noise
    near = [s for s in world.product if (max if each else sum)(world.apart(s, true)) <= amount]
    assert flat(noise.around(row, idle)) == [(0, state) for state in near if world.is_valid(state)]
    assert list(map(tuple, space.unrank(noise.spread(space.rank(row), idle)).tolist())) == near


def joined(form, *parts):
    return st.tuples(*parts).map(lambda texts: form.format(*texts))


def compared(numbers):
    return joined("({} {} {})", numbers, st.sampled_from(["<", "<=", "==", "!=", ">", ">="]), numbers)


NUMBERS = st.recursive(
    st.sampled_from(["x", "x", "y", "0", "0.5", "-1.25", "3", "1e19"]),
    lambda inner: st.one_of(
        joined("({} {} {})", inner, st.sampled_from("+-*"), inner),
        joined("{}({}, {})", st.sampled_from(["min", "max"]), inner, inner),
        joined("abs(-{})", inner),
        joined("({} if {} else {})", inner, compared(inner), inner),
    ),
    max_leaves=4,
)
CONDITIONS = compared(NUMBERS) | joined(
    "not {} {} {} in [0, x]", compared(NUMBERS), st.sampled_from(["and", "or"]), NUMBERS
)


@given(CONDITIONS, st.booleans())
def test_a_condition_means_what_python_finds_in_fractions(text, real):
    x = Dimension("x", "numerical", 9, Fraction(-1), Fraction(1, 2), real=real)
    y = Dimension("y", "categorical", 3, numbers=(Fraction(3), Fraction(-5, 4), Fraction(1, 2)))
    condition = FactorProduct([x, y], None, {}).condition(text, "it")
    exact = text.replace("0.5", "F(1, 2)").replace("1.25", "F(5, 4)").replace("1e19", "10**19")
    python = eval(f"lambda x, y: {exact}", {"F": Fraction})
    nudges = [Fraction(n * 249_999, 10**6) for n in (-1, 0, 1)]
    truth = np.array(
        [[[python(x.number(i) + d * (real and i % 2), b) for d in nudges] for b in y.numbers] for i in range(x.size)]
    )
    ends = np.array([(a, c, b, d) for a in range(9) for b in range(a, 9) for c in range(3) for d in range(c, 3)])
    must, may, _ = condition.over(ends[:, :2], ends[:, 2:])
    for (a, c, b, d), sure, possible in zip(ends, must, may, strict=True):
        values = truth[a : b + 1, c : d + 1]
        assert sure <= values.all() and values.any() <= possible
        if not real and (a, c) == (b, d):
            assert sure == possible == condition.holds(np.array([[a, c]]))[0]


@pytest.mark.parametrize(
    ("ends", "tolerance", "version", "low", "step", "size"),
    [
        (("0", "1"), "0", 1, "0", "1e-10", 2 * 10**10 + 1),
        (("0", "1"), "0.1", 1, "0", "1e-10", 2 * 10**10 + 1),
        (("0", "1"), "0.1", 2, "-0.1", "1e-9", 24 * 10**8 + 1),
        (("-23", "0.07142857142857143", "23"), "3", 1, "-23", "1e-17", 92 * 10**17 + 1),
        (("-23", "0.07142857142857143", "23"), "3", 2, "-26", "1e-8", 104 * 10**8 + 1),
        (("0", "1.00000000001"), "1e-12", 2, "-1e-9", "1e-9", 2 * (10**9 + 2) + 1),
        (("0.5",), "0", 2, "0.5", "0.5", 1),
    ],
)
def test_the_real_axis(ends, tolerance, version, low, step, size):
    factor = Dimension("x", "numerical", len(ends), numbers=tuple(map(Fraction, ends)))
    axis = factor.continuum(Fraction(tolerance), version)
    assert (axis.low, axis.step, axis.size) == (Fraction(low), Fraction(step), size)
