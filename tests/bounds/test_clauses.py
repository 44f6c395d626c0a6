"""Clauses, proofs by cases and products bounded together prove what is true, and no hints make them prove more."""

import base64
import copy
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, check, prove
from stache_verify.engines.bounds.relaxation import Relaxation
from stache_verify.engines.bounds.relu_cases import CaseSearch
from stache_verify.kernel import Rejected
from stache_verify.kernel.arrays import no_limit
from stache_verify.kernel.network.bounds import margins
from stache_verify.kernel.network.cases import refutes
from stache_verify.kernel.network.enclosure import Choices, Claims, Enclosure
from stache_verify.kernel.network.graph import Network, Node
from stache_verify.kernel.network.inputs import Box
from stache_verify.kernel.network.ledger import Ledger
from stache_verify.kernel.network.operations import Affine, Cast, Product, Relu
from stache_verify.kernel.network.wiring import Wiring
from tests.bounds.test_claims import STATES
from tests.bounds.test_hints import Cube, distances


class Clause:
    """Some claims about a seeded ReLU network. The greatest of them is `room` at its least, over a fine sample."""

    def __init__(self, seed, count, room, in_ball=False):
        centre = STATES[seed % len(STATES)] if in_ball else None
        cube, random = Cube(seed, "ReLU", centre, 7), np.random.default_rng(seed)
        self.sets, self.hull, network = cube.sets, in_ball, cube.wiring.network
        points = np.vstack((STATES, random.uniform(0, STATES.max(), (20_000, 3))))
        points = points[distances(points, centre).sum(axis=1) <= 7] if in_ball else points
        weights = random.normal(size=(count, 3))
        values = network.values(cube.wiring.inputs(points))[network.output] @ weights.T
        constants = -values.mean(axis=0)
        constants += room * values.std() - (values + constants).max(axis=1).min()
        self.claims = Claims(np.zeros(count, np.int64), weights, constants)
        self.enclosure = Enclosure(network, self.sets, Choices(hull=in_ball))

    def search(self):
        relaxation = Relaxation(self.enclosure, self.sets, 0)
        return CaseSearch(relaxation, self.claims, no_limit).run().proof if relaxation.relus else None

    def is_accepted(self, proof=None, shares=None):
        count = len(self.claims.rows)
        hints = {"cases": [proof]} | ({"hull": True} if self.hull else {})
        hints |= {"shares": shares or [1] * count} if count > 1 else {}
        return (margins(self.sets, self.claims, np.zeros(count, bool), [hints], joined=np.arange(count) > 0) > 0).all()


def table_of(proof):
    numbers = np.frombuffer(zlib.decompress(base64.b64decode(proof["table"])), "<f4")
    return numbers.reshape(sum(step < 0 or step % 3 > 0 for step in proof["steps"]), -1).copy()


def with_table(proof, table):
    return proof | {"table": base64.b64encode(zlib.compress(table.astype("<f4").tobytes())).decode()}


@settings(max_examples=30)
@given(st.integers(0, 9999), st.integers(1, 3), st.booleans(), st.data())
def test_no_proof_is_accepted_for_a_clause_that_fails_somewhere(seed, count, in_ball, data):
    true, false = Clause(seed, count, 0.2, in_ball), Clause(seed, count, -1e-3, in_ball)
    assert false.search() is None
    assert not false.is_accepted(shares=data.draw(st.lists(st.floats(0, 1), min_size=count, max_size=count)))
    if (proof := true.search()) is not None:
        assert true.is_accepted(proof) and not false.is_accepted(proof)
        table, random = table_of(proof), np.random.default_rng(seed)
        for _ in range(5):
            changed = table * np.where(random.random(table.shape) < 0.2, random.exponential(size=table.shape), 1)
            assert not false.is_accepted(with_table(proof, changed))


def test_cases_prove_true_clauses_and_narrow_ranges_on_the_way():
    clauses = [Clause(seed, 1 + seed % 3, 0.1, seed % 2 > 0) for seed in range(24)]
    proofs = [clause.search() for clause in clauses]
    assert all(proof is not None or clause.is_accepted() for clause, proof in zip(clauses, proofs, strict=True))
    assert {step % 3 for proof in proofs if proof for step in proof["steps"] if step >= 0} >= {1, 2}


@pytest.fixture(scope="module")
def narrowing():
    """A true clause and its proof, which has a split and starts by narrowing a range."""
    for seed in range(99):
        proof = (clause := Clause(seed, 2, 0.1)).search()
        if proof and proof["steps"][0] % 3 == 1 and any(step % 3 == 0 for step in proof["steps"]):
            return clause, proof
    raise AssertionError("no seed needs such a proof")


def test_a_range_that_is_narrowed_too_far_is_not_accepted(narrowing):
    clause, proof = narrowing
    table = table_of(proof)
    table[0, 0] += 0.01
    assert clause.is_accepted(proof) and not clause.is_accepted(with_table(proof, table))


@pytest.mark.parametrize(
    "forge",
    [
        lambda proof: proof | {"steps": proof["steps"][:-1]},
        lambda proof: proof | {"steps": [*proof["steps"], -1]},
        lambda proof: proof | {"steps": [3 * len(proof["units"]), -1, -1]},
        lambda proof: proof | {"steps": []},
        lambda proof: proof | {"units": [99, *proof["units"][1:]]},
        lambda proof: proof | {"units": [proof["units"][1], *proof["units"][1:]]},
        lambda proof: with_table(proof, table_of(proof)[:-1]),
        lambda proof: with_table(proof, -table_of(proof)),
        lambda proof: with_table(proof, table_of(proof) * np.nan),
    ],
)
def test_a_malformed_proof_by_cases_is_rejected(narrowing, forge):
    clause, proof = narrowing
    with pytest.raises(Rejected, match="case|hint"):
        clause.is_accepted(forge(proof))


@pytest.mark.parametrize("shares", [[1], [1, -1], [1, True], [1, float("nan")]])
def test_malformed_shares_are_rejected(narrowing, shares):
    with pytest.raises(Rejected, match="hint"):
        narrowing[0].is_accepted(shares=shares)


@pytest.fixture(scope="module")
def slanted():
    """Two outputs that are never both low, though each is low in half of the square."""
    module = torch.nn.Linear(2, 2)
    module.load_state_dict({"weight": torch.tensor([[1.0, 2], [-3, -6]]), "bias": torch.tensor([0.001, 0])})
    domain = Domain([Factor.numerical(name, -1, 1, real=True) for name in "xy"], controls=["a", "b"])
    return module, prove(module, domain, [{"name": "either", "always": "a > 0 or b > 0", "over": "reals"}])


def bounded_cells(certificate):
    return [entry for entry in certificate["proof"]["parts"][0]["proofs"][0]["cover"] if entry[0] == "bounded"]


def test_a_weighted_sum_closes_a_slanted_gap_in_one_cell(slanted):
    module, result = slanted
    ((*_, signs, hints),) = bounded_cells(result.certificate)
    assert signs[0] == 0 and sorted(hints["shares"]) == pytest.approx([0.25, 0.75])
    assert check(result.certificate, module).status == "accepted"


@pytest.mark.parametrize(
    "forge",
    [
        lambda signs, hints: (signs[1:], {}),  # each sign alone
        lambda signs, hints: ([0, signs[1], 0, signs[2]], {}),
        lambda signs, hints: (signs, {"shares": hints["shares"][::-1]}),
        lambda signs, hints: (signs, {"shares": [0, 0]}),
        lambda signs, hints: ([*signs, -signs[1]], {"shares": [*hints["shares"], 0]}),  # true, but too weak
        lambda signs, hints: ([0], {}),
    ],
)
def test_a_forged_clause_is_rejected(slanted, forge):
    module, certificate = slanted[0], copy.deepcopy(slanted[1].certificate)
    (cell,) = bounded_cells(certificate)
    cell[-2:] = forge(*cell[-2:])
    assert check(certificate, module).status == "rejected"


def quadratic(random, near):
    """The change of a quadratic form over one step of a loop with a ReLU, or with `near` false, any two forms."""
    start, size = Node(3), 0.05 if near else 1

    def layer(*nodes, weight=None):
        weight = random.normal(size=(3, 3)) if weight is None else weight
        return nodes[0].then(Affine(weight, np.zeros(len(weight))), *nodes[1:])

    state, form = start.then(Cast()), random.normal(size=(3, 3))
    moved = layer(state, layer(state).then(Relu()), weight=np.hstack((np.eye(3), size * random.normal(size=(3, 3)))))
    before, after = (own.then(Product(), layer(own, weight=form)) for own in (state, moved))
    network = Network(layer(before, after, weight=np.repeat([[1.0, -1]], 3, axis=1)))
    wiring = Wiring(network, random.normal(size=3), np.eye(3) / 8, np.arange(3), ())
    return network, Box.between(wiring, STATES.min(axis=0)[None], STATES.max(axis=0)[None])


def bounds_of_products(network, box):
    claims = Claims(np.zeros(2, np.int64), np.array([[1.0], [-1]]), np.zeros(2))
    with np.errstate(all="ignore"):
        found = [Enclosure(network, box, Choices(squares=own)).least(claims).bound for own in (False, True)]
    outputs = network.values(box.wiring.inputs(STATES).astype(np.float32))[network.output]
    return *found, np.array([outputs.min(), -outputs.max()])


@given(st.integers(0, 9999), st.booleans())
def test_products_bounded_together_lie_below_every_state(seed, near):
    apart, together, least = bounds_of_products(*quadratic(np.random.default_rng(seed), near))
    assert (apart <= together).all() and (together <= least).all()


def test_and_lose_far_less_where_they_nearly_cancel():
    found = np.array([bounds_of_products(*quadratic(np.random.default_rng(seed), True)) for seed in range(9)])
    apart, together, least = found.transpose(1, 0, 2)
    assert np.median((least - together) / (least - apart)) < 0.3


def line(weight, bias):
    return Node(1).then(Affine(np.array([[weight]]), np.array([bias])))


def boxes(output, low, high, count=1):
    wiring = Wiring(Network(output), np.zeros(1), np.eye(1), np.arange(1), ())
    return Box.between(wiring, np.full((count, 1), low), np.full((count, 1), high))


POSITIVE = Claims(np.zeros(1, np.int64), np.ones((1, 1)), np.zeros(1))
LEAST_FLOAT = 5e-324  # a quarter of it is rounded to 0


def test_a_share_that_underflows_proves_nothing():
    sets, twice = boxes(line(0.25, 0.75), -9, 9), POSITIVE.plus(POSITIVE)
    found = margins(sets, twice, np.zeros(2, bool), [{"shares": [LEAST_FLOAT, 0]}], joined=np.arange(2) > 0)
    assert (found <= 0).all()


def test_a_slope_that_underflows_proves_nothing():
    always_zero = boxes(line(-0.25, 0.0).then(Relu()), 100, 104)
    assert margins(always_zero, POSITIVE, np.zeros(1, bool), [{"cases": [[[0, LEAST_FLOAT]]]}])[0] <= 0


def test_a_clause_over_two_cells_is_neither_bounded_nor_kept():
    sets, joined = boxes(line(0.25, 0.75), -9, 9, count=2), np.arange(2) > 0
    claims, hints = Claims(np.arange(2), np.ones((2, 1)), np.array([0.0, 99])), [{"shares": [0]}, {"shares": [1]}]
    with pytest.raises(Rejected, match="two cells"):
        margins(sets, claims, np.zeros(2, bool), hints, joined=joined)
    with pytest.raises(Rejected, match="two cells"):
        Ledger().record(Enclosure(sets.wiring.network, sets), claims, hints, joined)


def test_an_accepted_proof_is_remembered_only_for_its_own_claims_and_numbers(narrowing):
    clause, proof = narrowing
    table, false = table_of(proof), clause.claims._replace(constants=clause.claims.constants - 1e3)
    table[0, 0] += 0.01
    assert refutes(clause.enclosure, clause.claims, proof)
    assert not refutes(clause.enclosure, false, proof)
    assert not refutes(clause.enclosure, clause.claims, with_table(proof, table))
