"""Limits on single factors are gathered into a box, which must change no verdict."""

from fractions import Fraction
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, check, prove
from stache_verify.kernel.language import sides
from stache_verify.kernel.language.sides import sides_of
from stache_verify.space.space import Space
from tests.worlds import network

SPACE = Space([Factor("x", "numerical", 13, Fraction(-1), Fraction(1, 2), real=True), Factor.numerical("n", -3, 3)])
SHAPES = ["{}", "3 * {}", "1 - {}", "-0.7 * {} + 0.5", "abs({})", "2 * abs({} - 0.3)", "0 * {}", "{0} - 2 * {0}"]


@st.composite
def limits(draw):
    side = draw(st.sampled_from(SHAPES)).format(draw(st.sampled_from("xn")))
    pair = draw(st.permutations([side, draw(st.sampled_from(["-1", "0", "0.5", "0.6", "2", "1e30", "-1e30"]))]))
    text = f" {draw(st.sampled_from(['<', '<=', '==', '!=', '>=', '>']))} ".join(pair)
    return f"not ({text})" if draw(st.booleans()) else text


@given(st.lists(limits(), min_size=2, max_size=3))
def test_a_conjunction_has_the_verdicts_of_its_comparisons(texts):
    ends = [(a, c, b, d) for a in range(13) for b in range(a, 13) for c in range(7) for d in range(c, 7)]
    lo, hi = np.hsplit(np.array(ends), 2)
    each = [SPACE.expression(text, "it").over(lo, hi) for text in texts]
    must, may, split = SPACE.expression(" and ".join(texts), "it").over(lo, hi)
    assert (must == np.all([alone.must for alone in each], axis=0)).all()
    assert (may == np.all([alone.may for alone in each], axis=0)).all()
    assert np.allclose(split, np.max([alone.split for alone in each], axis=0) * (must != may)[:, None], rtol=1e-12)


@settings(max_examples=25)
@given(st.lists(st.lists(limits(), min_size=1, max_size=2).map(" and ".join), min_size=9, max_size=12))
def test_a_long_disjunction_has_the_verdicts_of_its_operands(texts):
    ends = [(a, c, b, d) for a in range(13) for b in range(a, 13) for c in range(7) for d in range(c, 7)]
    lo, hi = np.hsplit(np.array(ends), 2)
    each = [SPACE.expression(text, "it").over(lo, hi) for text in texts]
    with patch.object(sides, "_DENSE", 2000):
        must, may, split = SPACE.expression(" or ".join(texts), "it").over(lo, hi)
    assert (must == np.any([alone.must for alone in each], axis=0)).all()
    assert (may == np.any([alone.may for alone in each], axis=0)).all()
    assert np.allclose(split, np.max([alone.split for alone in each], axis=0) * (must != may)[:, None], rtol=1e-12)


def test_the_usual_ways_to_write_a_box_are_all_gathered():
    assert not sides_of(SPACE.expression("-0.5 <= x < 0.25 and abs(n - 1) <= 1.5 and 3 * x == 1", "it").root).rest


def test_a_box_in_when_takes_the_cells_of_the_same_box_as_ranges():
    def bounded_cells(reach, **when):
        domain = Domain([Factor.numerical(f"x{i}", -reach, reach, real=True) for i in range(6)], actions=3)
        result = prove(policy, domain, [{"name": "p", "always": "score(0) < 50", "over": "reals", **when}])
        assert check(result, policy).proved
        return sum(entry[0] == "bounded" for entry in result.certificate["proof"]["parts"][0]["proofs"][0]["cover"])

    policy = network(0, 6)
    assert bounded_cells(9, when=" and ".join(f"abs(3 * x{i}) <= 1" for i in range(6))) == bounded_cells(0.34) == 1
