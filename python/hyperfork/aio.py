"""The asyncio form of the SDK. It has the same calls, and uses no threads."""

from __future__ import annotations

import asyncio
import builtins
import functools
import math
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from . import _boot, _fleet, _machine
from ._batch import Batch, Item, Result
from ._handles import Core, Facade, Group, Handle, ProcessHandle, wrapping
from ._machine import Machine, Resettable, leave
from ._processes import Spawned
from ._steps import Steps, Wait

if TYPE_CHECKING:
    from typing_extensions import Self

# `list` is left out, where it would hide the built-in from `import *`.
__all__ = ["Clones", "Opening", "Process", "Vm", "attach", "boot", "restore"]

P = ParamSpec("P")
T = TypeVar("T")
Opened = TypeVar("Opened", "Vm", "Clones")


async def _await_within(awaitable: Awaitable[object], seconds: float) -> None:
    """Unlike with `wait_for`, running out of time is not mistaken for a TimeoutError of the awaitable's."""
    if seconds == math.inf:
        await awaitable
        return
    task = asyncio.ensure_future(awaitable)
    try:
        if (await asyncio.wait([task], timeout=seconds))[0]:
            task.result()
    finally:
        task.cancel()


async def _wait(wait: Wait) -> None:
    if wait.awaitable is not None:
        await _await_within(wait.awaitable, wait.seconds)
        return
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    timer = loop.call_later(wait.seconds, ready.set)
    try:
        if wait.fd is not None:
            loop.add_reader(wait.fd, ready.set)
            if wait.writing:
                loop.add_writer(wait.fd, ready.set)
        await ready.wait()
    finally:
        timer.cancel()
        if wait.fd is not None:
            loop.remove_reader(wait.fd)
            loop.remove_writer(wait.fd)


async def _run(steps: Steps[T]) -> T:
    try:
        wait = next(steps)
        while True:
            try:
                await _wait(wait)
            except BaseException as interruption:
                wait = steps.throw(interruption)
            else:
                wait = next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result


class Opening(Generic[Opened]):
    """VMs that are yet to be made: await this, or enter it with `async with`."""

    def __init__(self, steps: Steps[T], wrap: Callable[[T], Opened]) -> None:
        async def make() -> Opened:
            return wrap(await _run(steps))

        self._make: Callable[[], Coroutine[Any, Any, Opened]] = make

    def __await__(self) -> Generator[Any, None, Opened]:
        return self._make().__await__()

    async def __aenter__(self) -> Opened:
        self._opened: Opened = await self._make()
        return self._opened

    async def __aexit__(self, *_: object) -> None:
        await self._opened.__aexit__()


def _method(
    operation: Callable[Concatenate[Core, P], Steps[T]],
) -> Callable[Concatenate[Facade[Core], P], Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    async def method(self: Facade[Core], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _run(operation(self._core, *args, **kwargs))

    return method


def _opener(operation: Callable[P, Steps[Machine]]) -> Callable[P, Opening[Vm]]:
    @functools.wraps(operation)
    def opener(*args: P.args, **kwargs: P.kwargs) -> Opening[Vm]:
        return Opening(operation(*args, **kwargs), Vm)

    return opener


class Process(ProcessHandle):
    """A process in one VM, from `spawn` or `processes`. It does not depend on this handle."""

    write = _method(Spawned.write)
    close_stdin = _method(Spawned.close_stdin)
    read = _method(Spawned.read)
    wait = _method(Spawned.wait)
    poll = _method(Spawned.poll)
    kill = _method(Spawned.kill)
    resize = _method(Spawned.resize)


def _processes(found: Iterable[Spawned]) -> builtins.list[Process]:
    return [Process(one) for one in found]


class Vm(Handle):
    """A VM or a template. Leaving its block ends it and its descendants, except those that are kept."""

    python = _method(Machine.python)
    exec = _method(Machine.exec)
    spawn = _method(wrapping(Machine.spawn, Process))
    processes = _method(wrapping(Machine.processes, _processes))
    read_file = _method(Machine.read_file)
    write_file = _method(Machine.write_file)
    upload = _method(Machine.upload)
    download = _method(Machine.download)
    listdir = _method(Machine.listdir)
    stat = _method(Machine.stat)
    remove = _method(Machine.remove)
    mkdir = _method(Machine.mkdir)
    pause = _method(Machine.pause)
    resume = _method(Machine.resume)
    checkpoint = _method(Machine.checkpoint)
    reset = _method(Machine.reset)
    save = _method(Machine.save)
    info = _method(Machine.info)
    logs = _method(Machine.logs)
    host_port = _method(Machine.host_port)
    forward = _method(Machine.forward)
    time_left = _method(Machine.time_left)
    set_timeout = _method(Machine.set_timeout)
    extend_timeout = _method(Machine.extend_timeout)
    stop = _method(Machine.stop)

    @overload
    def fork(
        self,
        count: None = None,
        *,
        name: str | None = None,
        resettable: Resettable = False,
        timeout: float | None = None,
        pool: int = 0,
        network: str | None = None,
        memory: int | None = None,
        cpu: float | None = None,
    ) -> Opening[Vm]: ...
    @overload
    def fork(
        self,
        count: int,
        *,
        name: str | None = None,
        resettable: Resettable = False,
        timeout: float | None = None,
        pool: int = 0,
        network: str | None = None,
        memory: int | None = None,
        cpu: float | None = None,
    ) -> Opening[Clones]: ...
    def fork(
        self,
        count: int | None = None,
        *,
        name: str | None = None,
        resettable: Resettable = False,
        timeout: float | None = None,
        pool: int = 0,
        network: str | None = None,
        memory: int | None = None,
        cpu: float | None = None,
    ) -> Opening[Vm] | Opening[Clones]:
        """Gives one running clone, or `count` that were made in one pause, as NAME-1 and so on.

        A `resettable` clone can be rewound, and with "host" not by its own guest. It ends after `timeout` s.
        Each keeps `pool` clones of its own ready. `network` ("none", or deny and allow rules), `memory` (MiB)
        and `cpu` (cores) narrow what they and all their descendants may use.
        """
        steps = self._machine.fork(count, name, resettable, timeout, pool, network, memory, cpu)
        if count is None:
            return Opening[Vm](steps, lambda machines: Vm(machines[0]))
        return Opening[Clones](steps, lambda machines: Clones([Vm(machine) for machine in machines]))

    def template(self, *, pool: int = 0, name: str | None = None, working_set: bool = True) -> Opening[Vm]:
        """Gives a frozen copy that is faster to fork, with `pool` clones kept ready."""
        return Opening(self._machine.template(pool, name, working_set), Vm)

    async def map(
        self,
        function: Callable[[Vm, Item], Awaitable[Result]],
        items: Iterable[Item],
        *,
        concurrency: int | None = None,
        progress: bool | None = None,
    ) -> builtins.list[Result]:
        """Awaits `function(clone, item)` with a fresh clone for each item, and keeps their order.

        The first exception cancels the other calls, ends all the clones, and is raised. `concurrency` is the
        number of cores unless given, and the bar shows if stderr is a terminal.
        """
        batch = Batch[Item, Result](self._machine, items, concurrency, progress)

        async def work() -> None:
            for index, item in batch.jobs():
                with batch.blame(index):
                    await _run(batch.finish(index, await function(Vm(await _run(batch.start(index))), item)))

        workers = [asyncio.create_task(work()) for _ in range(batch.workers)]
        try:
            finished, _ = await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION)
            for worker in finished:
                worker.result()
        except BaseException as error:
            batch.fail(error)
            for worker in workers:
                worker.cancel()
            try:
                await _run(batch.end_clones())
            finally:
                await asyncio.gather(*workers, return_exceptions=True)
        return await _run(batch.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await _run(leave([self._machine]))


class Clones(Group[Vm]):
    """The clones of one fork. Leaving their block is leaving that of each."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await _run(leave(self._machines))


async def list(*, ended: bool = False) -> builtins.list[dict[str, Any]]:
    """What `info` gives for each live VM and template, and with `ended` for those that have ended too."""
    return await _run(_fleet.entries(ended))


boot = _opener(_boot.boot)
restore = _opener(_boot.restore)
attach = _opener(_machine.attach)
