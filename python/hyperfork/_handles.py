"""What the blocking and asyncio classes have in common: all that never waits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, TypeVar, overload

from ._machine import Machine

if TYPE_CHECKING:
    from typing_extensions import Self


class Handle:
    def __init__(self, machine: Machine) -> None:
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
