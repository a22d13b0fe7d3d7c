"""Real Ray nodes on this host, each with a HOME of its own, for cluster.py, the tests and the benchmark.

They listen on the loopback, admit only this process and its children, and send nothing off the host. They
start even in the emulated lab. For that this reaches into Ray, whose release requirements.txt gives.
A real cluster needs none of this: use `ray start`.
"""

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

PATIENCE = 600
SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray to the loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    # In an emulator all is slow to start, so a worker is worth keeping.
    "RAY_gcs_server_port_wait_time_s": str(PATIENCE),
    "RAY_gcs_server_request_timeout_seconds": str(PATIENCE),
    "RAY_py_gcs_connect_timeout_s": str(PATIENCE),
    "RAY_worker_register_timeout_seconds": str(PATIENCE),
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_idle_worker_killing_time_threshold_ms": "600000",
    "RAY_worker_niceness": "0",
    # There, too, Ray's timers and metrics would take much of a core while it is idle.
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "500",
    "RAY_raylet_check_gc_period_milliseconds": "5000",
    "RAY_kill_idle_workers_interval_ms": "5000",
    "RAY_local_fs_monitor_interval_ms": "5000",
    "RAY_object_manager_timer_freq_ms": "1000",
    "RAY_io_context_monitor_probe_interval_ms": "10000",
    # A slow node gets minutes. One that was killed refuses connections, and is given up in seconds.
    "RAY_health_check_timeout_ms": "60000",
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_failure_threshold": "3",
}

# A raylet aborts if its two agents take over 15 seconds to name their ports. They serve the dashboard and
# `runtime_env`. So it is told that they have none, and runs in their place a program that ends when it does.
NO_AGENTS = [
    "--dashboard_agent_command=/bin/sh -c cat",
    "--runtime_env_agent_command=/bin/sh -c cat",
    "--dashboard_agent_listen_port=-1",
    "--metrics-agent-port=-1",
    "--metrics_export_port=-1",
    "--runtime_env_agent_port=-1",
]


def _without_agents(start: Callable[..., Any], command: list[str], kind: str, **options: Any) -> Any:
    return start(command + NO_AGENTS * (kind == "raylet"), kind, **options)


def _once_registered(get_node: Callable[..., Any], *args: Any) -> Any:
    """Ray gives a new node 30 seconds, with no setting for it, but looks at the time only after a failure."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(RuntimeError):
            return get_node(*args)
        time.sleep(0.2)
    return get_node(*args)


@dataclass
class Node:
    id: str
    home: Path
    processes: Any  # Ray's own handle


class Nodes:
    """The first that is added is the head."""

    def __init__(self, folder: str, exits: contextlib.ExitStack) -> None:
        from ray.cluster_utils import Cluster

        self._folder, self._exits, self._cluster = folder, exits, Cluster()
        exits.callback(self._cluster.shutdown)

    @property
    def address(self) -> str:
        return str(self._cluster.address)

    def add(self, cpus: int, memory: int = 4096, **env: str) -> Node:
        """`memory` is the MiB that it offers, and `env` is added to its environment."""
        from ray._private import node, services

        home = tempfile.mkdtemp(dir=self._folder)
        start = functools.partial(_without_agents, services.start_ray_process)
        with (
            mock.patch.dict(os.environ, {"HOME": home, "XDG_CACHE_HOME": "", **env}),
            mock.patch.object(services, "start_ray_process", start),
            mock.patch.object(services, "get_node", functools.partial(_once_registered, services.get_node)),
            # Even with no dashboard and no statistics, this server would ask three clouds' metadata services
            # where it is, and report that statistics are off.
            mock.patch.object(node.Node, "start_api_server"),
        ):
            added = self._cluster.add_node(
                num_cpus=cpus,
                memory=memory << 20,
                include_log_monitor=False,
                no_monitor=True,
            )
        return Node(added.node_id, Path(home), added)

    def connect(self) -> None:
        """Makes this process a driver."""
        import ray

        ray.init(address=self.address, logging_level=logging.WARNING)
        self._exits.callback(ray.shutdown)

    def kill(self, node: Node) -> None:
        """Sends SIGKILL to its daemons. Its workers then end by themselves."""
        self._cluster.remove_node(node.processes, allow_graceful=False)


@contextlib.contextmanager
def local_nodes(**env: str) -> Iterator[Nodes]:
    """`env` is for the nodes and this process. Ray reads settings when it is imported, so do that inside."""
    with contextlib.ExitStack() as exits:
        folder = exits.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        own = {"RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": secrets.token_hex()}
        exits.enter_context(mock.patch.dict(os.environ, SETTINGS | own | env))
        yield Nodes(folder, exits)
