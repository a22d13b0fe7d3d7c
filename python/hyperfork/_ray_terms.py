"""What a cluster's clones ask of Ray. Outside `map`, each has a placement group, which needs no process."""

import os
from collections.abc import Collection
from dataclasses import dataclass

import ray
from ray.util.placement_group import PlacementGroup

from ._errors import Timeout

NODE_LABEL = "ray.io/node-id"


def only(node: str) -> dict[str, str]:
    """A label selector."""
    return {NODE_LABEL: node}


def all_but(nodes: Collection[str]) -> dict[str, str]:
    """A label selector that lets in the nodes that have yet to join, so an autoscaler can act on it."""
    return {NODE_LABEL: f"!in({','.join(sorted(nodes))})"} if nodes else {}


@dataclass(frozen=True)
class Terms:
    cluster: str  # a random name
    cpus: float  # for each clone
    memory: int  # in bytes, for each clone
    timeout: float | None

    def name_on(self, node: str) -> str:
        """That of the node's actor, and the start of those of the reservations that it makes."""
        return f"{self.cluster}-{node}"

    def slots(self, resources: dict[str, float]) -> int:
        """How many clones a node with these resources has room for. Ray counts in ten-thousandths."""
        by_cpu = round(resources.get("CPU", 0) * 1e4) // round(self.cpus * 1e4)
        return min(by_cpu, int(resources.get("memory", 0)) // self.memory)

    def reserve(self, prefix: str, selector: dict[str, str], *, runs: bool = True) -> PlacementGroup:
        """Asks for room, which Ray may have to queue for. A VM that never runs needs no CPU."""
        room: PlacementGroup = ray.util.placement_group(
            [{"CPU": self.cpus, "memory": self.memory} if runs else {"memory": self.memory}],
            name=f"{prefix}-{os.urandom(8).hex()}",
            bundle_label_selector=[selector],
        )
        return room

    def no_room(self, where: str) -> Timeout:
        return Timeout(
            f"{where} had no room for a clone ({self}) within {self.timeout:g} s; "
            "end some clones, or give `spread` less `cpus` or `memory`, or a longer timeout"
        )

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU and {self.memory >> 20} MiB"


def reservations(prefix: str) -> dict[PlacementGroup, str]:
    """Those that have not been removed, with their names."""
    return {
        PlacementGroup(ray.PlacementGroupID(bytes.fromhex(key))): entry["name"]
        for key, entry in ray.util.placement_group_table().items()
        if entry["name"].startswith(prefix) and entry["state"] != "REMOVED"
    }
