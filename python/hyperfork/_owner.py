"""Which VMs this process must end. It tells each family's keeper, which ends them if the process is killed.

To own a VM is to own its descendants, down to one that is kept. So a clone of a VM that is ours needs no
word to the keeper, whether we or the guest made it. See docs/reference/protocol.md.
"""

import atexit
import contextlib
import os
import select
import socket
import struct
import subprocess
import threading
from collections.abc import Collection, Iterator

from . import _control as control
from . import _sync as sync
from ._home import Home, Identity, Lineage, Member
from ._steps import Steps, run

MESSAGE = struct.Struct("<IIQ")
SET_TOKEN, OWN, KEEP, STOP_TREE = 1, 2, 3, 4
NO_SERIAL = 0xFFFFFFFF
KEEPER_PATIENCE = 90.0


def _has_closed(connection: socket.socket) -> bool:
    """A keeper sends nothing, so anything but an empty queue is its end."""
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))


class Owner:
    """This process, as the keepers in one HOME know it."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.owned: set[Identity] = set()
        self.kept: set[Identity] = set()
        self.cluster_families: set[int] = set()  # none of whose VMs may be kept
        self._token = int.from_bytes(os.urandom(8), "little") >> 1 | 1
        self._keepers: dict[int, socket.socket] = {}  # by family
        self._starting: set[socket.socket] = set()  # to those whose family is not known yet
        self._children: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.RLock()

    def _add_keeper(self, family: int, connection: socket.socket) -> None:
        for ended in [old for old, other in self._keepers.items() if _has_closed(other)]:
            self._keepers.pop(ended).close()
        connection.settimeout(KEEPER_PATIENCE)
        self._keepers[family] = connection
        with contextlib.suppress(ConnectionError):
            connection.sendall(MESSAGE.pack(SET_TOKEN, 0, self._token))

    def _reach(self, family: int) -> socket.socket | None:
        """None if the family has ended, or its keeper does not listen, as an earlier release's."""
        if family not in self._keepers:
            with contextlib.suppress(FileNotFoundError, ConnectionError):
                self._add_keeper(family, self.home.connect(f".{family:016x}.keeper"))
        return self._keepers.get(family)

    def _tell(self, kind: int, vm: Identity, argument: int = 0) -> None:
        with self._lock, contextlib.suppress(ConnectionError, TimeoutError):
            if keeper := self._reach(vm.family):
                keeper.sendall(MESSAGE.pack(kind, vm.serial, argument))

    @contextlib.contextmanager
    def starting(self) -> Iterator[tuple[socket.socket, socket.socket]]:
        """Gives our end of a connection, and the one for --owner-fd. Without `started`, the VM ends."""
        ours, theirs = socket.socketpair()
        self._starting.add(ours)
        try:
            with theirs:
                yield ours, theirs
        finally:
            if ours in self._starting:
                self._starting.discard(ours)
                ours.close()

    def started(self, vm: Identity, connection: socket.socket) -> None:
        with self._lock:
            self._add_keeper(vm.family, connection)
            self._starting.discard(connection)
        self.owned.add(vm)

    def claim_copies_of(self, source: Identity) -> dict[str, int]:
        """What a request needs, for the VMs that it makes to be ours even if we never hear of them."""
        with self._lock:
            return {"owner": self._token} if self._reach(source.family) else {}

    def own(self, vm: Identity) -> None:
        self.owned.add(vm)
        self._tell(OWN, vm)

    def keep(self, vm: Identity) -> None:
        self.kept.add(vm)
        self.owned.discard(vm)
        self._tell(KEEP, vm)

    def adopt(self, child: subprocess.Popen[bytes]) -> None:
        """Holds an `lkvm run`, which may outlive its handle, and reaps those that have ended."""
        self._children.difference_update([old for old in list(self._children) if old.poll() is not None])
        self._children.add(child)

    def _in_trees(self, tops: Collection[Identity]) -> Iterator[Member]:
        members, lineage = self.home.live_members(), Lineage(self.home)
        families, kept = {top.family for top in tops}, self.kept.copy()
        marked = {*tops, *kept, *self.owned.copy()}
        for member in members:
            line = lineage.ancestry(member.identity) if member.identity.family in families else []
            if any(vm in tops for vm in line):
                nearest = next(vm for vm in line if vm in marked)
                if nearest in tops or nearest not in kept:
                    yield member

    def end_trees(self, tops: Collection[Identity], force: bool = False) -> Steps[None]:
        """Ends these VMs, live or not, and their descendants that are not kept."""
        return sync.before_end(self.home, () if force else self._in_trees(tops), self._stop_trees(tops))

    def _stop_trees(self, tops: Collection[Identity]) -> Steps[None]:
        """The keepers see that the trees stop growing. What is left to do here is to wait for each VM."""
        for top in tops:
            self._tell(STOP_TREE, top, NO_SERIAL)
        paused: set[Member] = set()
        while members := set(self._in_trees(tops)):
            # With no keeper that listens, a guest that keeps forking would refill each place.
            if loose := {vm for vm in members - paused if vm.identity.family not in self._keepers}:
                yield from control.tell(self.home, loose, control.PAUSE)
                paused |= loose
            else:
                yield from control.stop(self.home, members)

    def close(self) -> None:
        """A keeper closes its end once it has ended what we never heard of, such as a late clone."""
        if tops := self.owned - self.kept:
            run(self.end_trees(tops))
        for keeper in list(self._keepers.values()):
            with keeper, contextlib.suppress(OSError):
                keeper.shutdown(socket.SHUT_WR)
                keeper.recv(1)

    def disown(self) -> None:
        """In a child, whose copies of the connections would keep its parent's VMs alive."""
        for connection in [*self._keepers.values(), *self._starting]:
            connection.close()


class Owners:
    """One for each HOME that this process has used. A child of os.fork starts with none."""

    def __init__(self) -> None:
        self._open: dict[str, Owner] = {}
        self._lock = threading.Lock()
        atexit.register(self._close)
        os.register_at_fork(after_in_child=self._disown)

    def of(self, home: Home) -> Owner:
        with self._lock:
            if home.path not in self._open:
                self._open[home.path] = Owner(home)
            return self._open[home.path]

    def _close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _disown(self) -> None:
        self._lock = threading.Lock()
        while self._open:
            self._open.popitem()[1].disown()


owners = Owners()
