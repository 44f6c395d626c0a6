"""Workers that are processes on this machine. They open no port."""

import os
import signal
import tempfile
import threading
import time
import uuid
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stache_verify.runtime.workers.job import ONE_THREAD, release, work

_WATCH_SECONDS = 0.25
_IDLE_SECONDS = 60  # an idle worker exits after this long


class Processes:
    """A `team.Pool`. Unlike `multiprocessing`, loky does not run the user's main script again in each worker."""

    name, takes_more, is_local = "worker", True, True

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

        self._executor: Any = ProcessPoolExecutor(self.size, timeout=_IDLE_SECONDS, initializer=_serve, env=ONE_THREAD)


def _serve() -> None:
    """Runs as a worker starts: makes it ignore Ctrl-C, which its parent handles, and exit if the parent dies."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
