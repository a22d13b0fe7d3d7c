"""The actor on each node. It owns the template, so all the node's VMs end when it does.

The driver owns the actor, which Ray therefore ends when the driver dies.
"""

import asyncio
import contextlib
import functools
import re
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from . import _boot
from . import _program as program
from . import _saved as saved
from ._errors import BootError, Error, Timeout, excerpt
from ._link import Link
from ._machine import Machine, leave
from ._ray_clones import NodeClones
from ._ray_terms import Terms
from .aio import _run as run

UNSENT_LIMIT = 1 << 20  # of one call's output, past which its guest has to wait
EVENT_COST = 64
CHECK_INTERVAL = 0.25


class Reply(NamedTuple):
    """A call's output since the last reply, as the name and the argument of each callback, and its end."""

    events: list[tuple[str, Any]]
    done: bool
    value: Any = None
    error: BaseException | None = None


class Call:
    """Runs while its caller fetches the output. One whose output lies unfetched for `patience` is ended."""

    def __init__(self, patience: float | None, forget: Callable[[], object]) -> None:
        self._patience, self._forget = patience, forget
        self._events: list[tuple[str, Any]] = []
        self._unsent = 0
        self._news, self._room = asyncio.Event(), asyncio.Event()
        self._expiry: asyncio.TimerHandle | None = None

    def start(self, work: Awaitable[Any]) -> None:
        self.task = asyncio.ensure_future(work)
        self.task.add_done_callback(lambda _: self._announce())

    def _announce(self) -> None:
        self._news.set()
        if self._patience and not self._expiry:
            self._expiry = asyncio.get_running_loop().call_later(self._patience, self.abandon)

    def abandon(self) -> None:
        self._forget()
        self.task.cancel()

    def emit(self, callback: str, payload: Any) -> Awaitable[Any] | None:
        self._events.append((callback, payload))
        self._unsent += EVENT_COST + (saved.size_of(payload) if isinstance(payload, list) else len(payload))
        self._announce()
        if self._unsent < UNSENT_LIMIT:
            return None
        self._room.clear()
        return asyncio.ensure_future(self._room.wait())

    async def reply(self) -> Reply:
        await self._news.wait()
        self._news.clear()
        if self._expiry:
            self._expiry.cancel()
        events, self._events, self._unsent, self._expiry = self._events, [], 0, None
        self._room.set()
        if not self.task.done():
            return Reply(events, False)
        self._forget()
        self._patience = None
        if self.task.cancelled():
            return Reply(events, True, error=Error("the call was cancelled"))
        error = self.task.exception()
        return Reply(events, True, None if error else self.task.result(), error)


def _check_kvm(flags: Sequence[str]) -> None:
    """This spares a node that has none the transfer."""
    device = [flag for flag in flags if flag.startswith("--dev=")]
    if "--dev" in flags:
        device = list(flags[flags.index("--dev") :][:2])
    report = subprocess.run([program.find(), "doctor", *device], capture_output=True, check=False).stdout
    if failure := re.search(rb"(?m)^failed +KVM +(.*)(?:\n +(remedy: .*))?", report):
        raise BootError(excerpt(b"; ".join(filter(None, failure.groups()))))


class NodeActor:
    def __init__(self, terms: Terms, node: str, slots: int, restore: dict[str, Any]) -> None:
        """`restore` has arguments for `hyperfork.restore`."""
        self._terms, self._node, self._slots, self._restore = terms, node, slots, restore
        self._ready = asyncio.Event()
        self._calls: dict[bytes, Call] = {}

    async def prepare(self, checksum: str, size: int) -> bool:
        """Starts the template if the guest is in the cache. If not, `take` and `finish` must follow."""
        _check_kvm(self._restore["flags"])
        self._entry = saved.CacheEntry(checksum)
        await asyncio.to_thread(self._entry.acquire)
        if self._entry.use():
            try:
                await self._start()
                return True
            except BootError:
                if self._entry.path.exists():
                    raise
        self._entry.begin(size)
        return False

    async def take(self, piece: saved.Piece) -> None:
        self._entry.write(piece)

    async def finish(self) -> None:
        self._entry.finish()
        await self._start()

    async def _start(self) -> None:
        path = self._entry.path
        try:
            steps = _boot.restore(path, template=True, timeout=self._terms.timeout, **self._restore)
            self._template = await run(steps)
        except BootError as error:
            if re.search(r"\b(damaged|truncated)\b", str(error)):
                path.unlink()
            raise BootError(str(error).replace(str(path), "the guest")) from None
        self._entry.release()
        self._clones = NodeClones(self._terms, self._node, self._slots, self._template)
        self._ready.set()

    async def template(self) -> str | None:
        """Waits until it has been started. Returns its name, or None if it has ended."""
        await self._ready.wait()
        return self._template.link.name if self._template.link.is_live() else None

    async def watch(self) -> None:
        """Returns when the template has ended. Until then it frees what ended clones had reserved."""
        while self._template.link.is_live():
            self._clones.release_ended()
            await asyncio.sleep(CHECK_INTERVAL)

    async def end_clones(self, prefix: str) -> None:
        """Ends those whose names begin so, whichever process made them."""
        await self._ready.wait()
        home = self._template.link.home
        members = [member for member in home.live_members() if member.name.startswith(prefix)]
        await run(leave([Machine(Link(home, vm.name, vm.pid, unique=False), ours=True) for vm in members]))

    async def close(self) -> None:
        if self._ready.is_set():
            await run(leave([self._template]))

    async def begin(
        self,
        call_id: bytes,
        operation: Callable[..., Awaitable[Any]],
        arguments: tuple[Sequence[Any], dict[str, Any]],
        callbacks: Sequence[str],
    ) -> Reply:
        """Calls a method of NodeClones. `callbacks` names the arguments that are the caller's functions."""
        call = self._calls[call_id] = Call(self._terms.timeout, lambda: self._calls.pop(call_id, None))
        args, kwargs = arguments
        emitters = {name: functools.partial(call.emit, name) for name in callbacks}

        async def work() -> Any:
            return await operation(self._clones, *args, **kwargs, **emitters)

        call.start(work())
        return await call.reply()

    async def more(self, call_id: bytes) -> Reply:
        if call := self._calls.get(call_id):
            return await call.reply()
        late = "the call was ended, since its output lay unread"
        return Reply([], True, error=Timeout(f"{late}; give `spread` a longer timeout"))

    async def cancel(self, call_id: bytes) -> None:
        """Returns once the guest's work has been stopped."""
        if call := self._calls.get(call_id):
            call.abandon()
            await asyncio.wait([call.task])

    async def spool(self, upload: bytes, data: bytes) -> None:
        uploads = self._clones.uploads
        if upload not in uploads:
            uploads[upload] = tempfile.TemporaryFile(dir=saved.scratch_folder())  # noqa: SIM115
        uploads[upload].write(data)

    async def drop_spool(self, upload: bytes) -> None:
        with contextlib.suppress(KeyError):
            self._clones.uploads.pop(upload).close()
