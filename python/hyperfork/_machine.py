"""A VM's operations, as steps. The blocking and asyncio classes only run them."""

from __future__ import annotations

import math
import operator
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, Concatenate, Literal, ParamSpec, TypeAlias, TypeVar

from . import _agent as agent
from . import _control as control
from . import _files as files
from . import _interpreter as interpreter
from . import _processes as processes
from . import _sync as sync
from ._agent import DEFAULT_LIMIT, User, Word
from ._download import DOWNLOAD_LIMIT
from ._errors import NoSuchVm, ProtocolError, PythonError, Refused, VmEnded, excerpt
from ._home import Home, Identity, Lineage, check_name, clone_names, new_name
from ._link import Link
from ._output import CommandOutput, OnBytes, OnText, salvaging
from ._owner import owners
from ._processes import Spawned
from ._program import File, exit_of, operand, output_of
from ._results import ExecResult, FileStat, PythonResult
from ._steps import Deadline, Steps, uninterrupted

P = ParamSpec("P")
T = TypeVar("T")
Resettable: TypeAlias = bool | Literal["host"]

MAX_COUNT = 65536


def outlasts_cluster(name: str) -> Refused:
    return Refused(f"'{name}' cannot outlast its cluster; save it, and restore the file")


def check_count(count: int) -> None:
    if not 1 <= operator.index(count) <= MAX_COUNT:
        raise ValueError(f"cannot make {count} clones; ask for 1 to {MAX_COUNT}")


class Machine:
    def __init__(self, link: Link, *, ours: bool, forwards: list[dict[str, int]] | None = None) -> None:
        self.link = link
        self.process: subprocess.Popen[bytes] | None = None  # its `lkvm run`
        self._owner = os.getpid() if ours else None
        self._forwards = forwards
        # While this VM is not ours: the clones of it that are, each with the process that made it.
        self._claims: dict[Identity, int] = {}
        self._claimed_in: dict[Identity, int] = {}

    def _is_ours(self) -> bool:
        if self._owner != os.getpid():
            return False
        kept = owners.of(self.link.home).kept
        return not (kept and (member := self.link.member()) and member.identity in kept)

    def _copy(self, request: dict[str, Any], unique: bool) -> Steps[list[Machine]]:
        """Checks that the reply names the copies that were asked for, and no VM of another family.

        A unique name is a random one of ours, which no other VM can have.
        """
        # This comes first, since the source's name may have gone to another VM by the time of the reply.
        source = None if unique else self.link.member()
        reply = yield from self.link.ask(request)
        vms = reply.get("clones", [reply])
        if [vm.get("name") for vm in vms] != clone_names(request["name"], request.get("count")):
            raise ProtocolError(f"'{self.link.name}' named other VMs as its copies; do not trust it")
        copies = [
            Machine(
                Link(self.link.home, vm["name"], vm["pid"], unique=unique),
                ours=True,
                forwards=vm.get("forwards"),
            )
            for vm in vms
        ]
        for copy in () if unique else copies:
            if source and (member := copy.link.member()) and member.identity.family != source.identity.family:
                raise ProtocolError(
                    f"'{copy.link.name}' is no copy of '{self.link.name}'; do not trust that VM"
                )
        return copies

    def _copy_and_claim(self, request: dict[str, Any], unique: bool) -> Steps[list[Machine]]:
        if not (source := self.link.member()):
            raise (yield from self.link.ending())
        owner = owners.of(self.link.home)
        copies = yield from self._copy(request | owner.claim_copies_of(source.identity), unique)
        for copy in copies:
            if member := copy.link.member():
                owner.owned.add(member.identity)
                self._claims[member.identity] = os.getpid()
                copy._claimed_in = self._claims
        return copies

    def _reproduce(self, name: str | None, **request: Any) -> Steps[list[Machine]]:
        if name is not None:
            check_name(name)
        copy = self._copy if self._is_ours() else self._copy_and_claim
        return uninterrupted(copy({**request, "name": name or new_name()}, name is None), leave)

    def fork(
        self,
        count: int | None,
        name: str | None,
        resettable: Resettable = False,
        timeout: float | None = None,
        pool: int = 0,
        network: str | None = None,
        memory: int | None = None,
        cpu: float | None = None,
    ) -> Steps[list[Machine]]:
        if resettable not in (False, True, "host"):
            raise ValueError(f"resettable must be False, True or 'host', not {resettable!r}")
        request: dict[str, Any] = {"op": "fork"}
        if resettable:
            request["resettable"] = "host" if resettable == "host" else True
        if pool:
            request["pool"] = operator.index(pool)
        if network is not None:
            request["network"] = network
        if memory is not None:
            request["memory"] = operator.index(memory) << 20
        if cpu is not None:
            request["cpu"] = float(cpu)
        if (seconds := Deadline(timeout).timeout) < math.inf:
            request["timeout"] = float(seconds)
        if count is None:
            return self._reproduce(name, **request)
        check_count(count)
        if name is not None:
            check_name(clone_names(name, count)[-1])
        return self._reproduce(name, **request, count=operator.index(count))

    def template(self, pool: int, name: str | None, working_set: bool) -> Steps[Machine]:
        (template,) = yield from self._reproduce(name, op="template", pool=pool, working_set=working_set)
        template.link.maybe_paused = True
        return template

    def _ask_agent(
        self,
        timeout: float | None,
        operation: Callable[Concatenate[Link, Deadline, P], Steps[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Steps[T]:
        deadline = Deadline(timeout)
        return agent.explained(self.link, deadline, operation(self.link, deadline, *args, **kwargs))

    def python(
        self,
        code: str,
        variables: Mapping[str, object] | None = None,
        *,
        user: User = None,
        timeout: float | None = None,
        check: bool = True,
        on_stdout: OnText = None,
        on_stderr: OnText = None,
    ) -> Steps[PythonResult]:
        """Runs code in the guest's interpreter, whose globals last from call to call and into clones.

        `variables` are added to them first. An exception raises PythonError, unless `check` is false.
        Each `user` has an interpreter of its own. `on_stdout` and `on_stderr` get text as it is printed.
        """
        result = yield from interpreter.call(
            self.link, Deadline(timeout), code, variables or {}, user, on_stdout, on_stderr
        )
        if check and result.traceback is not None:
            raise PythonError(f"in '{self.link.name}':\n{excerpt(result.traceback)}", result)
        return result

    def exec(
        self,
        argv: Sequence[Word],
        *,
        input: bytes | str = b"",
        env: Mapping[str, str] | None = None,
        cwd: Word | None = None,
        user: User = None,
        timeout: float | None = None,
        check: bool = True,
        limit: int = DEFAULT_LIMIT,
        on_stdout: OnBytes = None,
        on_stderr: OnBytes = None,
    ) -> Steps[ExecResult]:
        """Runs a command with no shell. A status other than 0 raises CommandError, unless `check` is false.

        It and all that it started are killed at the timeout, or after over `limit` bytes on one stream.
        `on_stdout` and `on_stderr` get bytes as they are written, and such a stream has no limit.
        """
        output = CommandOutput(self.link.name, limit, on_stdout, on_stderr)
        with salvaging(output.result):
            command = agent.command(argv, env or {}, cwd, user)
            result = yield from self._ask_agent(timeout, agent.execute, command, input, output)
        return agent.checked(self.link, argv, result, check)

    def spawn(
        self,
        argv: Sequence[Word],
        *,
        tty: bool = False,
        size: tuple[int, int] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Word | None = None,
        user: User = None,
        timeout: float | None = None,
    ) -> Steps[Spawned]:
        """Starts a command with no shell, and returns at once. It runs on until it ends or is killed.

        With `tty` it gets a terminal, whose `size` is 24 rows and 80 columns unless given.
        """
        if size is not None and not tty:
            raise ValueError("only a terminal has a size; add tty=True")
        return self._ask_agent(
            timeout, processes.spawn, argv, env or {}, cwd, user, (size or (24, 80)) if tty else None
        )

    def processes(self, *, ended: bool = False, timeout: float | None = None) -> Steps[list[Spawned]]:
        """The running processes that were spawned or detached here or in a source, oldest first.

        With `ended`, also those that have ended.
        """
        return self._ask_agent(timeout, processes.find, ended)

    def read_file(
        self, path: Word, *, timeout: float | None = None, limit: int = DEFAULT_LIMIT
    ) -> Steps[bytes]:
        """Returns a guest's file, which may have up to `limit` bytes."""
        return self._ask_agent(timeout, files.read_file, path, limit)

    def write_file(
        self,
        path: Word,
        data: bytes | str,
        *,
        mode: int = 0o644,
        user: User = None,
        timeout: float | None = None,
    ) -> Steps[None]:
        """Makes or replaces a file, and makes its parents, as root's or `user`'s. Text goes as UTF-8."""
        return self._ask_agent(timeout, files.write_file, path, data, mode, user)

    def upload(
        self, source: Word, destination: Word, *, user: User = None, timeout: float | None = None
    ) -> Steps[None]:
        """Copies a file or a tree to the guest. A folder becomes `destination`, or is merged into it."""
        return self._ask_agent(timeout, files.upload, source, destination, user)

    def download(
        self, source: Word, destination: Word, *, timeout: float | None = None, limit: int = DOWNLOAD_LIMIT
    ) -> Steps[None]:
        """Copies a file or a tree of up to `limit` bytes from the guest, and writes nothing elsewhere."""
        return self._ask_agent(timeout, files.download, source, destination, limit)

    def listdir(self, path: Word = ".", *, timeout: float | None = None) -> Steps[list[str]]:
        """The names in a guest's folder, sorted."""
        return self._ask_agent(timeout, files.listdir, path)

    def stat(
        self, path: Word, *, follow_symlinks: bool = True, timeout: float | None = None
    ) -> Steps[FileStat]:
        """Describes a guest's file."""
        return self._ask_agent(timeout, files.status, path, follow_symlinks)

    def remove(self, path: Word, *, recursive: bool = False, timeout: float | None = None) -> Steps[None]:
        """Removes a file, a link or an empty folder, or with `recursive` a tree. It follows no link."""
        return self._ask_agent(timeout, files.remove, path, recursive)

    def mkdir(
        self,
        path: Word,
        *,
        mode: int = 0o755,
        parents: bool = True,
        exist_ok: bool = True,
        user: User = None,
        timeout: float | None = None,
    ) -> Steps[None]:
        """Makes a folder as `mkdir -p` does, which is root's or `user`'s."""
        return self._ask_agent(timeout, files.mkdir, path, mode, parents, exist_ok, user)

    def pause(self) -> Steps[None]:
        """Returns once the vCPUs have stopped. The VM can still be forked, and its clones run."""
        if not (yield from self.link.is_paused(Deadline(None), control.PAUSE)):
            raise Refused(f"'{self.link.name}' is in a migration's last round; pause its copy")

    def resume(self) -> Steps[None]:
        """Lets a paused VM run again."""
        if not (yield from self.link.is_paused(Deadline(None), control.RESUME)):
            return
        if (yield from self.link.info(usage=False))["state"] != "template":
            raise Refused(f"'{self.link.name}' is in a migration's last round; resume its copy")
        yield from self.link.require_running(Deadline(None))

    def checkpoint(self) -> Steps[None]:
        """Makes this moment the one that `reset` returns to."""
        yield from self.link.ask({"op": "checkpoint"})

    def reset(self) -> Steps[int]:
        """Rewinds a resettable clone to its checkpoint, and returns how many pages were copied back."""
        # Before the answer, which may come later than the end of a call that the reset cuts short.
        self.link.resets += 1
        return int((yield from self.link.ask({"op": "reset"}))["pages"])

    def save(self, path: File) -> Steps[None]:
        """Writes the VM or template to a file for `restore`, all or nothing. The VM runs on."""
        yield from self._command("save", operand(path))

    def _command(self, verb: str, *operands: str) -> Steps[bytes]:
        """Runs an lkvm command on this VM, and returns what it printed."""
        command = (verb, f"--name={self.link.name}", *operands)
        if not self.link.is_live():
            raise (yield from self.link.ending())
        try:
            return (yield from output_of(self.link.home, *command, failure=Refused))
        except Refused:
            yield from self.link.is_paused(Deadline(None))  # raises VmEnded, if that is the cause
            raise

    def info(self) -> Steps[dict[str, Any]]:
        """This VM's entry in `lkvm list --json`."""
        return self.link.info()

    def logs(self) -> Steps[str]:
        """What its console has printed, as `lkvm logs` has it. It works after the VM's end too."""
        return (yield from self.link.logs()).decode(errors="replace")

    def host_port(self, guest_port: int) -> Steps[int]:
        """The port on the host's loopback that is forwarded to this VM's `guest_port`."""
        if not any(forward["guest_port"] == guest_port for forward in self._forwards or []):
            self._forwards = (yield from self.link.info(usage=False)).get("forwards", [])
        for forward in self._forwards or []:
            if forward["guest_port"] == guest_port:
                return forward["host_port"]
        raise Refused(
            f"no port leads to {guest_port} in '{self.link.name}'; call forward({guest_port}), "
            f"or boot with network='forward={guest_port}'"
        )

    def forward(self, guest_port: int, host_port: int | None = None) -> Steps[int]:
        """Forwards `host_port`, or a free port, from the host's loopback to `guest_port`, and returns it."""
        ports = ":".join(str(operator.index(port)) for port in (host_port, guest_port) if port is not None)
        return int((yield from self._command("forward", "--", ports)))

    def time_left(self) -> Steps[float | None]:
        """The seconds until this VM is killed, or None if it has no timeout."""
        return self._timeout()

    def set_timeout(self, seconds: float) -> Steps[None]:
        """Has this VM killed that long from now."""
        yield from self._timeout(seconds=float(seconds))

    def extend_timeout(self, seconds: float) -> Steps[float | None]:
        """Puts its timeout off, if it has one, and returns the time left."""
        return self._timeout(extend=float(seconds))

    def _timeout(self, **change: float) -> Steps[float | None]:
        left: float | None = (yield from self.link.ask({"op": "timeout", **change}))["seconds"]
        return left

    def keep(self) -> None:
        if not (member := self.link.member()) or not self.link.is_live():
            raise VmEnded(f"'{self.link.name}' has ended, and cannot be kept", None)
        if member.identity.family in owners.of(self.link.home).cluster_families:
            raise outlasts_cluster(self.link.name)
        if self._is_ours():
            members, lineage = self.link.home.live_members(), Lineage(self.link.home)
            for line in (lineage.ancestry(other.identity) for other in members):
                if member.identity in line[1:]:
                    clone = line[line.index(member.identity) - 1]
                    owners.of(self.link.home).own(clone)
                    self._claims[clone] = os.getpid()
        owners.of(self.link.home).keep(member.identity)

    def stop(self, *, tree: bool = False, force: bool = False) -> Steps[None]:
        """Ends this VM, even a kept one. With `tree`, also its descendants that are not kept.

        A guest whose writes outlast it first writes out its caches, unless `force` is set.
        """
        return uninterrupted(_end(self.link.home, [self], tree, set(), force))

    def _own_claims(self) -> set[Identity]:
        kept = owners.of(self.link.home).kept
        return {
            clone for clone, maker in list(self._claims.items()) if maker == os.getpid() and clone not in kept
        }


def _end(
    home: Home, machines: Sequence[Machine], tree: bool, tops: Set[Identity], force: bool = False
) -> Steps[None]:
    """`tops` are further trees to end."""
    owner = owners.of(home)
    members = {machine: member for machine in machines if (member := machine.link.member())}
    yield from sync.before_end(home, () if force else members.values(), control.stop(home, members.values()))
    # Only now is it certain: a VM that has ended has no fork under way.
    forked = {member.identity for member in members.values() if home.was_forked(member.identity)}
    if tree and (tops or forked):
        yield from owner.end_trees(forked | tops, force)
    for top in tops:
        owner.owned.discard(top)
    for machine, member in members.items():
        if tree or member.identity not in forked:
            machine._claimed_in.pop(member.identity, 0)
            owner.owned.discard(member.identity)
        if machine.process:
            yield from exit_of(machine.process)


def leave(machines: Sequence[Machine]) -> Steps[None]:
    """What leaving their block does: ends them and their descendants, except what is kept or another's."""
    if machines:
        ours = [machine for machine in machines if machine._is_ours()]
        claims = {clone for machine in machines for clone in machine._own_claims()}
        yield from uninterrupted(_end(machines[0].link.home, ours, True, claims))


def attach(name: str) -> Steps[Machine]:
    """Finds a live VM or template. It outlasts its block and this process; the clones made here do not."""
    check_name(name)
    home = Home()
    member = home.member(name)
    if not member or not member.live:
        raise NoSuchVm(f"no live VM in {home.path} is named '{name}'; see `lkvm list`")
    link = Link(home, name, member.pid, unique=False)
    yield from link.is_paused(Deadline(None))
    return Machine(link, ours=False)
