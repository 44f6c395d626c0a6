"""Helpers and threads change how long a proof takes, and nothing else."""

import threading
import time
from concurrent.futures import wait
from contextlib import closing
from unittest.mock import patch

import pytest
from threadpoolctl import threadpool_limits

from stache_verify import Domain, Factor, audit, check, explain
from stache_verify.engines.bounds.bounder import Bounder
from stache_verify.kernel.network import bounds
from stache_verify.runtime import threads
from stache_verify.runtime.workers import team
from stache_verify.runtime.workers.job import Job
from stache_verify.runtime.workers.team import Team
from tests.worlds import network

FINE = Domain([Factor.numerical(f"x{i}", -1, 1, 0.002) for i in range(4)], actions=3)


@pytest.fixture
def helped(monkeypatch):
    """Two cores, and a helper that is waited for from the start. Gives the names of the jobs whose results it sent."""
    received, collect, is_helped = [], Team._collect, Team._is_helped

    def counted(self, job, items, waiting, running, done, seconds):
        before, failure = len(done), collect(self, job, items, waiting, running, done, seconds)
        received.extend([job.run.__name__] * (len(done) - before))
        return failure

    def once_loaded(self, job):
        is_helped(self, job)
        wait(self._busy_with.get(job, []))
        return is_helped(self, job)

    for name, value in {"HELP_AFTER": 0, "WORTH_SENDING": 30}.items():
        monkeypatch.setattr(team, name, value)
    monkeypatch.setattr(threads, "count", lambda: 2)
    monkeypatch.setattr(Team, "_collect", counted)
    monkeypatch.setattr(Team, "_is_helped", once_loaded)
    monkeypatch.setattr(Bounder, "batch", property(lambda _: 16, lambda *_: None), raising=False)
    return received


def certificate(module, **options):
    return explain(module, FINE, [0] * 4, region=False, cross_check=False, attribution=False, **options).certificate


def test_a_helper_changes_no_certificate_and_its_bounds_are_not_done_again(helped):
    alone = certificate(module := network(2, 4), workers=1)
    assert not helped
    with patch.object(bounds, "hinted_bounds", side_effect=AssertionError("bounded again")):
        assert certificate(module) == alone
    assert "_bound" in helped


def test_a_helper_answers_for_a_network_but_never_runs_the_users_code(helped, monkeypatch):
    monkeypatch.setattr("stache_verify.policies.oracle.parallel.WORTH_SENDING", 1e-9)
    grid = Domain([Factor.numerical(f"x{i}", -1, 1, 0.25) for i in range(4)], actions=3)
    audit(lambda x: int(x[0] > 0), grid, figures=False)
    assert not helped
    together, alone = (audit(network(2, 4), grid, figures=False, workers=n).to_dict() for n in (None, 1))
    assert together == alone and "_answer" in helped


def test_a_late_helpers_item_is_done_here(helped, monkeypatch):
    monkeypatch.setattr(team, "WORTH_SENDING", 0.01)
    with closing(Team(None)) as two, patch.object(Team, "_is_helped", lambda *_: next(turns, False)):
        turns = iter([True] * 2)
        two._start()
        slow = Job(lambda: None, lambda _, item: time.sleep(60), plain=True)
        assert list(two.map(slow, [1, 2], lambda item: -item)) == [-1, -2]
        assert [future.done() for future in two._busy_with[slow]] == [False]


def test_a_check_on_threads_still_rejects():
    alone = certificate(module := network(2, 4))
    one_by_one = patch.object(bounds, "_batch_size", lambda _: 1)
    with patch.object(threads, "count", lambda: 3), one_by_one:
        assert check(alone, module).status == "accepted"
        with patch.object(threads, "each", lambda function, items: map(function, items[1:])):
            assert check(alone, module).status == "rejected"


def test_one_thread_for_linear_algebra_is_one_thread_for_us():
    with threadpool_limits(1):
        assert set(threads.each(lambda _: threading.current_thread().name, range(4))) == {"MainThread"}


def test_an_error_in_a_thread_reaches_the_caller():
    with patch.object(threads, "count", lambda: 2), pytest.raises(ZeroDivisionError):
        list(threads.each(lambda x: 1 / x, [1, 0, 2]))


def test_cores_that_are_kept_from_blas_still_serve_our_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(2):
        cores = threads.count()
        with threads.only_one():
            assert threads.count() == cores
    with threadpool_limits(1):
        assert threads.count() == 1
