"""Workers that are processes on this machine. They open no port."""

import os
import signal
import tempfile
import uuid
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stache_verify.runtime.workers.job import ONE_THREAD, release, work

_IDLE_SECONDS = 60  # an idle worker exits after this long, so that none outlives a killed parent for long


class Processes:
    """A `team.Pool`. Unlike `multiprocessing`, loky does not run the user's main script again in each worker."""

    name, takes_more = "worker", True

    def __init__(self, most: int, endings: ExitStack) -> None:
        self.size = min(most, max(os.cpu_count() or 1, 2))
        self._folder = Path(endings.enter_context(tempfile.TemporaryDirectory(prefix="stache-verify-")))
        self._start()
        endings.callback(lambda: self._executor.shutdown(kill_workers=True))

    def share(self, packed: bytes) -> Path:
        (path := self._folder / uuid.uuid4().hex).write_bytes(packed)
        return path

    def submit(self, name: str, shared: Path, item: Any) -> Future[Any]:
        try:
            return self._executor.submit(work, release(), name, shared, item)
        except BrokenExecutor:  # a worker has died, which ends them all
            self._start()
            return self._executor.submit(work, release(), name, shared, item)

    def cancel(self, future: Future[Any]) -> None:
        future.cancel()

    def _start(self) -> None:
        from loky import ProcessPoolExecutor

        ignoring_ctrl_c = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        self._executor: Any = ProcessPoolExecutor(self.size, timeout=_IDLE_SECONDS, env=ONE_THREAD, **ignoring_ctrl_c)
