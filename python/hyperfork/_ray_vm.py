"""A `Vm` on another node. Each call runs in that node's actor, which decodes what the guest sends.

So Ray pickles only the plain data that the SDK has built, and nothing of a guest's is ever unpickled.
"""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import ray
from ray.exceptions import ActorUnavailableError, RayActorError, RayTaskError

from . import _agent as agent
from . import _files as files
from . import _saved as saved
from ._agent import User, Word
from ._batch import Item, Result, Tally
from ._blocking import Clones, Process, Vm, on_threads
from ._channel import too_late
from ._download import DOWNLOAD_LIMIT, Download
from ._errors import Error, VmEnded
from ._link import Link
from ._machine import Machine, outlasts_cluster
from ._processes import Spawned
from ._program import File
from ._ray_clones import Key, NodeClones
from ._ray_node import Reply
from ._steps import Deadline, refuse_to_await

UPLOAD_BATCH = 4 << 20


def _portable(value: object) -> object:
    """The SDK takes some arguments that cannot be pickled."""
    if isinstance(value, memoryview):
        return bytes(value)
    return dict(value) if isinstance(value, Mapping) else value


@dataclass(frozen=True)
class Line:
    """Reaches one node's actor."""

    actor: Any
    node: str
    slots: int

    def get(self, reference: Any) -> Any:
        try:
            return ray.get(reference)
        except RayTaskError as error:
            raise error.cause from None
        except RayActorError as error:
            if isinstance(error, ActorUnavailableError) and self._has_survived():
                raise Error(f"the connection to node {self.node} broke; the call may have run") from error
            raise VmEnded(f"the VM has ended, with its cluster or with node {self.node}", None) from error

    def _has_survived(self) -> bool:
        """Waits until the actor answers, or Ray gives it up."""
        while True:
            try:
                return ray.get(self.actor.template.remote()) is not None
            except ActorUnavailableError:
                time.sleep(1)
            except RayActorError:
                return False

    def call(self, operation: Callable[..., Awaitable[Any]], /, *args: Any, **kwargs: Any) -> Any:
        """Runs a method of NodeClones there, and its callbacks here."""
        callbacks = {name: value for name, value in kwargs.items() if name[:3] == "on_" and callable(value)}
        plain = {name: _portable(value) for name, value in kwargs.items() if name not in callbacks}
        # Ray pickles a tuple. A bare list or dict goes by MessagePack, which takes only valid Unicode.
        call_id, arguments = os.urandom(16), ([*map(_portable, args)], plain)
        pending = self.actor.begin.remote(call_id, operation, arguments, [*callbacks])
        try:
            while True:
                reply: Reply = self.get(pending)
                for name, payload in reply.events:
                    if isinstance(returned := callbacks[name](payload), Awaitable):
                        refuse_to_await(returned)
                if reply.done:
                    break
                pending = self.actor.more.remote(call_id)
        except BaseException:
            self._cancel(call_id, pending)
            raise
        if reply.error:
            raise reply.error
        return reply.value

    def _cancel(self, call_id: bytes, pending: Any) -> None:
        """A request to cancel may overtake the call, so it is repeated until that has answered."""
        with contextlib.suppress(RayActorError):
            answered = False
            while not answered:
                answered = bool(ray.wait([pending], timeout=0.05)[0])
                ray.get(self.actor.cancel.remote(call_id))


def _forwarded(operation: Callable[..., Any]) -> Any:
    @functools.wraps(operation)
    def method(self: RemoteVm, /, *args: Any, **kwargs: Any) -> Any:
        return self._line.call(NodeClones.call, self._key, operation, *args, **kwargs)

    return method


def _forwarded_to_process(operation: Callable[..., Any]) -> Any:
    @functools.wraps(operation)
    def method(self: RemoteProcess, /, *args: Any, **kwargs: Any) -> Any:
        target = self._vm._key, self._core.description, operation
        return self._vm._line.call(NodeClones.call_process, *target, *args, **kwargs, on_status=self._note)

    return method


class RemoteProcess(Process):
    write = _forwarded_to_process(Spawned.write)
    close_stdin = _forwarded_to_process(Spawned.close_stdin)
    read = _forwarded_to_process(Spawned.read)
    wait = _forwarded_to_process(Spawned.wait)
    poll = _forwarded_to_process(Spawned.poll)
    kill = _forwarded_to_process(Spawned.kill)
    resize = _forwarded_to_process(Spawned.resize)

    def __init__(self, vm: RemoteVm, description: bytes) -> None:
        # The core only holds the attributes here, and takes no more than a name from its link.
        super().__init__(Spawned(cast(Link, vm), description))
        self._vm = vm

    def _note(self, news: tuple[int | None, int]) -> None:
        status, dropped = news
        self._core.status = self._core.status if status is None else status
        self._core.dropped += dropped


class RemoteVm(Vm):
    """It can be passed to a Ray task or actor. The host's files are those of whoever calls."""

    python = _forwarded(Machine.python)
    exec = _forwarded(Machine.exec)
    read_file = _forwarded(Machine.read_file)
    write_file = _forwarded(Machine.write_file)
    listdir = _forwarded(Machine.listdir)
    stat = _forwarded(Machine.stat)
    remove = _forwarded(Machine.remove)
    mkdir = _forwarded(Machine.mkdir)
    pause = _forwarded(Machine.pause)
    resume = _forwarded(Machine.resume)
    checkpoint = _forwarded(Machine.checkpoint)
    reset = _forwarded(Machine.reset)
    logs = _forwarded(Machine.logs)
    host_port = _forwarded(Machine.host_port)
    forward = _forwarded(Machine.forward)
    time_left = _forwarded(Machine.time_left)
    set_timeout = _forwarded(Machine.set_timeout)
    extend_timeout = _forwarded(Machine.extend_timeout)

    def __init__(self, line: Line, key: Key) -> None:
        self._line, self._key = line, key

    @property
    def name(self) -> str:
        return self._key[0]

    @property
    def pid(self) -> int:
        return self._key[1]

    def info(self) -> dict[str, Any]:
        """Its entry in `lkvm list --json` on its node, with Ray's id for that as "node"."""
        return {**self._line.call(NodeClones.call, self._key, Machine.info), "node": self._line.node}

    def _processes(self, operation: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Process]:
        found = self._line.call(NodeClones.describe, self._key, operation, *args, **kwargs)
        return [RemoteProcess(self, description) for description in found]

    def spawn(self, *args: Any, **kwargs: Any) -> Process:
        return self._processes(Machine.spawn, *args, **kwargs)[0]

    def processes(self, **kwargs: Any) -> list[Process]:
        return self._processes(Machine.processes, **kwargs)

    def upload(
        self, source: Word, destination: Word, *, user: User = None, timeout: float | None = None
    ) -> None:
        """The node gathers it in a nameless file first."""
        line, upload, deadline = self._line, os.urandom(16), Deadline(timeout)
        path, (name, frames), batch = agent.encode(destination), files.outgoing(source), bytearray()

        def flush() -> None:
            line.get(line.actor.spool.remote(upload, bytes(batch)))
            batch.clear()
            if not deadline.left():
                raise too_late(self.name, deadline)

        try:
            for frame in frames():
                batch += frame
                if len(batch) >= UPLOAD_BATCH:
                    flush()
            flush()
            line.call(NodeClones.upload, self._key, upload, path, name, user, deadline.remaining())
        finally:
            line.actor.drop_spool.remote(upload)

    def download(
        self, source: Word, destination: Word, *, timeout: float | None = None, limit: int = DOWNLOAD_LIMIT
    ) -> None:
        path = agent.encode(source)
        with Download(self.name, os.path.basename(path), agent.encode(destination), limit) as copy:
            self._line.call(
                NodeClones.download, self._key, path, timeout, on_entry=copy.begin_entry, on_data=copy.write
            )
            copy.finish_file()

    def save(self, path: File) -> None:
        """Writes the file here, all or nothing."""
        with tempfile.TemporaryDirectory(prefix=".hyperfork-", dir=os.path.dirname(path) or ".") as folder:
            with open(f"{folder}/vm", "wb") as draft:
                os.fchmod(draft.fileno(), 0o600)
                write = functools.partial(saved.write_piece, draft)
                draft.truncate(self._line.call(NodeClones.save, self._key, on_piece=write))
                os.fsync(draft.fileno())
            os.rename(draft.name, path)

    def fork(self, count: int | None = None, *, name: str | None = None, **options: Any) -> Any:
        """Its clones are on its node, and wait for room there."""
        keys = self._line.call(NodeClones.fork, self._key, count, name, **options)
        clones = [RemoteVm(self._line, key) for key in keys]
        return clones[0] if count is None else RemoteClones(clones)

    def template(self, *, pool: int = 0, name: str | None = None, working_set: bool = True) -> Vm:
        (key,) = self._line.call(NodeClones.template, self._key, pool, name, working_set)
        return RemoteVm(self._line, key)

    def map(
        self,
        function: Callable[[Vm, Item], Result],
        items: Iterable[Item],
        *,
        concurrency: int | None = None,
        progress: bool | None = None,
    ) -> list[Result]:
        """The function runs here. `concurrency` is by default the room that its node has beside it."""
        concurrency = max(self._line.slots - 1, 1) if concurrency is None else concurrency
        tally, clones = Tally[Item, Result](items, concurrency, progress), dict[int, RemoteVm]()

        def job(index: int, item: Item) -> None:
            with self.fork() as clones[index]:
                tally.go_on()
                result = function(clones[index], item)
            del clones[index]
            tally.record(index, result)

        on_threads(tally, job, lambda: leave(list(clones.values())))
        return tally.results()

    def stop(self, *, tree: bool = False, force: bool = False) -> None:
        with contextlib.suppress(VmEnded):
            self._line.call(NodeClones.stop, self._key, tree=tree, force=force)

    def keep(self) -> RemoteVm:
        raise outlasts_cluster(self.name)

    def __exit__(self, *_: object) -> None:
        leave([self])


def leave(vms: Sequence[RemoteVm]) -> None:
    for line in {vm._line for vm in vms}:
        with contextlib.suppress(VmEnded):
            line.call(NodeClones.leave, [vm._key for vm in vms if vm._line == line])


class RemoteClones(Clones):
    def __init__(self, vms: Sequence[RemoteVm]) -> None:
        self._vms = self._remote = tuple(vms)

    def __exit__(self, *_: object) -> None:
        leave(self._remote)
