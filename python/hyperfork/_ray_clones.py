"""The VMs on one node that callers elsewhere have handles to, and what each has reserved."""

import asyncio
import contextlib
import functools
import os
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import IO, Any, TypeAlias

import ray
from ray.util.placement_group import PlacementGroup

from . import _agent as agent
from . import _files as files
from . import _frames as wire
from . import _saved as saved
from ._agent import User
from ._errors import Refused
from ._link import Link
from ._machine import Machine, leave
from ._processes import Spawned
from ._ray_terms import Terms, only
from ._steps import Deadline, Steps
from .aio import _run as run

Key: TypeAlias = tuple[str, int]  # a VM's name and pid
Emit: TypeAlias = Callable[[Any], Awaitable[None] | None]  # what it returns holds the sender back


class NodeClones:
    def __init__(self, terms: Terms, node: str, slots: int, template: Machine) -> None:
        self._terms, self._node, self._slots, self._template = terms, node, slots, template
        self._live: dict[Key, tuple[Machine, PlacementGroup]] = {}
        self._gathering = asyncio.Lock()
        self.uploads: dict[bytes, IO[bytes]] = {}  # the frames of each, until all have arrived

    def _machine(self, vm: Key) -> Machine:
        """One that has ended is not remembered, but still has its status and its log."""
        if vm in self._live:
            return self._live[vm][0]
        return Machine(Link(self._template.link.home, *vm, unique=False), ours=True)

    def release_ended(self) -> None:
        for vm, (machine, room) in list(self._live.items()):
            if not machine.link.is_live():
                del self._live[vm]
                ray.util.remove_placement_group(room)

    def _adopt(self, machines: Sequence[Machine], rooms: Sequence[PlacementGroup]) -> list[Key]:
        keys = [(machine.link.name, machine.link.pid) for machine in machines]
        self._live.update(zip(keys, zip(machines, rooms, strict=True), strict=True))
        return keys

    async def _reserve(self, rooms: list[PlacementGroup], count: int, runs: bool) -> None:
        """Calls for several take turns, or each could hold some of the room that another waits for."""
        async with self._gathering if count > 1 else contextlib.nullcontext():
            for _ in range(count):
                rooms.append(
                    self._terms.reserve(self._terms.name_on(self._node), only(self._node), runs=runs)
                )
            await asyncio.gather(*(room.ready() for room in rooms))

    async def _make(self, steps: Steps[list[Machine]], count: int, runs: bool) -> list[Key]:
        terms, rooms = self._terms, list[PlacementGroup]()
        try:
            try:
                await asyncio.wait_for(self._reserve(rooms, count, runs), terms.timeout)
            except asyncio.TimeoutError:
                raise terms.no_room("its node") from None
            return self._adopt(await run(steps), rooms)
        except BaseException:
            for room in rooms:
                ray.util.remove_placement_group(room)
            raise

    async def fork_template(self, room: PlacementGroup, name: str | None, **options: Any) -> list[Key]:
        """Takes over the reservation with which Ray chose this node."""
        return self._adopt(await run(self._template.fork(None, name, **options)), [room])

    async def fork(self, vm: Key, count: int | None, name: str | None, **options: Any) -> list[Key]:
        source = self._machine(vm)
        steps = source.fork(count, name, **options)
        await run(source.link.is_paused(Deadline(None)))  # one that has ended need not wait for room
        if (count or 1) > (most := self._slots - (not source.link.maybe_paused)):
            raise Refused(
                f"the node of '{vm[0]}' can never hold over {most} clones of it, at {self._terms} each; "
                "ask the cluster for them, or give `spread` less `cpus` or `memory`"
            )
        return await self._make(steps, count or 1, runs=True)

    async def template(self, vm: Key, pool: int, name: str | None, working_set: bool) -> list[Key]:
        def steps() -> Steps[list[Machine]]:
            return [(yield from self._machine(vm).template(pool, name, working_set))]

        return await self._make(steps(), 1, runs=False)

    async def stop(self, vm: Key, **options: bool) -> None:
        await run(self._machine(vm).stop(**options))
        self.release_ended()

    async def leave(self, vms: Sequence[Key]) -> None:
        await run(leave([self._machine(vm) for vm in vms]))
        self.release_ended()

    async def call(self, vm: Key, operation: Callable[..., Steps[Any]], /, *args: Any, **kwargs: Any) -> Any:
        return await run(operation(self._machine(vm), *args, **kwargs))

    async def describe(
        self, vm: Key, operation: Callable[..., Steps[Any]], /, *args: Any, **kwargs: Any
    ) -> list[bytes]:
        """For an operation that gives one process or several."""
        found = await self.call(vm, operation, *args, **kwargs)
        return [process.description for process in (found if isinstance(found, list) else [found])]

    async def call_process(
        self, vm: Key, description: bytes, operation: Callable[..., Steps[Any]], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Even after a failure, the caller's handle is told the status and how many bytes were skipped."""
        on_status = kwargs.pop("on_status")
        process = Spawned(self._machine(vm).link, description)
        try:
            return await run(operation(process, *args, **kwargs))
        finally:
            on_status((process.status, process.dropped))

    async def upload(
        self, vm: Key, upload: bytes, path: bytes, name: bytes, user: User, timeout: float | None
    ) -> None:
        spool, link, deadline = self.uploads[upload], self._machine(vm).link, Deadline(timeout)

        def frames() -> Iterator[bytes]:
            spool.seek(0)
            return iter(functools.partial(spool.read, wire.MAX_FRAME), b"")

        await run(agent.explained(link, deadline, files.put(link, deadline, path, name, user, frames)))

    async def download(
        self, vm: Key, path: bytes, timeout: float | None, on_entry: Emit, on_data: Emit
    ) -> None:
        link, deadline = self._machine(vm).link, Deadline(timeout)
        handlers = {wire.ENTRY: on_entry, wire.DATA: on_data}
        steps = agent.exchange(link, deadline, agent.request(wire.GET, path), (), handlers)
        await run(agent.explained(link, deadline, steps))

    async def save(self, vm: Key, on_piece: Emit) -> int:
        """Returns the file's size."""
        with tempfile.TemporaryDirectory(dir=saved.scratch_folder()) as folder:
            await run(self._machine(vm).save(f"{folder}/vm"))
            file = open(f"{folder}/vm", "rb")  # noqa: SIM115
        with file:
            for piece in saved.pieces(file):
                await (on_piece(piece) or asyncio.sleep(0))
            return os.fstat(file.fileno()).st_size
