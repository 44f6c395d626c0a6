"""A row's box holds every misreading within the exact tolerance, however float64 rounds its ends."""

from fractions import Fraction

import numpy as np
import pytest
import torch

from stache_verify.checker.adapter import own_world
from stache_verify.kernel.kinds.misreadings import MisreadRows
from stache_verify.space.tolerances import sensors_of_readings
from stache_verify.tasks.common.inputs import WhatChanges, prepare
from tests.audit.test_tolerance import PLANE, linear


@pytest.mark.parametrize("way", [-1, 1])
@pytest.mark.parametrize(("threshold", "stable"), [(1e-18, False), (1e-12, True)])
def test_a_move_that_cancels_its_row(way, threshold, stable):
    policy = torch.nn.Sequential(linear([[0, 0], [way, 0]], [threshold, 0])).requires_grad_(False)
    row, seen, tolerance = -0.3 * way, 1e-17 * way, Fraction(3, 10)
    assert abs(Fraction(seen) - Fraction(row)) <= tolerance
    assert (policy(torch.tensor([seen, 0])).argmax() == 0) == stable
    subject = prepare([policy], PLANE, {}, on_grid=False, changes=WhatChanges(None))
    sensors = sensors_of_readings(subject.space, {0: tolerance})
    kernel = MisreadRows(own_world(subject), sensors, (), np.array([[row, 0]]), np.array([0]))
    cuts = [2**53 - 2**k - 1 if way == 1 else 2**k - 1 for k in range(52, 1, -1)]  # ever nearer to the reading 0
    splits, leaf = [["split", 0, cut] for cut in cuts], ["bounded"]
    tree = [part for split in splits for part in (split, leaf)] + [leaf] if way == 1 else splits + [leaf] * 52
    assert kernel.confirm(tree, subject.space.valid.holds_between)[1].tolist() == [stable]
