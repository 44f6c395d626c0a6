"""A job for workers, and how it is pickled and run there. A worker may be on another machine."""

import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
RETRIES = 3  # how often work is sent again after a worker has died
_KEPT_JOBS = 4  # how many unpickled jobs a worker keeps


class WorkerFailed(Exception):
    """What a worker returns in place of a result."""


@dataclass(frozen=True, eq=False)
class Job:
    """Each worker calls `make` once, and then `run(what that made, item)` for each of its items."""

    make: Callable[[], Any]
    run: Callable[[Any, Any], Any]
    # Whether the job runs none of the user's code, and gives the same results in any process. Only such a job is sent
    # to helpers, the workers that start without the user asking for them.
    plain: bool = False


def pack(job: Job) -> tuple[str, bytes]:
    """A unique name for the job, and its pickle. That includes the user's own code, which a worker cannot import."""
    import cloudpickle

    registered = cloudpickle.list_registry_pickle_by_value()
    added = [module for module in _user_modules() if module.__name__ not in registered]
    try:
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        return uuid.uuid4().hex, cloudpickle.dumps(job)
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


def _user_modules() -> list[ModuleType]:
    """The files that were given as file.py:name, and the modules that were imported from beside them."""
    files = {name: vars(m).get("__file__") for name, m in list(sys.modules.items()) if type(m) is ModuleType}
    paths = {name: Path(file) for name, file in files.items() if isinstance(file, str) and file.endswith(".py")}
    folders = {path.parent for name, path in paths.items() if name.startswith("_stache_user_")}

    def is_users(name: str, path: Path) -> bool:
        depth = name.count(".") + (path.name == "__init__.py")
        return depth < len(path.parents) and path.parents[depth] in folders and not name.startswith("stache_verify")

    return [sys.modules[n] for n, path in paths.items() if is_users(n, path) and sys.modules[n].__name__ == n]


@cache
def release() -> str:
    return metadata.version("stache-verify")


_made: dict[str, tuple[Job, Any]] = {}


def work(expected: str, name: str, packed: bytes | Path, item: Any) -> Any:
    """Runs in a worker. An error comes back as a value: Ray prints the traceback of any that nobody collects."""
    try:
        return _work(expected, name, packed, item)
    except Exception as error:
        return WorkerFailed(f"{type(error).__name__}: {error}")


def _work(expected: str, name: str, packed: bytes | Path, item: Any) -> Any:
    """Run the item; None only loads the job. A worker unpickles a job once, from what `pack` made in this run."""
    import cloudpickle

    if release() != expected:
        raise RuntimeError(f"it has stache-verify {release()}, not {expected}")
    if name not in _made:
        if len(_made) >= _KEPT_JOBS:
            del _made[next(iter(_made))]
        job = cloudpickle.loads(packed if isinstance(packed, bytes) else packed.read_bytes())
        _made[name] = job, job.make()
    job, made = _made[name]
    return None if item is None else job.run(made, item)
