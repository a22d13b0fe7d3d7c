"""Clones on many hosts. Ray places, queues and retries the work; see docs/reference/ray.md."""

from __future__ import annotations

import atexit
import contextlib
import math
import operator
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, overload

try:
    import ray
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}; install the extra, hyperfork[ray]", name=error.name) from None

from ._batch import Item, Result
from ._blocking import Clones, Vm
from ._boot import Mount
from ._errors import BootError, VmEnded
from ._home import check_name, clone_names
from ._machine import check_count
from ._program import File
from ._ray_clones import NodeClones
from ._ray_map import RayMap
from ._ray_roster import POLL_INTERVAL, Roster
from ._ray_terms import Terms, all_but
from ._ray_vm import RemoteClones, RemoteVm, leave
from ._saved import SavedGuest, scratch_folder
from ._steps import Deadline

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["Cluster", "spread"]

LEAST_CPUS = 0.001


class Cluster:
    """A guest that is a template on each node that can run it. Leaving its block ends all its VMs."""

    def __init__(self, roster: Roster, terms: Terms, retries: int) -> None:
        self._roster, self._terms, self._retries = roster, terms, retries
        self._gathering = threading.Lock()  # as in NodeClones._reserve
        atexit.register(self.close)

    def map(
        self,
        function: Callable[[Vm, Item], Result],
        items: Iterable[Item],
        *,
        concurrency: int | None = None,
        progress: bool | None = None,
    ) -> list[Result]:
        """Calls `function(clone, item)` on the nodes, with a fresh clone for each item, and keeps order.

        The first exception ends all the clones, and is raised. An item whose node dies runs again elsewhere.
        `concurrency` is what Ray has room for unless given, and the bar shows if stderr is a terminal.
        """
        self._roster.check_open()
        return RayMap(self._roster, self._terms, self._retries, function).run(items, concurrency, progress)

    def _fork_one(self, name: str | None, options: dict[str, Any]) -> RemoteVm:
        deadline = Deadline(self._terms.timeout)
        while True:
            self._roster.check_open()
            room = self._terms.reserve(self._terms.cluster, all_but(self._roster.unfit))
            with contextlib.ExitStack() as undo:
                undo.callback(ray.util.remove_placement_group, room)
                while not ray.wait([room.ready()], timeout=POLL_INTERVAL)[0]:
                    self._roster.check_open()
                    if not deadline.left():
                        raise self._terms.no_room("the cluster")
                node = ray.util.placement_group_table(room)["bundles_to_node_id"][0]
                # If that node turns out to be unfit, or dies, Ray is asked again.
                if node and (line := self._roster.line_to(node, room)):
                    with contextlib.suppress(VmEnded):
                        (key,) = line.call(NodeClones.fork_template, room, name, **options)
                        undo.pop_all()
                        return RemoteVm(line, key)
            if not deadline.left():
                raise self._terms.no_room("the cluster")

    @overload
    def fork(self, count: None = None, *, name: str | None = None, **options: Any) -> Vm: ...
    @overload
    def fork(self, count: int, *, name: str | None = None, **options: Any) -> Clones: ...
    def fork(self, count: int | None = None, *, name: str | None = None, **options: Any) -> Vm | Clones:
        """Returns one clone, or `count`, wherever Ray has room. The options are those of `Vm.fork`.

        A clone can be passed to a Ray task. Its own forks stay on its node.
        """
        if name is not None:
            check_name(name)
        if count is None:
            return self._fork_one(name, options)
        check_count(count)
        clones: list[RemoteVm] = []
        try:
            with self._gathering:
                for own_name in [None] * count if name is None else clone_names(name, count):
                    clones.append(self._fork_one(own_name, options))
        except BaseException:
            leave(clones)
            raise
        return RemoteClones(clones)

    def nodes(self) -> list[dict[str, Any]]:
        """Each node's "id", "address", "state", "reason", "slots", and the bytes that it was "sent"."""
        keys = ("id", "address", "state", "reason", "slots", "sent")
        return [{key: getattr(node, key) for key in keys} for node in self._roster.nodes()]

    def close(self) -> None:
        """Ends the templates and all their clones. The source is left alone."""
        atexit.unregister(self.close)
        self._roster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a Cluster stays in the process that made it; pass the clones from its `fork`")


def _open(source: Vm | File) -> SavedGuest:
    if isinstance(source, str | os.PathLike):
        return SavedGuest(source)
    if not isinstance(source, Vm):
        raise TypeError(
            f"`spread` takes a hyperfork.Vm, a template or a saved file's path, not {type(source)}"
        )
    with tempfile.TemporaryDirectory(prefix="hyperfork-", dir=scratch_folder()) as folder:
        source.save(f"{folder}/vm")
        return SavedGuest(f"{folder}/vm")


def spread(
    source: Vm | File,
    *,
    pool: int = 0,
    cpus: float | None = None,
    memory: int | None = None,
    retries: int = 3,
    mounts: Sequence[str | Mount] = (),
    flags: Sequence[str] = (),
    timeout: float | None = 300,
) -> Cluster:
    """Sends a VM, a template or a saved file to Ray's nodes, and returns once each is ready or found unfit.

    Each restores it as a template with `pool` clones ready, and with `mounts` and `flags` as for `restore`.
    A clone reserves `cpus` and `memory` (MiB), by default the guest's own. An item of `map` whose node dies
    runs again up to `retries` times. `timeout` bounds each wait for a node, or for room on one.
    """
    Deadline(timeout)
    if isinstance(mounts, str) or isinstance(flags, str):
        raise TypeError("mounts and flags are lists; put even a single one in brackets")
    if operator.index(pool) < 0 or operator.index(retries) < 0:
        raise ValueError(f"pool and retries cannot be negative, as in {pool} and {retries}")
    if cpus is not None and not (LEAST_CPUS <= cpus < 1 or (1 <= cpus < math.inf and cpus == int(cpus))):
        raise ValueError(f"Ray reserves a whole number of CPUs, or from {LEAST_CPUS} to 1, and not {cpus}")
    if memory is not None and operator.index(memory) < 1:
        raise ValueError(f"a clone must reserve 1 MiB or more, not {memory}")
    guest = _open(source)
    if not ray.is_initialized():
        ray.init()
    terms = Terms(
        f"hyperfork-{os.urandom(6).hex()}",
        cpus or max(guest.cpus, 1),
        max(guest.memory, 1) if memory is None else memory << 20,
        None if timeout == math.inf else timeout,
    )
    roster = Roster(guest, terms, {"pool": pool, "mounts": list(mounts), "flags": list(flags)})
    try:
        roster.settle()
        if not roster.slots:
            raise BootError(roster.why_none())
    except BaseException:
        roster.close()
        raise
    return Cluster(roster, terms, retries)
