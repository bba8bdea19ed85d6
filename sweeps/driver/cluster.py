"""Starting Ray so that it stays on this machine, stays quiet, and imports only our code."""

import contextlib
import io
import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from unittest import mock

import ray
from ray._private import node, ray_constants

from search_space.inputs.errors import InputError

_MAX_FOLDER_BYTES = 37
_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is what stops Ray from swapping loopback for the outward address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Left to itself, Ray saves a token in the user's home and announces it. It reads this once.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # Tune's own snapshots are never read: the ledger is what a sweep resumes from.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
}


@contextlib.contextmanager
def _without_outside_contact() -> Iterator[None]:
    """The one place that reaches into Ray's private names; pyproject.toml caps its version.

    The API server's usage-statistics process asks cloud metadata services before it reads the
    opt-out, even with the dashboard off, and no switch prevents that. The two constants are read
    from the environment when Ray is imported, which the user's program may have done already.
    """
    with (
        mock.patch.object(node.Node, "start_api_server", lambda *args, **kwargs: None),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        yield


def _socket_folder() -> str:
    """Ray keeps its sockets there, and a socket's path must be short. Slurm's TMPDIR seldom is."""
    if chosen := os.environ.get("RAY_TMPDIR"):
        if len(os.fsencode(chosen)) > _MAX_FOLDER_BYTES:
            raise InputError(f"RAY_TMPDIR: Ray needs a path of at most {_MAX_FOLDER_BYTES} bytes")
        return chosen
    usual = tempfile.gettempdir()
    return usual if len(os.fsencode(usual)) <= _MAX_FOLDER_BYTES else "/tmp"


@contextlib.contextmanager
def local_ray(cpus: int, gpus: int, threads: int) -> Iterator[str]:
    """Run a private Ray instance, and yield a scratch folder that lasts as long."""
    if ray.is_initialized():
        raise RuntimeError("Branchsweep starts its own Ray instance. Call ray.shutdown() first.")
    logger = logging.getLogger("ray")
    environment = _ENVIRONMENT | {"OMP_NUM_THREADS": str(threads), "RAY_TMPDIR": _socket_folder()}
    with (
        mock.patch.dict(os.environ, environment),
        _without_outside_contact(),
        # Ray prints a worker's death there whatever its log level. The ledger records it.
        contextlib.redirect_stdout(io.StringIO()),
        tempfile.TemporaryDirectory(prefix="branchsweep-", ignore_cleanup_errors=True) as scratch,
    ):
        level = logger.level
        try:
            # Workers import from the folder that Ray starts in, before anywhere else. The user's
            # may hold a `trainers` or a `sweeps` of their own.
            with contextlib.chdir(scratch):
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    resources={"TPU": 0},  # Otherwise Ray asks a metadata service.
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.CRITICAL,
                    _node_ip_address="127.0.0.1",
                )
            yield scratch
        finally:
            ray.shutdown()
            logger.setLevel(level)
