"""Workers on a Ray cluster. Ray is imported only once a job has proved to be long."""

import importlib.util
import ipaddress
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from stache_verify.runtime.errors import InputError, cause_of
from stache_verify.runtime.workers.job import ONE_THREAD, RETRIES, release, work

# Set to "0", this variable makes Ray use 127.0.0.1 as the machine's address, and not look for its external one.
_SINGLE_MACHINE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_CONNECT_SECONDS = 5


def require_ray() -> None:
    if importlib.util.find_spec("ray") is None:
        raise InputError("--ray needs Ray, which is not installed. Run: pip install 'stache-verify[ray]'")


def require_reachable(address: Any) -> None:
    """Test the address quickly, since Ray itself takes minutes to give up on a wrong one."""
    if address != "auto":
        try:
            socket.create_connection(_host_and_port(address), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            cause = cause_of(error)
            raise InputError(f"No Ray cluster answers at {address}: {cause}. Start it, or correct --ray.") from None


def _host_and_port(address: Any) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme in ("", "ray") and parts.hostname and parts.port:
            return parts.hostname, parts.port
    except (TypeError, ValueError):
        pass
    raise InputError(f"--ray is {str(address)[:80]!r}. Give HOST:PORT, ray://HOST:PORT or auto.")


def is_joined() -> bool:
    """Whether the user's program has called `ray.init`."""
    return (ray := sys.modules.get("ray")) is not None and ray.is_initialized()


class Cluster:
    """A `team.Pool`. It joins the cluster at the address, unless the program has joined one already."""

    name, is_local = "Ray worker", False

    def __init__(self, address: str | None, most: int, endings: ExitStack) -> None:
        if address not in (None, "auto") and _is_loopback(_host_and_port(address)[0]) and "ray" not in sys.modules:
            os.environ.setdefault(_SINGLE_MACHINE, "0")  # Ray reads it as it is imported
        import ray

        if address is not None and not ray.is_initialized():
            endings.enter_context(_connection(address))
        self._ray, self._references = ray, dict[Future[Any], Any]()
        self._task = ray.remote(num_cpus=1, max_retries=RETRIES, runtime_env={"env_vars": ONE_THREAD})(work)
        self.size = min(most, cores := max(int(ray.cluster_resources().get("CPU", 0)), 1))
        self.takes_more = most >= cores

    def share(self, packed: bytes) -> Any:
        return self._ray.put(packed)

    def submit(self, name: str, shared: Any, item: Any) -> Future[Any]:
        reference = self._task.remote(release(), name, shared, item)
        future: Future[Any] = reference.future()
        self._references[future] = reference
        future.add_done_callback(self._references.pop)
        return future

    def cancel(self, future: Future[Any]) -> None:
        if (reference := self._references.get(future)) is not None:
            self._ray.cancel(reference)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@contextmanager
def _connection(address: str) -> Iterator[None]:
    """Join the cluster within a block. Ray's SIGTERM handler exits at once, so the program's own is put back."""
    import ray

    handler, may_set = signal.getsignal(signal.SIGTERM), threading.current_thread() is threading.main_thread()
    try:
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {error} Check --ray.") from None
        if callable(handler) and may_set:
            signal.signal(signal.SIGTERM, handler)
        yield
    finally:
        ray.shutdown()
        if handler is not None and may_set:
            signal.signal(signal.SIGTERM, handler)
