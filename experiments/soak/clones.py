"""The host's side of guest.c: it forks guests, sets each a challenge, checks the answer and ends them."""

from __future__ import annotations

import os
import random
import select
import signal
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from harness import MESSAGE_STOP, PATIENCE, GuestError, Home, Vm

STATUS = struct.Struct("<16sQQQ")
MULTIPLIER = 6364136223846793005
IP_PKTINFO = 8
LOOK_SECONDS = 1.0


@dataclass
class Guest:
    vm: Vm
    pid: int
    process: int  # a pidfd
    answer: int  # its last right one, or that which it inherited
    challenge: int = 0
    expected: int = 0
    rounds: int = 0
    replies: int = 0
    heard: bool = False
    fault: str = ""

    def has_ended(self, timeout: float = 0) -> bool:
        poller = select.poll()
        poller.register(self.process, select.POLLIN)
        return bool(poller.poll(timeout * 1000))

    def is_awaited(self) -> bool:
        return self.answer != self.expected and not self.fault


class Examiner:
    def __init__(self, home: Home, server: socket.socket) -> None:
        self.home, self.server = home, server
        self.failures: list[str] = []
        self._guests: dict[bytes, Guest] = {}
        self._ending: list[Guest] = []
        server.setsockopt(socket.IPPROTO_IP, IP_PKTINFO, 1)
        server.settimeout(LOOK_SECONDS)

    def adopt(self, vm: Vm, pid: int, answer: int = 0) -> Guest:
        guest = self._guests[vm.name.encode()] = Guest(vm, pid, os.pidfd_open(pid), answer)
        self.challenge(guest)
        return guest

    def challenge(self, guest: Guest) -> None:
        guest.challenge = random.getrandbits(63) + 1
        guest.expected = (guest.answer * MULTIPLIER + guest.challenge) % 2**64

    def fork(self, source: Guest, name: str, count: int) -> list[Guest]:
        """Returns the clones that exist, each with its challenge set."""
        guests = []
        try:
            for vm in source.vm.fork_many(count, name=name):
                guests.append(self.adopt(vm, vm.report["pid"], source.answer))
        except (GuestError, OSError) as error:
            self.failures.append(f"{name}: the fork of {source.vm.name} failed: {error}")
        return guests

    def _serve(self) -> None:
        """Takes one status. All guests have one address, so the reply goes back by the same tap."""
        try:
            data, route, _, peer = self.server.recvmsg(STATUS.size, 64)
        except TimeoutError:
            return
        name, answer, rounds, replies = STATUS.unpack(data)
        if not (guest := self._guests.get(name.rstrip(b"\0"))):
            return
        guest.heard, guest.rounds, guest.replies = True, rounds, replies
        if answer == guest.expected:
            guest.answer = answer
        elif answer != guest.answer:
            guest.fault = f"answered {answer} in place of {guest.expected}"
        with suppress(OSError):
            self.server.sendmsg([guest.challenge.to_bytes(8, "little")], route, 0, peer)

    def hear(self, guests: Sequence[Guest], end: bool = False) -> int:
        """Waits for these guests' answers, and returns how many were right. `end` then ends each."""
        waiting, right = list(guests), 0
        start = looked = time.monotonic()
        while waiting:
            self._serve()
            if (now := time.monotonic()) > looked + LOOK_SECONDS:
                looked = now
                self._find_lost(waiting, now > start + PATIENCE)
            for guest in [guest for guest in waiting if not guest.is_awaited()]:
                waiting.remove(guest)
                right += not guest.fault
                if guest.fault:
                    self.failures.append(f"{guest.vm.name} {guest.fault}\n{guest.vm.log()[-1000:]}".strip())
                if end:
                    self.end(guest)
        return right

    def _find_lost(self, guests: Sequence[Guest], overdue: bool) -> None:
        for guest in filter(Guest.is_awaited, guests):
            if guest.has_ended():
                guest.fault = "ended before it answered"
            elif overdue:
                guest.fault = "did not answer" if guest.heard else "never spoke"

    def end(self, guest: Guest) -> None:
        """Asks it to stop, which `reap` waits for."""
        del self._guests[guest.vm.name.encode()]
        self._ending.append(guest)
        with suppress(OSError), guest.vm.connect() as connection:
            connection.sendall(struct.pack("<II", MESSAGE_STOP, 0))

    def reap(self, but: int = 0) -> None:
        """Waits until the guests that were asked to stop have gone, but for that many of the latest."""
        while len(self._ending) > but:
            guest = self._ending.pop(0)
            if not guest.has_ended(PATIENCE):
                self.failures.append(f"{guest.vm.name} did not stop")
                signal.pidfd_send_signal(guest.process, signal.SIGKILL)
            os.close(guest.process)
