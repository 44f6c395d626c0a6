"""The workers of one run. They only ever save time: whatever they fail to do is done in this process instead.

Workers that the user asked for take any job, while this process waits. Otherwise each spare core gets a *helper*: a
local worker that shares the `plain` jobs with this process.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary, finalize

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
HELP_AFTER = 0.05  # seconds of work on one job before helpers start; short, since nothing waits for them
WORTH_SENDING = 0.02  # seconds; shorter work is not sent to a worker
_QUEUED = 2  # items submitted per worker, so that its next one is ready when it finishes
_POLL_SECONDS = 0.2


class Pool(Protocol):
    name: str  # of one worker, for messages
    size: int
    is_local: bool
    takes_more: bool  # whether extra items wait in a queue. If not, a cluster would run them on over `size` cores

    def share(self, packed: bytes) -> Any:
        """Make these bytes available to every worker. Returns a small handle for `submit`."""

    def submit(self, name: str, shared: Any, item: Any) -> Future[Any]: ...

    def cancel(self, future: Future[Any]) -> None: ...


class Team:
    def __init__(self, workers: int | None = 1, address: str | None = None) -> None:
        """Checks the arguments and starts nothing. With a Ray `address`, `workers` caps how many of its cores are used.

        With neither `workers` nor an address, each spare core gets a helper.
        """
        if workers is not None:
            require_whole("workers", workers, 1, limits.WORKERS)
        if address is not None:
            cluster.require_ray()
            cluster.require_reachable(address)
        self.was_asked_for = address is not None or workers not in (None, 1)
        self._helpers = threads.count() - 1 if workers is None and address is None else 0
        self._most, self._address = int(workers or self._helpers or limits.WORKERS), address
        self.budget = Budget()  # replaced by the run's own, once its clock starts
        self._spent, self._may_start = 0.0, self.was_asked_for or self._helpers > 0
        self._pool: Pool | None = None
        self.is_local = True  # whether all results come from this machine, even those of workers that have since ended
        self._deaths, self._endings, self._reserved = 0, ExitStack(), False
        self._shared: WeakKeyDictionary[Job, tuple[str, Any]] = WeakKeyDictionary()
        self._spent_on: WeakKeyDictionary[Job, float] = WeakKeyDictionary()
        self._busy_with: WeakKeyDictionary[Job, list[Future[Any]]] = WeakKeyDictionary()

    @property
    def size(self) -> int:
        """How many of the workers that the user asked for are running."""
        return self._pool.size if self._pool is not None and self.was_asked_for else 0

    @property
    def shares(self) -> int:
        """How many items to cut work into. Helpers count even before they start, so no result depends on timing."""
        return self.size or self._helpers + 1

    def reserve_cores(self) -> None:
        """Keep BLAS to one thread until the task ends. Its other threads would spin on the cores of the helpers."""
        if self._helpers and not self._reserved:
            self._reserved = True
            self._endings.enter_context(threads.only_one())

    def worked(self, seconds: float, job: Job | None = None) -> None:
        """Count seconds of work that was done in this process, and could have been spread over workers."""
        self._spent += seconds
        if job is not None:
            self._spent_on[job] = self._spent_on.get(job, 0) + seconds

    def wanted(self, ahead: float = 0, job: Job | None = None) -> bool:
        """Whether to use workers, if `ahead` more seconds of work are expected. Starts them once that is worthwhile."""
        if self._helpers:
            return job is not None and job.plain and self._is_helped(job)
        long = self._spent >= TRIAL and self._spent + ahead >= LONG and self.budget.seconds_left > LONG
        if long and self._may_start:
            self._start()
        return self.size > 0

    def map(
        self, job: Job, items: Sequence[Item], here: Callable[[Item], Result], store: Store[Item, Any] | None = None
    ) -> Iterator[Result]:
        """Each item's result, in order. `here` does in this process what the job does in a worker.

        What the `store` has from an earlier run is not done again. The rest is done here, each item when its result is
        asked for, until the work has proved long enough for workers.
        """
        waiting = deque(place for place, item in enumerate(items) if store is None or not store.has(item))
        running: dict[Future[Any], int] = {}
        done: dict[int, Result] = {}
        new, seconds, failure = set(waiting), 0.0, None

        def do_here(place: int) -> float:
            started, done[place] = time.monotonic(), here(items[place])
            return time.monotonic() - started

        try:
            for place, item in enumerate(items):
                if store is not None and place not in new:
                    yield store.through(item, here)
                    continue
                spread = len(waiting) + len(running) > 1 or bool(running)
                while place not in done and spread and failure is None and self.wanted(seconds * len(waiting), job):
                    if not self._helpers:
                        failure = self._collect(job, items, waiting, running, done, _POLL_SECONDS)
                    elif waiting:
                        own = waiting.popleft()
                        failure = self._collect(job, items, waiting, running, done, 0)
                        seconds = do_here(own)
                    elif wait(running, seconds + WORTH_SENDING, FIRST_COMPLETED).done:
                        failure = self._collect(job, items, waiting, running, done, 0)
                    else:  # the helpers are late, probably on busy cores, so this process takes their items back
                        self._busy_with[job] = list(running)
                        waiting.extend(sorted(running.values()))
                        running.clear()
                if place not in done:
                    seconds = do_here(place)
                    self.worked(seconds if len(items) > 1 else 0, job)
                    if waiting and waiting[0] == place:
                        waiting.popleft()
                    if failure is not None and self._pool:  # the item succeeded here, so the workers are at fault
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

    def _is_helped(self, job: Job) -> bool:
        """Whether the helpers have loaded this job and are idle. After HELP_AFTER, starts them and sends it."""
        if job not in self._busy_with and self._spent_on.get(job, 0) >= HELP_AFTER:
            if self._may_start:
                self.reserve_cores()
                self._start()
            try:
                pool = self._pool
                self._busy_with[job] = [pool.submit(*self._share(job), None) for _ in range(pool.size)] if pool else []
            except Exception as error:
                self._give_up(error)
        return self._pool is not None and job in self._busy_with and all(each.done() for each in self._busy_with[job])

    def _share(self, job: Job) -> tuple[str, Any]:
        """The job's name, and the handle by which workers get it. A handle that is a file is deleted with the job."""
        if job not in self._shared:
            name, packed = pack(job)
            self._shared[job] = name, (handle := self._pool.share(packed))  # type: ignore[union-attr]
            if isinstance(handle, Path):
                finalize(job, handle.unlink, missing_ok=True)
        return self._shared[job]

    def _collect(
        self,
        job: Job,
        items: Sequence[Any],
        waiting: deque[int],
        running: dict[Future[Any], int],
        done: dict[int, Any],
        seconds: float,
    ) -> Exception | None:
        """Keeps the workers busy, and waits `seconds` for results. Returns the error that stopped them, if one did."""
        self.budget.tick()
        pool: Pool = self._pool  # type: ignore[assignment]
        try:
            while waiting and len(running) < pool.size * (_QUEUED if pool.takes_more and len(waiting) > 1 else 1):
                running[pool.submit(*self._share(job), items[waiting[0]])] = waiting[0]
                waiting.popleft()
            for future in sorted(wait(running, seconds, FIRST_COMPLETED).done, key=running.__getitem__):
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
            if self._helpers or (self._address is None and not cluster.is_joined()):
                self._pool = Processes(self._most, self._endings)
            else:
                self._pool = cluster.Cluster(self._address, self._most, self._endings)
        except InputError:
            raise
        except Exception as error:
            return self._give_up(error)
        self.is_local = self._pool.is_local
        if self.was_asked_for:
            log.info(f"The work is spread over {self.size} {self._pool.name}{'s' if self.size > 1 else ''}.")

    def _give_up(self, error: Exception) -> None:
        first_line = str(error).strip().partition("\n")[0][:300]
        say = log.warning if self.was_asked_for else log.debug
        say(f"The workers cannot be used ({type(error).__name__}: {first_line}). This process does the rest.")
        self.close()
