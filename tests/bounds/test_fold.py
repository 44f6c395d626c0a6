"""B9. A bound on a folded network holds for the whole network's exact and float32 runs, whatever the hint says."""

import itertools
import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, check, explain, load_policy, prove
from stache_verify.engines.bounds import folding
from stache_verify.engines.bounds.relaxation import Relaxation
from stache_verify.engines.branch.frontier import Frontier, Splits
from stache_verify.engines.cover import branching
from stache_verify.kernel.network.ball import Ball
from stache_verify.kernel.network.bounds import margins
from stache_verify.kernel.network.enclosure import Claims, Enclosure
from stache_verify.kernel.network.fold import folded
from stache_verify.kernel.network.graph import Network, Node
from stache_verify.kernel.network.inputs import Box
from stache_verify.kernel.network.ledger import Ledger
from stache_verify.kernel.network.operations import Affine, Maximum, Relu, Tanh
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.kernel.reading import Rejected
from stache_verify.space.cells import Cells
from tests.bounds.test_bounds import QUICK
from tests.brackets.support import EAGER_FOLDS, eager_brackets, two_islands
from tests.checker.test_mutations import places
from tests.worlds import altered

SQUARE = Domain([Factor.numerical(name, 0, 100) for name in "xy"], actions=2)


def random_wiring(dice):
    """Two linear factors and a tabled one, each with the codes 0 to 5. Some layers read two earlier ones."""

    def layer(width, *operands):
        shape = (width, 1 + sum(node.width for node in operands))
        numbers = dice.normal(size=shape).astype(np.float32).astype(float)
        return operands[0].then(Affine(numbers[:, 1:], numbers[:, 0]), *operands[1:])

    nodes = [Node(3)]
    for kind in dice.choice(["relu", "tanh", "maximum"], dice.integers(1, 4), p=[0.8, 0.1, 0.1]):
        before = layer(5, nodes[-1], *nodes[: dice.integers(2)])
        others = [layer(5, nodes[-1])] if kind == "maximum" else []
        nodes.append(before.then({"relu": Relu(), "tanh": Tanh(), "maximum": Maximum()}[kind], *others))
    output = layer(2, nodes[-1])
    network = Network(output.then(Relu()) if dice.random() < 0.2 else output)
    return Wiring(network, dice.normal(size=3), dice.normal(size=(8, 3)) / 3, np.arange(2), ((2, slice(2, 8)),))


def compare_fold(seed):
    """Over a point, a box and a ball inside a random fold."""
    dice = np.random.default_rng(seed)
    wiring, weights = random_wiring(dice), dice.normal(size=(4, 2))
    first, lo, centre, hi, last = np.sort(dice.integers(0, 6, (5, 3)), axis=0)[:, None]
    states = np.array(list(itertools.product(*map(range, lo[0], hi[0] + 1))))
    network, distances = wiring.network, np.abs(states - centre).sum(axis=1)
    runs = [network.values(wiring.inputs(states).astype(kind))[network.output] for kind in (float, np.float32)]
    claims, hints = Claims(np.zeros(4, np.int64), weights, np.zeros(4)), {"fold": np.append(first, last).tolist()}
    for sets, radius in (
        (Box.between(wiring, centre, centre), 0),
        (Box.between(wiring, lo, hi), 15),
        (Ball.around(wiring, lo, hi, centre[0], np.array([1]), lambda a, b: np.abs(a - b)), 1),
    ):
        least = (np.array(runs)[:, distances <= radius] @ weights.T).min(axis=(0, 1))
        bounds = margins(sets, claims, np.zeros(4, bool), [hints | {"ranges": int(dice.integers(2))}])
        assert (bounds <= least).all()
        assert radius or (least - bounds < 0.02).all()


@settings(max_examples=settings.default.max_examples)
@given(st.integers(0, 2**32))
def test_a_folded_bound_is_below_the_outputs_in_every_state(seed):
    compare_fold(seed)


def line(weights, biases):
    """The sum of ReLUs of one factor."""
    hidden = Node(1).then(Affine(np.array(weights, float)[:, None], np.array(biases, float))).then(Relu())
    network = Network(hidden.then(Affine(np.ones((1, len(weights))), np.zeros(1))))
    return Wiring(network, np.zeros(1), np.eye(1), np.arange(1), ())


def test_only_the_relus_that_bend_in_the_box_are_left():
    wiring = line([1, 1, 1], [-2.5, -5.5, -8.5])
    for (lo, hi), left in {(0, 9): [3], (3, 8): [1], (3, 5): []}.items():
        nodes = folded(wiring, np.array([lo]), np.array([hi])).network.nodes
        assert [node.width for node in nodes if isinstance(node.operation, Relu)] == left


@pytest.mark.parametrize(
    ("weight", "fold", "says"),
    [
        (1, [0, 5], "outside its fold"),
        (1, [1, 9], "outside its fold"),
        (1, [9, 0], "outside its fold"),
        (1, [-1, 9], "cannot be folded"),
        (1e20, [0, 2**60], "overflow"),
        *((1, fold, "not a box") for fold in ([], [0], [0, 9.0], [[0], [9]], [False, 9], [0, 2**63], None, "09")),
    ],
)
def test_a_fold_must_be_a_box_around_its_cell(weight, fold, says):
    """In the box from 0 to 5 the ReLU is off, and so there the output is below 1."""
    sets = Box.between(line([weight], [-5.5]), np.array([[0]]), np.array([[9]]))
    with pytest.raises(Rejected, match=says):
        margins(sets, Claims(np.zeros(1, np.int64), -np.ones((1, 1)), np.ones(1)), np.zeros(1, bool), [{"fold": fold}])


def proof(policy):
    spec = [{"name": "p", "when": "abs(y - 50) > 16 or abs(x - 50) < 9", "always": "action == 0", "over": "reals"}]
    return prove(
        policy, Domain([Factor.numerical(name, 0, 100, 0.5) for name in "xy"], actions=2), spec, cross_check=False
    )


def bracket(policy):
    with eager_brackets():
        return explain(policy, SQUARE, (25, 50), gap=0.05, **QUICK)


@pytest.mark.parametrize("job", [proof, bracket])
def test_a_certificate_with_folds_is_accepted_and_not_with_one_that_misses_its_cell(job):
    policy = load_policy(two_islands())
    with mock.patch.multiple(folding, **EAGER_FOLDS), mock.patch.object(branching, "_CROWDED", 0):
        certificate = json.loads(json.dumps(job(policy).certificate))
    folds = [path[:-1] for path, _ in places(certificate) if path[-2:] == ("fold", 0)]
    assert folds and check(certificate, policy).status == "accepted"
    for path in (folds[0], folds[-1]):
        assert "outside its fold" in check(altered(certificate, path, [0, 0, 0, 0]), policy).reason


def test_a_linear_program_is_made_of_a_step_that_reads_several_others():
    wiring = folded(line([1, 1, 1], [-2.5, -5.5, -8.5]), lo := np.array([3]), hi := np.array([9]))
    sets = Box.between(wiring, lo[None], hi[None])
    relaxation = Relaxation(Enclosure(wiring.network, sets), sets, 0)
    assert relaxation.relus == 2 and relaxation.outputs_at(np.ones(1)) == pytest.approx([10.5])


def test_the_ledger_keeps_a_fold_for_its_own_network_and_box_alone():
    ledger, wiring, (lo, hi) = Ledger(), line([1], [-5.5]), np.array([[0], [5]])
    kept = ledger.folded(wiring, lo, hi)
    assert ledger.folded(wiring, lo, hi) is kept and not kept.network.layers[0].bias.flags.writeable
    for other in ((wiring, lo, hi + 1), (line([1], [-4.5]), lo, hi)):
        assert ledger.folded(*other).digest == folded(*other).digest != kept.digest


def test_a_search_cannot_plant_the_fold_of_a_smaller_box():
    """The ReLU is off from 0.9 to 5, but on at 0."""
    ledger, sets = Ledger(), Box.between(line([-1], [0.5]), np.array([[0]]), np.array([[5]]))
    ledger.folded(sets.wiring, np.array([0.9]), np.array([5.0]))
    below_a_quarter = Claims(np.zeros(1, np.int64), -np.ones((1, 1)), np.array([0.25]))
    assert margins(sets, below_a_quarter, np.zeros(1, bool), [{"fold": [0, 5]}], ledger=ledger) < 0


def test_the_frontier_gives_up_each_leaf_once_in_compact_groups():
    lo = np.random.default_rng(0).permutation(list(itertools.product(range(8), range(8), [0])))
    frontier, taken = Frontier(), []
    frontier.add(Splits.halves(np.arange(64), Cells(lo, lo), np.zeros(64, np.int64)))
    while frontier:
        taken.append(frontier.take_neighbours(16))
    assert sorted(Splits.join(taken).nodes) == list(range(64))
    assert [np.ptp(group.cells.lo, axis=0).tolist() for group in taken] == [[3, 3, 0]] * 4


def test_a_fold_is_not_used_where_its_rounding_would_blur_small_cells():
    wiring, near = line([1] * 200, [0.5] * 200), np.arange(100)[:, None]
    far = np.vstack((near, [[10**6]]))
    assert folding.fold_around(Box.between(wiring, near + 1000, near + 1000))[1] == {"fold": [1000, 1099]}
    assert folding.fold_around(Box.between(wiring, far, far)) == (wiring, {})
