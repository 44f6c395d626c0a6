"""A row's box holds every misreading within the exact tolerance, however float64 rounds its ends."""

from fractions import Fraction

import numpy as np
import pytest
import torch

from stache_verify.checker.adapter import own_world
from stache_verify.checker.kernel.misreadings import StableRows
from stache_verify.tasks.common.inputs import Changes, prepare
from tests.audit.test_tolerance import PLANE, linear


@pytest.mark.parametrize("way", [-1, 1])
@pytest.mark.parametrize(("threshold", "stable"), [(1e-18, False), (1e-12, True)])
def test_a_move_that_cancels_its_row(way, threshold, stable):
    policy = torch.nn.Sequential(linear([[0, 0], [way, 0]], [threshold, 0])).requires_grad_(False)
    row, seen, tolerance = -0.3 * way, 1e-17 * way, Fraction(3, 10)
    assert abs(Fraction(seen) - Fraction(row)) <= tolerance
    assert (policy(torch.tensor([seen, 0])).argmax() == 0) == stable
    subject = prepare([policy], PLANE, {}, on_grid=False, changes=Changes(None))
    kernel = StableRows(own_world(subject), {0: tolerance}, (), subject.space.valid.holds_between)
    towards_zero = [np.array([0]), *[np.array([-1, 0])[::way]] * 50, np.array([-1, -1])]
    assert kernel.confirm(np.array([[row, 0]]), np.array([0]), towards_zero).tolist() == [stable]
