"""A Ray cluster for the tests to join, which stays on loopback.

Left to itself, a Ray that is started here looks for the machine's outside address and asks the clouds' metadata
services where it runs. Its public options turn neither off. If a release of Ray lacks one of the names that are patched
here, the start fails rather than go ahead.
"""

import logging
import os
import signal
import tempfile
from contextlib import contextmanager
from unittest.mock import patch

SETTINGS = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0"}


@contextmanager
def private_ray(workers):
    """Gives its address. This process has joined it."""
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    with (
        tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as folder,  # a short path
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        try:
            with patch.dict(os.environ, SETTINGS), patch("ray._private.node.Node.start_api_server"):
                ray.init(
                    "local",
                    num_cpus=workers,
                    num_gpus=0,
                    resources={"TPU": 0},
                    include_dashboard=False,
                    object_store_memory=1 << 30,
                    _node_ip_address="127.0.0.1",
                    _temp_dir=folder,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
            yield ray.get_runtime_context().gcs_address
        finally:
            ray.shutdown()
            signal.signal(signal.SIGTERM, handler)
