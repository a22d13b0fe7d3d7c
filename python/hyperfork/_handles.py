"""What the blocking and asyncio classes have in common: all that never waits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Concatenate, Generic, ParamSpec, TypeVar, overload

from ._machine import Machine
from ._processes import Spawned
from ._steps import Steps

if TYPE_CHECKING:
    from typing_extensions import Self


P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")
Core = TypeVar("Core")


def wrapping(
    operation: Callable[Concatenate[Core, P], Steps[T]], wrap: Callable[[T], U]
) -> Callable[Concatenate[Core, P], Steps[U]]:
    """The same operation, with its result made into what the user gets."""

    @functools.wraps(operation)
    def wrapped(core: Core, /, *args: P.args, **kwargs: P.kwargs) -> Steps[U]:
        return wrap((yield from operation(core, *args, **kwargs)))

    return wrapped


class Facade(Generic[Core]):
    """Its methods run the steps of its core."""

    def __init__(self, core: Core) -> None:
        self._core = core


class ProcessHandle(Facade[Spawned]):
    @property
    def pid(self) -> int:
        """In the guest."""
        return self._core.pid

    @property
    def argv(self) -> list[str]:
        return self._core.argv

    @property
    def tty(self) -> bool:
        return self._core.tty

    @property
    def status(self) -> int | None:
        """As the guest last told it; None while the process ran. `poll` asks anew."""
        return self._core.status

    @property
    def dropped(self) -> int:
        """How many bytes `read` has skipped, because the guest no longer had them."""
        return self._core.dropped

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.pid} in {self._core.link.name}: {self.argv}>"


class Handle(Facade[Machine]):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._machine = machine

    @property
    def name(self) -> str:
        """What `attach` and the lkvm commands call it."""
        return self._machine.link.name

    @property
    def pid(self) -> int:
        return self._machine.link.pid

    def keep(self) -> Self:
        """Lets this VM outlast its block and this process. The clones made of it here still end."""
        self._machine.keep()
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


H = TypeVar("H", bound=Handle)


class Group(Sequence[H], Generic[H]):
    def __init__(self, vms: Sequence[H]) -> None:
        self._vms = tuple(vms)
        self._machines = [vm._machine for vm in vms]

    def __len__(self) -> int:
        return len(self._vms)

    @overload
    def __getitem__(self, index: int) -> H: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[H]: ...
    def __getitem__(self, index: int | slice) -> H | Sequence[H]:
        return self._vms[index]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {' '.join(vm.name for vm in self)}>"
