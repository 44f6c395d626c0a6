"""Starting a private Ray on loopback, or joining a cluster.

Left to itself a local Ray reaches outward in three ways, and its public options turn off none of them:
- It finds its own address by routing towards a public DNS server, and listens there, even if told to use 127.0.0.1.
- Its API server starts without the dashboard too, and asks the clouds' metadata services where it runs, even with
  usage reporting off.
- On a machine with TPUs it asks Google's metadata service about them.
So we switch to its single-machine mode, start no API server and declare no accelerators. If a release of Ray lacks
one of the names that this takes, the start fails rather than go ahead.
"""

import importlib.util
import ipaddress
import logging
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from stache_verify.runtime.errors import InputError

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)

_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
_FAIR = {"RAY_worker_niceness": "0"}  # or on a busy machine the workers would be slower than this process alone
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_STORE_BYTES = 1 << 30  # Ray would reserve a third of the memory; anything larger than this spills to disk
_FOLDER_CHARACTERS = 25  # Ray's sockets lie deep in its folder, and a socket's path has about 100 characters at most
_CONNECT_SECONDS = 5


def require_ray() -> None:
    if importlib.util.find_spec("ray") is None:
        raise InputError("--workers and --ray need Ray, which is not installed. Run: pip install 'stache-verify[ray]'")


def require_reachable(address: Any) -> None:
    """Ray itself takes minutes to give up on a wrong address."""
    if address != "auto":
        try:
            socket.create_connection(_host_and_port(address), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            cause = (getattr(error, "strerror", None) or str(error)).lower()
            raise InputError(f"No Ray cluster answers at {address}: {cause}. Start it, or correct --ray.") from None


def _host_and_port(address: Any) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme in ("", "ray") and parts.hostname and parts.port:
            return parts.hostname, parts.port
    except (TypeError, ValueError):
        pass
    raise InputError(f"--ray is {str(address)[:80]!r}. Give HOST:PORT, ray://HOST:PORT or auto.")


@contextmanager
def local(workers: int) -> Iterator[None]:
    import ray

    short = len(tempfile.gettempdir()) <= _FOLDER_CHARACTERS or not os.access("/tmp", os.W_OK)
    scratch = tempfile.TemporaryDirectory(prefix="ray-", dir=None if short else "/tmp", ignore_cleanup_errors=True)
    with scratch as folder, _single_machine(), _connected():
        with (
            patch.dict(os.environ, _PRIVATE | _FAIR | ONE_THREAD),
            patch("ray._private.node.Node.start_api_server"),
            _keeping_sigterm(),
        ):
            ray.init(
                "local",
                num_cpus=workers,
                num_gpus=0,
                resources={"TPU": 0},
                include_dashboard=False,
                object_store_memory=_STORE_BYTES,
                _node_ip_address="127.0.0.1",
                _temp_dir=folder,
                **_QUIET,
            )
        yield


@contextmanager
def connected(address: str) -> Iterator[None]:
    import ray

    with ExitStack() as stack:
        if address != "auto" and _is_loopback(_host_and_port(address)[0]):
            stack.enter_context(_single_machine())
        stack.enter_context(_connected())
        try:
            with _keeping_sigterm():
                ray.init(address, **_QUIET)
        except Exception as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {error} Check --ray.") from None
        yield


def _single_machine() -> Any:
    return patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray makes SIGTERM end the program at once. A handler that was there before it stays in charge."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    if callable(handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def _connected() -> Iterator[None]:
    """Afterwards Ray is shut down, and the program has its own handler for SIGTERM back."""
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        ray.shutdown()
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
