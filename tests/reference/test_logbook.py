"""A flow that the kernel followed in a search is recalled only for what it shows."""

from fractions import Fraction

import numpy as np
import pytest

from stache_verify.engines.closed_loop.plant.proofs import closed_loop
from stache_verify.kernel.arrays import no_limit
from stache_verify.kernel.network.ledger import Ledger
from stache_verify.kernel.plant.flow import Course
from stache_verify.kernel.plant.lattice import Lattice
from stache_verify.kernel.plant.logbook import Logbook
from stache_verify.kernel.plant.pieces import InitialPieces
from stache_verify.kernel.plant.zonotopes import Folding
from tests.plants.loops import Problem
from tests.plants.support import line, linear

HALVES = InitialPieces.of([["split", 0], ["piece"], ["piece"]], 1)
FOLDING, LATTICE = Folding(np.ones(1), 0), Lattice(np.zeros(1), np.eye(1) / 10)


def logbook(ledger, gain=0.0, plant=None, **prop):
    """The point starts from -0.1 to 0.1. With no gain, it moves up by 1 at each step."""
    problem = Problem(linear([gain], bias=[1.0]), line(**plant or {}), **prop or {"always": "x < 9"})
    return Logbook(closed_loop(problem.subject, problem.prop), FOLDING, ledger)


def followed(book, owners, course, must_end=False):
    book.follow(owners, course, no_limit, None, must_end)
    return book


def test_not_for_other_steps_owners_or_lattices():
    book = followed(logbook(Ledger()), HALVES[:1], Course(3))
    assert [outcome.under_way for outcome in book.recall(None, HALVES[:1], Course(3))] == [True]
    for course in (Course(2), Course(4), Course(3, LATTICE)):
        assert book.recall(None, HALVES[:1], course) is None
    for owners in (HALVES, HALVES[1:], InitialPieces.whole(1)):
        assert book.recall(None, owners, Course(3)) is None
    assert book.recall(LATTICE, np.array([[0, 1]]), Course(3)) is None  # the cell whose key is the piece's number


@pytest.mark.parametrize(
    "change",
    [
        {"gain": 1e-6},
        {"always": "x <= 9"},
        {"eventually": "x < 9"},
        {"always": "x < 9", "when": "x > 0"},
        {"always": "x < 9", "tolerance": {"x": Fraction(1, 100)}},
        {"plant": {"initial": {"x": [-0.1, 0.2]}}},
        {"plant": {"next": {"x": "x - u"}}},
        {"plant": {"ends": "x > 2"}},
        {"plant": {"slack": 1e-9}},
        {"plant": {"disturbance": {"wind": [0, 1]}}},
    ],
    ids=str,
)
def test_not_for_another_policy_plant_or_property(change):
    followed(logbook(ledger := Ledger()), HALVES, Course(3))
    assert logbook(ledger).recall(None, HALVES, Course(3))
    assert logbook(ledger, **change).recall(None, HALVES, Course(3)) is None


def test_runs_that_have_ended_count_from_their_last_step_on():
    book = followed(logbook(Ledger(), eventually="x > 2.5"), HALVES, Course(5))
    assert [book.recall(None, HALVES, Course(steps)) is not None for steps in (2, 3, 9)] == [False, True, True]


@pytest.mark.parametrize(("prop", "must_end"), [({"always": "x < 3.05"}, False), ({"eventually": "x < 0.05"}, True)])
def test_an_owner_with_a_fault_is_not_kept(prop, must_end):
    book = followed(logbook(Ledger(), **prop), HALVES, Course(3), must_end)
    assert book.recall(None, HALVES[:1], Course(3))
    assert book.recall(None, HALVES[1:], Course(3)) is None
