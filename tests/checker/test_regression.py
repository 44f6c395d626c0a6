"""The kernel's part of the gate on new violations: each way to spoil its tree is rejected."""

import pytest

from stache_verify import Domain, Factor
from stache_verify.checker.adapter import own_world
from stache_verify.claims.property import load_properties
from stache_verify.kernel import Rejected
from stache_verify.kernel.kinds.regression import confirm_no_new_violation
from stache_verify.tasks.common.inputs import prepare
from tests.plants.loops import linear

LINE = Domain([Factor.numerical("x", 0, 9)], actions=2)
KEEPS, BROKEN, ASKED = ["bounded", 0, [0]], ["broken before", "bounded", 0, [1]], ["queried", [0, 1]]


def confirm(old_from, new_from, tree, **more):
    """Each policy takes the bad action from that x upwards."""
    old, new = (own_world(prepare([linear([[0], [1]], [x - 0.5, 0])], LINE, {})) for x in (old_from, new_from))
    (prop,) = load_properties({"name": "p", "always": "action == 0", **more})
    confirm_no_new_violation(old, new, prop.describe(), tree)


@pytest.mark.parametrize("tree", [[["split", 0, 5], KEEPS, BROKEN], [ASKED]])
@pytest.mark.parametrize("noise", [0, 1])
def test_only_fewer_violations_are_confirmed(tree, noise):
    confirm(5, 7, tree, noise=noise)
    with pytest.raises(Rejected):
        confirm(8, 7, tree, noise=noise)
    with pytest.raises(Rejected):
        confirm(5, 4, tree, noise=noise)


@pytest.mark.parametrize(
    "leaf", [["open"], ["broken before", "open"], ["broken before", "outside"], ["outside"], KEEPS]
)
def test_a_cell_that_neither_policy_closes_is_rejected(leaf):
    with pytest.raises(Rejected):
        confirm(9, 7, [["split", 0, 5], KEEPS, leaf])
