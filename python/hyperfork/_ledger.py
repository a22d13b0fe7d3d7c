"""Which VMs this process must end, written where a watcher finds it if the process is killed.

The ledger is a folder of empty files, each made or removed in one step:

    own.FAMILY.SERIAL               that VM and its descendants are ours to end
    keep.FAMILY.SERIAL              that VM and its descendants are not, up to the next `own`
    run.PID                         an `lkvm run` whose VM is not yet known
    fork.FAMILY.SERIAL.COUNT.NAME   a fork under way or abandoned, of a VM that is not ours

So a clone of a VM that is ours needs no entry, whether we or the guest made it.
"""

import atexit
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from pathlib import Path

from . import _control as control
from . import _sync as sync
from ._errors import Error
from ._home import Home, Identity, Lineage, Member, clone_names, new_name
from ._steps import Deadline, Steps, naps, run

FORK_PATIENCE = 20.0
CLEAN_UP = (
    "import sys; sys.path.insert(0, sys.argv[1]); from hyperfork._ledger import Home, Ledger; "
    "Ledger(Home(sys.argv[2]), sys.argv[3]).settle()"
)


class Ledger:
    def __init__(self, home: Home, name: str) -> None:
        self.home, self.name = home, name
        self._folder = Path(home.path, name)

    def _entry(self, kind: str, *fields: object) -> Path:
        return self._folder / ".".join(map(str, (kind, *fields)))

    def _add(self, kind: str, *fields: object) -> None:
        Path(self.home.path).mkdir(mode=0o700, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._entry(kind, *fields).touch()

    def _entries(self, kind: str) -> list[list[str]]:
        return [entry.name.split(".", 4)[1:] for entry in self._folder.glob(f"{kind}.*")]

    def _marked(self, kind: str) -> set[Identity]:
        return {Identity(*map(int, fields)) for fields in self._entries(kind)}

    def own(self, vm: Identity) -> None:
        self._add("own", *vm)

    def forget(self, vm: Identity) -> None:
        self._entry("own", *vm).unlink(missing_ok=True)

    def keep(self, vm: Identity) -> None:
        self._add("keep", *vm)
        self.forget(vm)

    @contextlib.contextmanager
    def starting(self, pid: int) -> Iterator[None]:
        self._add("run", pid)
        try:
            yield
        finally:
            self._entry("run", pid).unlink(missing_ok=True)

    @contextlib.contextmanager
    def forking(self, source: Identity, count: int, name: str) -> Iterator[None]:
        """An interruption leaves the entry, since the clones may come although nobody claims them."""
        entry = self._entry("fork", *source, count, name)
        is_retry = entry.exists()  # then the earlier clones may be the reason for a refusal
        self._add("fork", *source, count, name)
        try:
            yield
        except Error:
            if not is_retry:
                entry.unlink(missing_ok=True)
            raise
        entry.unlink(missing_ok=True)

    def _doomed(self, tops: Collection[Identity]) -> Iterator[Member]:
        members, lineage = self.home.live_members(), Lineage(self.home)
        families, kept = {top.family for top in tops}, self._marked("keep")
        marked = {*tops, *kept, *self._marked("own")}
        for member in members:
            line = lineage.ancestry(member.identity) if member.identity.family in families else []
            if any(vm in tops for vm in line):
                nearest = next(vm for vm in line if vm in marked)
                if nearest in tops or nearest not in kept:
                    yield member

    def end_trees(self, tops: Collection[Identity], force: bool = False) -> Steps[None]:
        """Ends these VMs, live or not, and their descendants that are not kept."""
        return sync.before_end(self.home, () if force else self._doomed(tops), self._stop_trees(tops))

    def _stop_trees(self, tops: Collection[Identity]) -> Steps[None]:
        doomed: set[Member] = set()
        while True:
            # A guest that keeps forking would refill each place that a stop frees.
            while found := set(self._doomed(tops)) - doomed:
                yield from control.tell(self.home, found, control.PAUSE)
                doomed |= found
            if not doomed:
                return
            yield from control.stop(self.home, doomed)
            doomed.clear()

    def _await_clones(self, source: Identity, names: list[str]) -> Steps[set[Identity]]:
        """The names might be another's, if the fork was refused."""
        clones: set[Identity] = set()
        for nap in naps(Deadline(FORK_PATIENCE), 0.2):
            members, lineage = (
                [member for name in names if (member := self.home.member(name))],
                Lineage(self.home),
            )
            clones = {m.identity for m in members if m.live and lineage.ancestry(m.identity)[1:2] == [source]}
            if len(clones) == len(names):
                break
            yield nap
        return clones

    def settle(self) -> None:
        """Ends all that is ours, and removes the ledger."""
        for (pid,) in self._entries("run"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        run(self.end_trees(self._marked("own") - self._marked("keep")))
        for family, serial, count, name in self._entries("fork"):
            names = clone_names(name, int(count) or None)
            clones = run(self._await_clones(Identity(int(family), int(serial)), names))
            run(self.end_trees(clones - self._marked("keep")))
        shutil.rmtree(self._folder, ignore_errors=True)


class OpenLedger(Ledger):
    """This process's ledger. Its watcher is a shell, which starts Python only if we die without a word."""

    def __init__(self, home: Home) -> None:
        super().__init__(home, f".{new_name()}")
        self.kept: set[Identity] = set()
        self._children: set[subprocess.Popen[bytes]] = set()
        clean_up = [sys.executable, "-I", "-S", "-c", CLEAN_UP, str(Path(__file__).absolute().parents[1])]
        self._watcher = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _ || exec "$@"', "hyperfork", *clean_up, home.user_home, self.name],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )

    def keep(self, vm: Identity) -> None:
        super().keep(vm)
        self.kept.add(vm)

    def adopt(self, child: subprocess.Popen[bytes]) -> None:
        """Holds an `lkvm run`, which may outlive its handle, and reaps those that have ended."""
        self._children.difference_update([old for old in list(self._children) if old.poll() is not None])
        self._children.add(child)

    def close(self) -> None:
        self.settle()
        self._watcher.communicate(b"\n")

    def disown(self) -> None:
        assert self._watcher.stdin
        self._watcher.stdin.close()


class Ledgers:
    """One for each HOME that this process has used. A child of os.fork starts with none."""

    def __init__(self) -> None:
        self._open: dict[str, OpenLedger] = {}
        self._lock = threading.Lock()
        atexit.register(self._close)
        os.register_at_fork(after_in_child=self._disown)

    def of(self, home: Home) -> OpenLedger:
        with self._lock:
            if home.path not in self._open:
                self._open[home.path] = OpenLedger(home)
            return self._open[home.path]

    def _close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _disown(self) -> None:
        self._lock = threading.Lock()
        while self._open:
            self._open.popitem()[1].disown()


ledgers = Ledgers()
