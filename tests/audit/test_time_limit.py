"""`--time` holds for the commands that go through many rows or files, however slow the policy. The clock is fake."""

import numpy as np
import pytest

from stache_verify import Domain, Factor, audit, check, diff, explain
from stache_verify.engines.exhaustive.atlas import enumeration
from stache_verify.tasks.check import task as check_task
from tests.runtime.test_time_limit import PLANE, clock  # noqa: F401

LIMIT = 10


@pytest.fixture
def slow(clock):  # noqa: F811
    """Makes a policy each of whose calls takes 10 ms. Its action changes `stripes` times along x."""

    def make(shift=0.0, stripes=1):
        def policy(observation):
            clock[0] += 0.01
            return np.array([0, np.sin(stripes * np.pi / 2 * observation[0]) + shift])

        return policy

    yield make
    assert LIMIT / 3 < clock[0] <= 1.2 * LIMIT


def log(rows):
    return {"obs": np.random.default_rng(0).uniform(-1, 1, (rows, 2)), "action": [0] * rows}


@pytest.mark.parametrize("tolerance", [None, "x=0.2"])
@pytest.mark.parametrize("rows", [250, 800, 5000])
def test_an_audit_of_a_log_lists_its_mismatches_within_the_limit(slow, rows, tolerance):
    result = audit(slow(), PLANE, states=log(rows), tolerance=tolerance, time=LIMIT)
    assert result.status == "violated" and len(result.mismatches) == min(100, result.log_mismatches)


def test_an_audit_lists_fewer_brittle_regions_once_the_time_is_up(slow):
    line = Domain([Factor.numerical("x", -1, 1, 0.003125)], actions=2)
    result = audit(slow(0.01, stripes=40), line, time=LIMIT, figures=False)
    assert result.status == "proved" and result.regions > 20 > len(result.brittle) > 0


def test_a_grid_whose_distances_would_outlast_the_limit_is_not_enumerated(clock, monkeypatch):  # noqa: F811
    monkeypatch.setattr(enumeration, "_CHART_SECONDS", LIMIT / PLANE.space.size)
    whole, logged = (audit(np.arange(441) % 2, PLANE, states=rows, time=LIMIT) for rows in (None, [[0, 0]]))
    assert (whole.undecided, whole.queries) == (441, 0) and "time limit is too short" in whole.reason
    assert (logged.method, logged.radius_histogram) == ("search", {1: 1})


@pytest.mark.parametrize(("rows", "decided"), [(100, True), (400, False), (5000, False)])
def test_a_diff_of_a_log_keeps_time_for_its_check(slow, rows, decided):
    result = diff(slow(), slow(0.2), PLANE, states=log(rows), max_changed="50%", time=LIMIT)
    assert result.changed_at_least > 0 and (result.changed is not None) == bool(result.certificate) == decided


def test_a_diff_of_a_large_grid_samples_within_the_limit(slow):
    fine = Domain([Factor.numerical(name, -1, 1, 0.0001) for name in "xy"], actions=2)
    assert diff(slow(), slow(1.5), fine, max_changed="90%", time=LIMIT).estimate.samples > 0


def test_the_rest_of_a_folder_is_not_read_after_the_limit(clock, tmp_path, monkeypatch):  # noqa: F811
    policy, read = np.arange(441) % 2, check_task.read_certificate
    for name in "abcd":
        explain(policy, PLANE, [0, 0], region=False).save_certificate(tmp_path / f"{name}.json")
    monkeypatch.setattr(check_task, "read_certificate", lambda path: clock.__setitem__(0, clock[0] + 6) or read(path))
    result = check(tmp_path, policy, time=LIMIT)
    assert [each.status for each in result.certificates] == ["accepted"] + ["unknown"] * 3 and clock[0] == 12
