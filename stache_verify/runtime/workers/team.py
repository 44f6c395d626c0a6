"""The workers of one run. They only ever save time: whatever they fail to do is done in this process instead."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

from stache_verify.runtime import limits, threads
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.errors import InputError, require_whole
from stache_verify.runtime.workers import cluster
from stache_verify.runtime.workers.job import RETRIES, Job, WorkerFailed, pack
from stache_verify.runtime.workers.processes import Processes
from stache_verify.runtime.workers.store import Store

log = logging.getLogger("stache_verify")

Item = TypeVar("Item")
Result = TypeVar("Result")

# Workers take some seconds to start. So they start only after TRIAL seconds of work in this process, and only if the
# whole job seems to take LONG seconds or more.
TRIAL, LONG = 1.0, 8.0
WORTH_SENDING = 0.02  # seconds; shorter work is not sent to a worker
_QUEUED = 2  # items submitted per worker, so that its next one is ready when it finishes
_POLL_SECONDS = 0.2


class Pool(Protocol):
    name: str  # of one worker, for messages
    size: int
    takes_more: bool  # whether extra items queue. If not, they would use more of a cluster's cores than `size`

    def share(self, packed: bytes) -> Any:
        """Make these bytes available to every worker. Returns a small handle for `submit`."""

    def submit(self, name: str, shared: Any, item: Any) -> Future[Any]: ...

    def cancel(self, future: Future[Any]) -> None: ...


class Team:
    def __init__(self, workers: int | None = None, address: str | None = None) -> None:
        """Checks the request and starts nothing. With an address, `workers` caps the share of the cluster."""
        if workers is not None:
            require_whole("workers", workers, 1, limits.WORKERS)
        if address is not None:
            cluster.require_ray()
            cluster.require_reachable(address)
        self._most, self._address = int(workers or limits.WORKERS), address
        self.budget = Budget()  # replaced by the run's own, once its clock starts
        self._spent, self._may_start = 0.0, address is not None or workers not in (None, 1)
        self._pool: Pool | None = None
        self._deaths, self._endings = 0, ExitStack()
        self._shared: WeakKeyDictionary[Job, tuple[str, Any]] = WeakKeyDictionary()

    @property
    def size(self) -> int:
        """How many workers are running."""
        return 0 if self._pool is None else self._pool.size

    def worked(self, seconds: float) -> None:
        """Count seconds of work that was done in this process, and could have been spread over workers."""
        self._spent += seconds

    def wanted(self, ahead: float = 0) -> bool:
        """Whether to use workers, if `ahead` more seconds of work are expected. Starts them once that is worthwhile."""
        long = self._spent >= TRIAL and self._spent + ahead >= LONG and self.budget.seconds_left > LONG
        if long and self._may_start:
            self._start()
        return self.size > 0

    def map(
        self,
        job: Job,
        items: Sequence[Item],
        here: Callable[[Item], Result],
        store: Store[Item, Any] | None = None,
        threaded: bool = False,
    ) -> Iterator[Result]:
        """Each item's result, in order. `here` does in this process what the job does in a worker.

        What the `store` has from an earlier run is not done again. The rest is done here, each item when its result is
        asked for, until the work has proved long enough for workers. Without workers, `threaded` work uses threads.
        """
        if threaded and store is None and not self.size:
            yield from threads.each(here, items)
            return
        waiting = deque(place for place, item in enumerate(items) if store is None or not store.has(item))
        running: dict[Future[Any], int] = {}
        done: dict[int, Result] = {}
        new, seconds, failure = set(waiting), 0.0, None
        try:
            for place, item in enumerate(items):
                if store is not None and place not in new:
                    yield store.through(item, here)
                    continue
                spread = len(waiting) + len(running) > 1 or bool(running)
                while place not in done and spread and failure is None and self.wanted(seconds * len(waiting)):
                    failure = self._collect(job, items, waiting, running, done)
                if place not in done:
                    started, done[place] = time.monotonic(), here(item)
                    seconds = time.monotonic() - started
                    self.worked(seconds if len(items) > 1 else 0)
                    if waiting and waiting[0] == place:
                        waiting.popleft()
                    if failure is not None and self.size:  # the item succeeded here, so the workers are at fault
                        self._give_up(failure)
                result = done.pop(place)
                yield result if store is None else store.keep(item, result)
        finally:
            for future in running if self._pool is not None else ():
                self._pool.cancel(future)  # type: ignore[union-attr]

    def close(self) -> None:
        self._pool, self._may_start = None, False
        self._shared.clear()
        self._endings.close()

    def _collect(
        self, job: Job, items: Sequence[Any], waiting: deque[int], running: dict[Future[Any], int], done: dict[int, Any]
    ) -> Exception | None:
        """Keeps the workers busy, and waits a moment for results. Returns the error that stopped them, if one did."""
        self.budget.tick()
        pool: Pool = self._pool  # type: ignore[assignment]
        try:
            if job not in self._shared:
                name, packed = pack(job)
                self._shared[job] = name, pool.share(packed)
            while waiting and len(running) < pool.size * (_QUEUED if pool.takes_more else 1):
                running[pool.submit(*self._shared[job], items[waiting[0]])] = waiting[0]
                waiting.popleft()
            for future in sorted(wait(running, _POLL_SECONDS, FIRST_COMPLETED).done, key=running.__getitem__):
                if isinstance(result := future.result(), WorkerFailed):
                    return result
                done[running.pop(future)] = result
        except BrokenExecutor as error:
            if (deaths := self._deaths + 1) > RETRIES:
                return error
            self._deaths = deaths
            waiting.extendleft(sorted(running.values(), reverse=True))
            running.clear()
        except Exception as error:
            return error
        return None

    def _start(self) -> None:
        self._may_start = False  # so that a start that fails is not tried again
        try:
            if self._address is None and not cluster.is_joined():
                self._pool = Processes(self._most, self._endings)
            else:
                self._pool = cluster.Cluster(self._address, self._most, self._endings)
        except InputError:
            raise
        except Exception as error:
            return self._give_up(error)
        log.info(f"The work is spread over {self.size} {self._pool.name}{'s' if self.size > 1 else ''}.")

    def _give_up(self, error: Exception) -> None:
        first_line = str(error).strip().partition("\n")[0][:300]
        log.warning(f"The workers cannot be used ({type(error).__name__}: {first_line}). This process does the rest.")
        self.close()
