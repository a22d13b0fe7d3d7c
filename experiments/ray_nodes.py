"""Real Ray nodes on this host, each with a HOME of its own, for the tests and the benchmark."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from harness import BUILD, LKVM, Home

SDK = BUILD.parent / "python"
START_PATIENCE = 300.0
SETTINGS = {
    # Listen on the loopback alone, and do not look for a route to the internet.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # With statistics off, Ray still reports that they are off, unless it has nowhere to send that.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    # In the emulated lab, Ray's processes take minutes to start and can be slow to answer.
    "RAY_agent_register_timeout_ms": "600000",
    "RAY_worker_register_timeout_seconds": "600",
    "RAY_gcs_server_port_wait_time_s": "600",
    "RAY_health_check_timeout_ms": "60000",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_idle_worker_killing_time_threshold_ms": "600000",
    # A node that was killed refuses connections, so it is noticed in three seconds all the same.
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_failure_threshold": "3",
    "RAY_worker_niceness": "0",
}


@dataclass
class Node:
    id: str
    home: Home
    processes: Any  # Ray's own handle


class Nodes:
    """The first node is the head."""

    def __init__(self, exits: contextlib.ExitStack, program: Path) -> None:
        from ray.cluster_utils import Cluster

        self._exits, self._program = exits, program
        self._cluster = Cluster()
        self._homes = exits.enter_context(contextlib.ExitStack())
        exits.callback(self._cluster.shutdown)

    @property
    def address(self) -> str:
        return str(self._cluster.address)

    def add(self, cpus: int, **env: str) -> Node:
        home = self._homes.enter_context(Home(self._program))
        # Without this file, the head asks three clouds' metadata services where it is.
        (home.path / "ray_bootstrap_config.yaml").write_text("{}")
        own = {"HOME": str(home.path), "XDG_CACHE_HOME": "", "LKVM": str(self._program)}
        with mock.patch.dict(os.environ, own | env):
            node = self._cluster.add_node(
                num_cpus=cpus, memory=4 << 30, include_dashboard=False, no_monitor=True
            )
        return Node(node.node_id, home, node)

    def connect(self) -> None:
        import ray

        ray.init(address=self.address, logging_level=logging.WARNING)
        self._exits.callback(ray.shutdown)

    def kill(self, node: Node) -> None:
        """Sends SIGKILL to its daemons. Its workers then end by themselves."""
        self._cluster.remove_node(node.processes, allow_graceful=False)


@contextlib.contextmanager
def ray_settings() -> Iterator[None]:
    """Ray reads some of them when it is imported, so import it inside this block."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        own = {"RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": secrets.token_hex(), "PYTHONPATH": str(SDK)}
        with mock.patch.dict(os.environ, SETTINGS | own):
            from ray._private import services

            # Ray gives a node 30 seconds to register, with no setting for it, and checks after a failure.
            patient = functools.partial(_until_registered, services.get_node)
            with mock.patch.object(services, "get_node", patient):
                yield


def _until_registered(get_node: Callable[..., Any], *args: Any) -> Any:
    deadline = time.monotonic() + START_PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(RuntimeError):
            return get_node(*args)
        time.sleep(0.2)
    return get_node(*args)


@contextlib.contextmanager
def local_nodes(program: Path = LKVM) -> Iterator[Nodes]:
    with ray_settings(), contextlib.ExitStack() as exits:
        yield Nodes(exits, program)
