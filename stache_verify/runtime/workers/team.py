"""The workers of one run. They only ever save time: whatever they fail to do is done in this process instead."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from numbers import Integral
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from stache_verify.runtime import limits
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.workers import cluster
from stache_verify.runtime.workers.job import Job, WorkerFailed, pack, release, work

log = logging.getLogger("stache_verify")

Item = TypeVar("Item")
Result = TypeVar("Result")

# Seconds of work in this process. Ray and its workers take a few to start, so a shorter job is better off without.
TRIAL, LONG = 1.0, 8.0
WORTH_SENDING = 0.02
_QUEUED = 2  # items for each worker, so that none waits for us
_RETRIES = 3  # of an item whose worker died
_POLL_SECONDS = 0.2


class Team:
    def __init__(self, workers: int | None, address: str | None) -> None:
        """Checks the request and starts nothing. With an address, `workers` caps the share of the cluster."""
        whole = isinstance(workers, Integral) and not isinstance(workers, bool)
        if workers is not None and not (whole and 1 <= workers <= limits.WORKERS):
            raise InputError(
                f"--workers is {workers!r}. Give a whole number from 1 to the limit of {limits.WORKERS:,}."
            )
        cluster.require_ray()
        if address is not None:
            cluster.require_reachable(address)
        self._workers, self._address = workers and int(workers), address
        self.budget = Budget()  # replaced by the run's own, once its clock starts
        self.size = 0  # how many workers are running
        self._spent, self._closed = 0.0, address is None and workers == 1
        self._stack = ExitStack()
        self._sent: WeakKeyDictionary[Job, tuple[str, Any]] = WeakKeyDictionary()

    def worked(self, seconds: float) -> None:
        """Count work that was done here and could have been spread."""
        self._spent += seconds

    def wanted(self, ahead: float = 0) -> bool:
        """Whether to spread work now, with so many seconds of it in sight. This is what starts the workers."""
        long = self._spent >= TRIAL and self._spent + ahead >= LONG and self.budget.seconds_left > LONG
        if long and not self.size and not self._closed:
            self._start()
        return self.size > 0

    def map(self, job: Job, items: Iterable[Item], here: Callable[[Item], Result]) -> Iterator[tuple[Item, Result]]:
        """Each item with its result, in any order. `here` does in this process what the job does in a worker."""
        waiting: Iterator[Item] = iter(items)
        running: dict[Any, Item] = {}
        try:
            failure = yield from self._spread(job, waiting, running)
        finally:
            self._cancel(running)
        for rest in (running.values(), waiting):
            for item in rest:
                self.budget.tick()
                yield item, here(item)  # if the fault is the policy's, it comes out here as it would without workers
                if failure is not None and self.size:
                    self._give_up(failure)

    def close(self) -> None:
        self.size, self._closed = 0, True
        self._sent.clear()
        self._stack.close()

    def _spread(self, job: Job, waiting: Iterator[Item], running: dict[Any, Item]) -> Any:
        """Yields as `map` does. Returns the error that stopped the workers, if one did."""
        if not self.size:
            return None
        import ray

        try:
            if job not in self._sent:
                name, packed = pack(job)
                self._sent[job] = name, ray.put(packed)
        except Exception as error:
            return error
        while True:
            for item in islice(waiting, max(0, self._at_once - len(running))):
                running[self._task.remote(release(), *self._sent[job], item)] = item
            if not running:
                return None
            self.budget.tick()
            try:
                done = [(ref, ray.get(ref)) for ref in ray.wait(list(running), timeout=_POLL_SECONDS)[0]]
            except Exception as error:
                return error
            for ref, result in done:
                if isinstance(result, WorkerFailed):
                    return result
                yield running.pop(ref), result

    def _cancel(self, running: dict[Any, Any]) -> None:
        if running and self.size:
            import ray

            for ref in running:
                ray.cancel(ref)

    def _start(self) -> None:
        self._closed = True  # so that a start that fails is not tried again
        try:
            import ray

            own = self._address is None and not ray.is_initialized()
            most = self._workers or limits.WORKERS
            if own:
                most = min(most, max(os.cpu_count() or 1, 2))
                self._stack.enter_context(cluster.local(most))
            elif self._address is not None and not ray.is_initialized():
                self._stack.enter_context(cluster.connected(self._address))
            options = {} if own else {"runtime_env": {"env_vars": cluster.ONE_THREAD}}
            self._task = ray.remote(num_cpus=1, max_retries=_RETRIES, **options)(work)
            cores = max(int(ray.cluster_resources().get("CPU", 0)), 1)
        except InputError:
            raise
        except Exception as error:
            return self._give_up(error)
        self.size = min(most, cores)
        self._at_once = self.size if most < cores else _QUEUED * self.size
        log.info(f"The work is spread over {self.size} Ray worker{'s' if self.size > 1 else ''}.")

    def _give_up(self, error: Exception) -> None:
        first_line = str(error).strip().partition("\n")[0][:300]
        log.warning(f"The workers cannot be used ({type(error).__name__}: {first_line}). This process does the rest.")
        self.close()
