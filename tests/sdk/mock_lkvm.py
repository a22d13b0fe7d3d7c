"""A stand-in for lkvm, so that Ray's nodes can run on a host with no KVM.

It has `doctor`, `restore --template`, `save` and `list`. A clone is a new agent on this machine, in a folder
and namespaces of its own, so it inherits nothing. With MOCK_HOST=no-kvm or old-cpu it refuses as such a host
does.
"""

import contextlib
import fcntl
import itertools
import json
import os
import shlex
import shutil
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

import saved_format

from hyperfork import _control as control
from hyperfork import _frames as wire
from hyperfork._home import clone_names

from .hosted_vm import AGENT, HostedVm
from .mock_vm import MockVm, receive

CHECKOUT = Path(__file__).resolve().parents[2]


def install(folder):
    path = ":".join(str(CHECKOUT / part) for part in ("tests", "experiments", "python"))
    command = shlex.join(["env", f"PYTHONPATH={path}", sys.executable, "-m", "sdk.mock_lkvm"])
    (program := folder / "lkvm").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)
    return program


class Member(HostedVm):
    """One VM. The first of a family, and no other, is a template."""

    def __init__(self, family, name, source=None):
        MockVm.__init__(self, Path.home())
        self.family, self.name, self.is_template = family, name, source is None
        self.serial, self.pid = next(family.serials), os.getpid()
        if not self.is_template:
            self._start_agent()
        os.pwrite(family.lineage, struct.pack("<I", source.serial if source else 0), 4 * self.serial)
        self._describe(state="template" if self.is_template else "running")
        self._record = (self.folder / f"{name}.record").open("wb", buffering=0)
        self._record.write(
            struct.pack("<8sQIi", b"lkvmrec1", family.id, self.serial, self.pid).ljust(1024, b"\0")
        )
        fcntl.fcntl(self._record, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
        self._listen(f"{name}.sock", self._control)
        self._listen(f"{name}.vsock", self._agent)
        family.members.append(self)

    def _start_agent(self):
        cwd = Path.home() / f"guest-{self.name}"
        cwd.mkdir()
        self._path = cwd.with_suffix(".agent")
        self._process = subprocess.Popen(
            ["unshare", "--net", "--pid", "--kill-child", "--mount-proc", "sh", "-c", '"$@" & wait', "sh"]
            + [AGENT, "--socket", self._path],
            cwd=cwd,
            env={"PATH": "/usr/bin:/bin", "HOME": str(Path.home()), "LANG": "C.UTF-8"},
        )
        self.pid = self._process.pid
        while not self._listens() and self._process.poll() is None:
            threading.Event().wait(0.005)

    def _describe(self, **entry):
        entry |= {"name": self.name, "pid": self.pid, "file": self.family.file, "flags": self.family.flags}
        (draft := self.folder / f"{self.name}.draft").write_text(json.dumps(entry))
        draft.rename(self.folder / f"{self.name}.json")

    def stop(self):
        with self.family.lock:
            if self._record.closed:
                return
            self._describe(state="ended", status=0, reason="stopped")
            for suffix in (".sock", ".vsock"):
                (self.folder / f"{self.name}{suffix}").unlink()
            self._record.close()
            if not self.is_template:
                self._process.kill()
                self._process.wait()
        self._exits.close()

    def _fork(self, request):
        with self.family.lock:
            names = clone_names(request["name"], request.get("count"))
            clones = [Member(self.family, name, self) for name in names]
        for clone in clones if "timeout" in request else ():
            threading.Timer(request["timeout"], clone.stop).start()
        return {"clones": [{"name": clone.name, "pid": clone.pid} for clone in clones]}

    def _control(self, connection):
        while header := receive(connection, 8):
            kind, size = wire.HEADER.unpack(header)
            if kind == control.STATE:
                connection.sendall(struct.pack("<I", self.is_template))
            elif kind == control.STOP:
                self.stop()
            elif kind == control.JSON:
                request = json.loads(receive(connection, size))
                reply = self._fork(request) if request["op"] == "fork" else {"error": "a mock only forks"}
                connection.sendall(wire.frame(kind, json.dumps(reply).encode()))


class Family:
    def __init__(self, file, flags):
        self.file, self.flags, self.id = file, flags, int.from_bytes(os.urandom(7), "little")
        self.members, self.serials, self.lock = [], itertools.count(), threading.Lock()
        (Path.home() / ".lkvm").mkdir(exist_ok=True)
        self.lineage = os.open(Path.home() / f".lkvm/.{self.id:016x}.lineage", os.O_WRONLY | os.O_CREAT)


def option(arguments, name):
    return next(word.partition("=")[2] for word in arguments if word.startswith(f"--{name}="))


def restore(arguments):
    """As a keeper does, it ends the family when the owner's connection closes."""
    file = Path(arguments[-1])
    sums = struct.unpack_from("<13Q", file.read_bytes(), 120)
    if sums != tuple(map(saved_format.section_sum, saved_format.read(file).values())):
        sys.exit(f"lkvm: {file} is damaged in its RAM")
    if os.environ.get("MOCK_HOST") == "old-cpu":
        sys.exit("lkvm: the guest has CPU features that this host lacks: avx2")
    started, starting = os.pipe()
    if os.fork():
        os.close(starting)
        os.read(started, 1)
        print("# lkvm restore", file=sys.stderr)
        return
    family = Family(str(file), arguments)
    Member(family, option(arguments, "name"))
    os.close(starting)
    with socket.socket(fileno=int(option(arguments, "owner-fd"))) as owner, contextlib.suppress(OSError):
        while owner.recv(4096):
            pass
    for member in family.members:
        member.stop()
    os._exit(0)


def main(verb, *arguments):
    entries = [json.loads(file.read_text()) for file in Path.home().glob(".lkvm/*.json")]
    if verb == "doctor" and os.environ.get("MOCK_HOST") == "no-kvm":
        print(
            f"{'failed':8} {'KVM':14} cannot use /dev/kvm: Permission denied\n{'':24}remedy: join its group"
        )
    elif verb == "restore":
        restore(arguments)
    elif verb == "list":
        print(json.dumps([vm for vm in entries if (vm["state"] == "ended") == ("--ended" in arguments)]))
    elif verb == "save":
        shutil.copy(
            next(vm["file"] for vm in entries if vm["name"] == option(arguments, "name")), arguments[-1]
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
