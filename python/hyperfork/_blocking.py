"""The blocking form of the SDK."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, overload

from . import _boot, _fleet, _machine
from ._batch import Batch, Item, Result, Tally
from ._handles import Core, Facade, Group, Handle, ProcessHandle, wrapping
from ._machine import Machine, Resettable, leave
from ._processes import Spawned
from ._steps import Steps, run

if TYPE_CHECKING:
    from typing_extensions import Self

P = ParamSpec("P")
T = TypeVar("T")


def _method(operation: Callable[Concatenate[Core, P], Steps[T]]) -> Callable[Concatenate[Facade[Core], P], T]:
    @functools.wraps(operation)
    def method(self: Facade[Core], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(operation(self._core, *args, **kwargs))

    return method


def _opener(operation: Callable[P, Steps[Machine]]) -> Callable[P, Vm]:
    @functools.wraps(operation)
    def opener(*args: P.args, **kwargs: P.kwargs) -> Vm:
        return Vm(run(operation(*args, **kwargs)))

    return opener


def on_threads(
    tally: Tally[Item, Result], job: Callable[[int, Item], None], end_clones: Callable[[], None]
) -> None:
    """Runs a job for each item. The first failure is left in `tally`."""

    def work() -> None:
        for index, item in tally.jobs():
            with tally.blame(index):
                job(index, item)

    with futures.ThreadPoolExecutor(tally.workers) as pool:
        try:
            for worker in futures.as_completed([pool.submit(work) for _ in range(tally.workers)]):
                worker.result()
        except BaseException as error:
            tally.fail(error)
            # A thread cannot be cancelled, but its call returns when its clone ends.
            end_clones()


class Process(ProcessHandle):
    """A process in one VM, from `spawn` or `processes`. It does not depend on this handle."""

    write = _method(Spawned.write)
    close_stdin = _method(Spawned.close_stdin)
    read = _method(Spawned.read)
    wait = _method(Spawned.wait)
    poll = _method(Spawned.poll)
    kill = _method(Spawned.kill)
    resize = _method(Spawned.resize)


def _processes(found: Iterable[Spawned]) -> list[Process]:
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
    ) -> Vm: ...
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
    ) -> Clones: ...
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
    ) -> Vm | Clones:
        """Returns one running clone, or `count` that were made in one pause, as NAME-1 and so on.

        A `resettable` clone can be rewound, and with "host" not by its own guest. It ends after `timeout` s.
        Each keeps `pool` clones of its own ready. `network` ("none", or deny and allow rules), `memory` (MiB)
        and `cpu` (cores) narrow what they and all their descendants may use.
        """
        steps = self._machine.fork(count, name, resettable, timeout, pool, network, memory, cpu)
        clones = [Vm(machine) for machine in run(steps)]
        return clones[0] if count is None else Clones(clones)

    def template(self, *, pool: int = 0, name: str | None = None, working_set: bool = True) -> Vm:
        """Returns a frozen copy that is faster to fork, with `pool` clones kept ready."""
        return Vm(run(self._machine.template(pool, name, working_set)))

    def map(
        self,
        function: Callable[[Vm, Item], Result],
        items: Iterable[Item],
        *,
        concurrency: int | None = None,
        progress: bool | None = None,
    ) -> list[Result]:
        """Calls `function(clone, item)` on threads, with a fresh clone for each item, and keeps their order.

        The first exception ends all the clones, and is raised. `concurrency` is the number of cores unless
        given, and the bar shows if stderr is a terminal.
        """
        batch = Batch[Item, Result](self._machine, items, concurrency, progress)

        def job(index: int, item: Item) -> None:
            run(batch.finish(index, function(Vm(run(batch.start(index))), item)))

        on_threads(batch, job, lambda: run(batch.end_clones()))
        return run(batch.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        run(leave([self._machine]))


class Clones(Group[Vm]):
    """The clones of one fork. Leaving their block is leaving that of each."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        run(leave(self._machines))


def list_vms(*, ended: bool = False) -> list[dict[str, Any]]:
    """What `info` gives for each live VM and template, and with `ended` for those that have ended too."""
    return run(_fleet.entries(ended))


boot = _opener(_boot.boot)
restore = _opener(_boot.restore)
attach = _opener(_machine.attach)
