"""The verdicts on logged rows, in cases that can be worked out by hand."""

from fractions import Fraction

import numpy as np
import pytest

from stache_verify import Domain, Factor, audit
from stache_verify.checker.adapter import own_world
from stache_verify.kernel import Rejected
from stache_verify.kernel.kinds.misreadings import MisreadRows
from stache_verify.kernel.sensors import Sensors
from stache_verify.tasks.common.inputs import prepare
from tests.plants.support import linear


def test_rows_with_a_factor_that_is_looked_up():
    """The action is 0 where x + gear / 10 is above 0.5."""
    domain = Domain([Factor.numerical("x", -1, 1, 0.1), Factor.categorical("gear", [1, 2, 5])], actions=2)
    policy, rows = linear([1.0, 0.1], [0.0, 0.0], bias=[0.0, 0.5]), [[0.05, 1], [0.05, 2], [0.05, 5]]
    counts = audit(policy, domain, states=rows, tolerance="x=0.1").tolerance
    assert (counts.stable, counts.flippable, counts.undecided) == (2, 1, 0)


@pytest.mark.parametrize(("tolerance", "stable"), [(10, 1), (11, 0)])
def test_a_row_past_its_range_is_misread_by_the_whole_tolerance(tolerance, stable):
    """The action changes below 4.5. That is 11 steps from 15, and the range has only 9."""
    domain = Domain([Factor.numerical("n", 0, 9, real=False)], actions=2)
    policy = linear([1.0], [0.0], bias=[0.0, 4.5])
    counts = audit(policy, domain, states=[[15], [0]], tolerance={"n": tolerance}).tolerance
    assert (counts.stable, counts.flippable) == (stable, 2 - stable)


@pytest.mark.parametrize("kind", [Factor.cyclic, Factor.categorical])
def test_the_kernel_refuses_a_sensor_whose_errors_are_no_range_of_values(kind):
    """One step from the first value reaches the last, where the action differs."""
    policy = linear([0.0], [1.0], bias=[8.5, 0.0])
    subject = prepare([policy], Domain([kind("n", list("abcdefghij"))], actions=2), {}, on_grid=False)
    sensors = Sensors.tolerating(subject.space.unrounded(), {0: Fraction(1)})
    with pytest.raises(Rejected, match="not numerical"):
        MisreadRows(own_world(subject), sensors, (), np.zeros((1, 1)), np.zeros(1, np.int64))
