"""Reaches one VM, and never another that has taken its name. Says why if it cannot."""

import contextlib
from typing import Any

from . import _control as control
from ._channel import Channel, Closed, connect
from ._errors import Error, NoSuchVm, Refused, VmEnded, excerpt
from ._fleet import listed
from ._home import Home, Member
from ._program import output_of
from ._steps import Deadline, Steps, naps

ENDING_PATIENCE = 10.0


class Link:
    def __init__(self, home: Home, name: str, pid: int, *, unique: bool) -> None:
        """A `unique` name is one that we made up. It needs no checking, which keeps a fork fast."""
        self.home, self.name, self.pid = home, name, pid
        self.maybe_paused = False
        self.resets = 0  # that were asked for through this link
        self.generation: int | None = None  # at the last call that the guest took
        self._unique = unique
        self._member: Member | None = None
        if not unique:
            self.member()

    def member(self) -> Member | None:
        """None if the VM has ended and its record is gone."""
        if not self._member and (found := self.home.member(self.name)) and found.pid == self.pid:
            self._member = found
        return self._member

    def is_live(self) -> bool:
        member = self.member()
        return member is not None and self.home.is_live(member)

    def open(self, suffix: str, deadline: Deadline) -> Steps[Channel]:
        if not self._unique and not self.is_live():
            raise Closed
        return (yield from connect(self.home, self.name, suffix, deadline))

    def ask(self, request: dict[str, Any]) -> Steps[dict[str, Any]]:
        with contextlib.suppress(Closed), (yield from self.open(control.SOCKET, Deadline(None))) as channel:
            return (yield from control.ask(channel, request))
        raise (yield from self.ending())

    def is_paused(self, deadline: Deadline, after: int | None = None) -> Steps[bool]:
        with contextlib.suppress(Closed), (yield from self.open(control.SOCKET, deadline)) as channel:
            self.maybe_paused = yield from control.is_paused(channel, after)
            return self.maybe_paused
        raise (yield from self.ending())

    def require_running(self, deadline: Deadline) -> Steps[None]:
        """A call to a VM that cannot run would wait for ever."""
        if (yield from self.is_paused(deadline)):
            if (yield from self.info(usage=False))["state"] == "template":
                raise Refused(f"'{self.name}' is a template, which never runs; fork it and use the clone")
            raise Refused(f"'{self.name}' is paused; resume it first")

    def _listed(self, *flags: str) -> Steps[dict[str, Any] | None]:
        vms = yield from listed(self.home, *flags)
        return next((vm for vm in vms if (vm["name"], vm["pid"]) == (self.name, self.pid)), None)

    def info(self, *, usage: bool = True) -> Steps[dict[str, Any]]:
        if vm := (yield from self._listed("--run", *([] if usage else ["--no-usage"]))):
            return vm
        raise (yield from self.ending())

    def logs(self) -> Steps[bytes]:
        """The name is checked afterwards, when it is certain that it had not passed to another VM."""
        console = yield from output_of(self.home, "logs", f"--name={self.name}", failure=NoSuchVm)
        if (
            not (now := self.home.member(self.name))
            or not (ours := self.member())
            or now.identity != ours.identity
        ):
            raise VmEnded(f"'{self.name}' has ended, and its log went with its name to another VM", None)
        return console

    def ending(self) -> Steps[VmEnded]:
        """For a VM that has closed its control socket, and so has ended or is about to."""
        for nap in naps(Deadline(ENDING_PATIENCE), 0.02):
            if not self.is_live():
                break
            yield nap
        with contextlib.suppress(Error):
            if vm := (yield from self._listed("--ended")):
                message = f"'{self.name}' has ended with status {vm['status']} ({excerpt(vm['reason'])})"
                return VmEnded(f"{message}; `lkvm logs` has its console", vm["status"])
        return VmEnded(f"'{self.name}' has ended", None)
