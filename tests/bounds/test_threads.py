"""Threads change how long a proof takes, and nothing else."""

import threading
from unittest.mock import patch

import pytest
from threadpoolctl import threadpool_limits

from stache_verify import Domain, Factor, check, explain
from stache_verify.engines.bounds.bounder import Bounder
from stache_verify.kernel.network import bounds
from stache_verify.runtime import threads
from tests.worlds import network

FINE = Domain([Factor.numerical(f"x{i}", -1, 1, 0.002) for i in range(4)], actions=3)


def test_the_certificate_is_the_same_on_any_number_of_threads():
    module, names, bound = network(2, 4), set(), Bounder.bound

    def watched(*arguments):
        names.add(threading.current_thread().name)
        return bound(*arguments)

    def certificate(count):
        with patch.object(threads, "count", lambda: count):
            return explain(module, FINE, [0] * 4, region=False, cross_check=False, attribution=False).certificate

    small = property(lambda _: 16, lambda *_: None)
    with patch.object(Bounder, "batch", small, create=True), patch.object(Bounder, "bound", watched):
        alone, before = certificate(1), set(names)
        assert certificate(3) == alone
    assert before == {"MainThread"} != names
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
