"""Z3's own job: scopes that intervals cannot decide, and the cases by which the kernel confirms them."""

import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, batched, check, prove
from stache_verify.engines.cover import loop
from stache_verify.runtime.budget import Undecided
from tests.checker.test_mutations import places
from tests.worlds import altered

WIDE = Domain([Factor.numerical(name, 0, 999, real=False) for name in "abcdef"], actions=2)
SMALL = Domain([Factor.numerical(name, 0, 4, real=False) for name in "abc"], actions=2)
TOTAL = "a + b + c + d + e + f"
COVER = ("proof", "parts", 0, "proofs", 0, "cover")
STAY = batched(lambda seen: np.zeros(len(seen), int))

RULES = {
    "one sum twice": {"when": f"{TOTAL} < 3000", "always": f"{TOTAL} < 3001"},
    "sums that add up": {"when": "a + b + c < 1500 and d + e + f < 1500", "always": f"{TOTAL} < 2999"},
    "only in whole numbers": {"when": f"2 * ({TOTAL}) >= 6001", "always": f"{TOTAL} >= 3001"},
    "over the reals": {"when": f"{TOTAL} < 3000", "always": f"{TOTAL} <= 3000", "over": "reals"},
}


@pytest.mark.parametrize("rule", RULES)
def test_a_scope_that_is_empty_only_by_its_sums_is_proved(rule):
    result = prove(STAY, WIDE, [{"name": "p", **RULES[rule]}])
    assert result.status == "proved" and check(result, STAY).proved
    assert any(path[-1:] == ("cases",) for path, _ in places(result.certificate["proof"]))


def next_cell(self, node, cell, bounded):
    self.refiner.refine(node, cell, bounded)
    self.refiner.finish()


def test_a_proposer_that_takes_the_next_cell_fails_where_z3_does_not():
    """Both may look at the budget a thousand times."""

    def status():
        ticks = itertools.count()

        def tick(_):
            if next(ticks) == 1000:
                raise Undecided("the work is spent")

        with mock.patch("stache_verify.runtime.budget.Budget.tick", tick):
            return prove(STAY, WIDE, [{"name": "p", **RULES["one sum twice"]}]).status

    assert status() == "proved"
    with mock.patch.object(loop.Cegar, "close", next_cell):
        assert status() == "unknown"


def test_no_step_of_the_cases_can_be_dropped_and_they_prove_no_wider_rule():
    certificate = prove(STAY, WIDE, [{"name": "p", **RULES["sums that add up"]}]).certificate
    path, steps = next((path, steps) for path, steps in places(certificate) if path[-1:] == ("cases",))
    for dropped in range(len(steps)):
        assert check(altered(certificate, path, steps[:dropped] + steps[dropped + 1 :]), STAY).status == "rejected"
    false = altered(certificate, ("claim", "spec", 0, "always"), f"{TOTAL} < 2998")
    assert "marked outside" in check(false, STAY).reason


sums = st.lists(st.integers(-2, 2), min_size=3, max_size=3).filter(any)


@st.composite
def cases(draw, splits, depth=0):
    if depth < len(splits) and draw(st.integers(0, 3)):
        weights, cut = splits[depth]
        step = ["split", weights, cut + draw(st.integers(-1, 1))]
        return [step, *draw(cases(splits, depth + 1)), *draw(cases(splits, depth + 1))]
    multipliers = st.lists(st.integers(-1, 3), min_size=depth, max_size=depth)
    return [draw(st.just(["false"]) | multipliers.map(lambda found: ["farkas", found]))]


@settings(max_examples=40)
@given(st.lists(sums, min_size=1, max_size=3), st.sampled_from(["valid", "reals"]), st.data())
def test_no_cases_close_a_scope_that_has_a_state(limits, over, data):
    """One state meets each limit exactly, so that the scope is as thin as can be."""
    corner = data.draw(st.lists(st.integers(0, 4), min_size=3, max_size=3))
    limits = [(weights, int(np.dot(weights, corner))) for weights in limits]
    inside = " and ".join(f"{a} * a + {b} * b + {c} * c <= {cut}" for (a, b, c), cut in limits)
    certificate = prove(STAY, SMALL, [{"name": "p", "always": "True", "over": over}]).certificate
    certificate["claim"]["spec"][0]["always"] = f"not ({inside})"
    for _ in range(8):
        forged = altered(certificate, COVER, [["outside", {"cases": data.draw(cases(limits))}]])
        assert any(fault in check(forged, STAY).reason for fault in ("marked outside", "whole multiplier"))


def test_under_noise_only_states_that_can_be_seen_are_asked_about():
    domain = Domain([Factor.numerical(name, 0, 11) for name in "abcd"], actions=2)
    spec = [{"name": "p", "when": "a == b and c == d", "always": "action == 0", "noise": 1}]
    result = prove(STAY, domain, spec, cross_check=False)
    seen = sum(abs(a - b) + abs(c - d) <= 1 for a, b, c, d in itertools.product(range(12), repeat=4))
    assert result.status == "proved" and result.queries == seen
    assert check(result, STAY).proved
