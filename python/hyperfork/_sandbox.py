"""One guest that a model works in, and the forks that it can go back to."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from . import aio
from ._errors import Error, Refused, VmEnded

START = "start"


class Sandbox:
    """A fork is a paused VM, so it stays exactly as it was. The work always goes on in a clone of one."""

    def __init__(self, boot: Callable[[], Awaitable[aio.Vm]], max_forks: int) -> None:
        self._boot, self._max_forks = boot, max_forks
        self._forks: dict[str, aio.Vm] = {}
        self._current: aio.Vm | None = None
        self._count = 0  # of the names that were made up
        self._turn = asyncio.Lock()

    async def _ready(self) -> aio.Vm:
        if START not in self._forks:
            booted = await self._boot()
            try:
                with contextlib.suppress(Error):  # an image with no Python can still run commands
                    await booted.python("")
                await booted.pause()
            except BaseException:
                await booted.stop()
                raise
            self._forks[START] = booted
        if not self._current:
            self._current = await self._forks[START].fork()
        return self._current

    @contextlib.asynccontextmanager
    async def vm(self) -> AsyncIterator[aio.Vm]:
        """Boots if need be. Calls take turns, so that none is copied half done or loses its VM."""
        async with self._turn:
            yield await self._ready()

    def explain(self, error: BaseException) -> str:
        return f"{error}. Use go_back; {self.describe_forks()}" if isinstance(error, VmEnded) else str(error)

    def describe_forks(self) -> str:
        return f"the forks are {', '.join(map(repr, self._forks))}"

    def _new_name(self) -> str:
        while True:
            self._count += 1
            if (name := f"fork-{self._count}") not in self._forks:
                return name

    async def fork(self, name: str | None) -> str:
        """A fork that has the name already is replaced."""
        async with self.vm() as vm:
            if name == START:
                raise Refused(f"{START!r} is the sandbox as it booted, and stays so; choose another name")
            if name not in self._forks and len(self._forks) > self._max_forks:
                raise Refused(
                    f"there are {self._max_forks} forks already; give the name of one to replace. "
                    f"Now {self.describe_forks()}"
                )
            try:
                await vm.pause()
                self._current = await vm.fork()
            except BaseException:
                await vm.resume()
                raise
            name = name or self._new_name()
            replaced, self._forks[name] = self._forks.get(name), vm
            if replaced:
                await replaced.stop()
            return name

    async def go_back(self, name: str) -> None:
        async with self.vm() as abandoned:
            if name not in self._forks:
                raise Refused(f"no fork is named {name!r}; {self.describe_forks()}")
            self._current = await self._forks[name].fork()
            await abandoned.stop()
