"""Drives the real lkvm and its guests, for the demo, the benchmarks and the tests."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import platform
import re
import select
import signal
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

BUILD = Path(__file__).resolve().parent.parent / "build"
LKVM = BUILD / "lkvm"
ARM64 = platform.machine() == "aarch64"
KERNEL = BUILD / ("guest/Image" if ARM64 else "guest/bzImage")
BASE_IMAGE = BUILD / "guest/base.cpio"

# Kernel parameters for a shell with no echo and no prompt, which `Vm.sh` talks to. It reads the terminal by
# name: on a standard input with no echo, BusyBox's shell takes a job's SIGCHLD for the end of input.
SHELL = '-- sh -c "stty -echo -onlcr; echo @ready; PS1= PS2= exec sh -i /dev/tty"'
# Seconds. It only bounds a hang, so it allows for a loaded emulator.
PATIENCE = 120.0

MESSAGE_PAUSE, MESSAGE_STOP, MESSAGE_STATE, MESSAGE_JSON = 4, 6, 8, 256
LOG_OFFSET = 1024

Argument = str | int | Path


class GuestError(Exception):
    """A VM refused a request, ended early or did not answer."""


def backend() -> str:
    """What the figures were measured on."""
    cpu = re.search(r"(?:model name|CPU part)\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = f"{'arm64 part ' * ARM64}{cpu[1]}" if cpu else "unknown CPU"
    # QEMU's arm64 board offers KVM only where it emulates the CPU, or nests it.
    board = Path("/sys/firmware/devicetree/base/compatible")
    emulated = "QEMU TCG" in name or (board.exists() and b"linux,dummy-virt" in board.read_bytes())
    kind = "the lab (KVM inside QEMU's emulator)" if emulated else "hardware KVM"
    cores = len(os.sched_getaffinity(0))
    return f"{kind}, {name}, {cores} cores, Linux {platform.release()}"


class Home:
    """A HOME of its own. Leaving the block ends every VM in it."""

    # With "template" or "pool", every `Vm.fork` goes by way of a new template, or its pool. With "live pool"
    # the source is given a pool first, and listed in `given_pools`.
    route = "live"
    given_pools: ClassVar[set[Vm]] = set()

    def __init__(self, program: Path = LKVM) -> None:
        self.program = program
        self._folder = tempfile.TemporaryDirectory(prefix="lkvm-")
        self.path = Path(self._folder.name)
        self.state = self.path / ".lkvm"
        self.env = {**os.environ, "HOME": str(self.path)}
        self._processes: list[subprocess.Popen[bytes]] = []
        # For whatever would start new VMs in place of those that are stopped
        self.ended_first = contextlib.ExitStack()
        self._numbers = itertools.count(1)

    def __enter__(self) -> Home:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.ended_first.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.lkvm("stop", "--all", "--force", check=False)
        for vm in self.list("--run"):
            with contextlib.suppress(ProcessLookupError):
                if vm["pid"] > 0:
                    os.kill(vm["pid"], signal.SIGKILL)
        for process in self._processes:
            with process:
                process.kill()
        self._folder.cleanup()

    def lkvm(
        self, *arguments: Argument, check: bool = True, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end."""
        argv = [str(self.program), *map(str, arguments)]
        stdin = {} if "input" in options else {"stdin": subprocess.DEVNULL}
        options = {"env": self.env, "timeout": PATIENCE, **stdin, **options}
        result = subprocess.run(
            argv, capture_output=True, text=True, errors="replace", check=False, **options
        )
        if check and result.returncode:
            raise GuestError(f"{argv[1:]} exited with {result.returncode}: {result.stderr}")
        return result

    def spawn(self, *arguments: Argument, **options: Any) -> subprocess.Popen[bytes]:
        """Starts a command, which is killed when the block is left."""
        options = {"env": self.env, "stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, **options}
        self._processes.append(subprocess.Popen([str(self.program), *map(str, arguments)], **options))
        return self._processes[-1]

    def new_name(self) -> str:
        return f"vm{next(self._numbers)}"

    def list(self, *flags: str) -> Sequence[dict[str, Any]]:
        vms: Sequence[dict[str, Any]] = json.loads(self.lkvm("list", "--json", *flags).stdout)
        return vms

    def run(self, *flags: Argument, name: str | None = None, **options: Any) -> Vm:
        """Starts `lkvm run`, and returns once the VM is running."""
        name = name or self.new_name()
        process = self.spawn("run", "--name", name, *flags, stderr=subprocess.PIPE, **options)
        assert process.stderr
        said = b""
        for line in process.stderr:
            if b"# lkvm run" in line:
                return Vm(self, name, process=process)
            said += line
        raise GuestError(f"lkvm run exited with {process.wait()}: {said.decode(errors='replace')}")

    def boot(
        self,
        *flags: Argument,
        kernel: Path = KERNEL,
        image: Path = BASE_IMAGE,
        params: str = "",
        name: str | None = None,
    ) -> Vm:
        """Boots Linux, and returns once its shell is ready for `Vm.sh`. It has a network only if asked."""
        if "--network" not in flags:
            flags += ("--network", "mode=none")
        vm = self.run("-k", kernel, "-i", image, "-p", f"quiet {params} {SHELL}", *flags, name=name)
        vm.expect("@ready")
        vm.sh(":")
        return vm


class Vm:
    """One VM, reached through its control socket and its log. The log must stay under 1 MiB."""

    def __init__(
        self,
        home: Home,
        name: str,
        process: subprocess.Popen[bytes] | None = None,
        report: dict[str, Any] | None = None,
    ) -> None:
        self.home, self.name = home, name
        self.process = process  # `lkvm run`, for a booted VM
        self.report = report or {}  # its entry in the reply to a fork, with the source's pause_us
        self._console: socket.socket | None = None
        self._seen = 0

    def connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(self.home.state / f"{self.name}.sock"))
        except OSError:
            connection.close()
            raise
        connection.settimeout(PATIENCE)
        return connection

    def _call(self, connection: socket.socket, request: dict[str, Any]) -> dict[str, Any]:
        payload = json.dumps(request).encode()
        connection.sendall(struct.pack("<II", MESSAGE_JSON, len(payload)) + payload)
        _, size = struct.unpack("<II", receive(connection, 8))
        reply: dict[str, Any] = json.loads(receive(connection, size))
        if "error" in reply:
            raise GuestError(reply["error"])
        return reply

    def call(self, request: dict[str, Any]) -> dict[str, Any]:
        with self.connect() as connection:
            return self._call(connection, request)

    def reset(self) -> dict[str, Any]:
        return self.call({"op": "reset"})

    def checkpoint(self) -> dict[str, Any]:
        return self.call({"op": "checkpoint"})

    def template(self, name: str | None = None, **options: Any) -> Vm:
        name = name or self.home.new_name()
        return Vm(self.home, name, report=self.call({"op": "template", "name": name, **options}))

    def await_pool(self) -> None:
        """Returns once a live VM's pool is full."""
        deadline = time.monotonic() + PATIENCE
        while (info := self.info("--no-usage"))["pool_ready"] < info["pool"]:
            if time.monotonic() > deadline:
                raise GuestError(f"the pool of {self.name} never filled:\n{self.log()[-2000:]}")
            time.sleep(0.05)

    def fork_many(self, count: int | None, **options: Any) -> list[Vm]:
        if self.home.route == "live pool" and "template" not in self.report:
            self.call({"op": "pool", "size": count or 1})
            self.home.given_pools.add(self)
            self.await_pool()
        elif self.home.route != "live" and "template" not in self.report:
            template = self.template(pool=(count or 1) if self.home.route == "pool" else 0)
            try:
                return template.fork_many(count, **options)
            finally:
                template.stop()
        reply = self.call({"op": "fork", **({"count": count} if count else {}), **options})
        pause = {"pause_us": reply["pause_us"]}
        return [Vm(self.home, clone["name"], report=clone | pause) for clone in reply["clones"]]

    def fork(self, **options: Any) -> Vm:
        return self.fork_many(None, **options)[0]

    def _attach(self) -> socket.socket:
        if not self._console:
            connection = self.connect()
            try:
                self._call(connection, {"op": "console"})
            except (OSError, GuestError):
                connection.close()
                raise
            self._console = connection
        return self._console

    def detach(self) -> None:
        if self._console:
            self._console.close()
        self._console = None

    def __del__(self) -> None:
        self.detach()

    def send(self, text: str) -> None:
        self._attach().sendall(text.encode())

    def log(self, start: int = 0) -> str:
        """The console output so far, with one character for each byte."""
        with open(self.home.state / f"{self.name}.record", "rb", buffering=0) as record:
            record.seek(LOG_OFFSET + start)
            return record.readall().decode("latin-1")

    def _await_output(self, timeout: float) -> bool:
        """Returns False once the VM has ended."""
        try:
            if not self._console:
                return bool(self._attach())
            poller = select.poll()
            poller.register(self._console, select.POLLIN)
            return not poller.poll(timeout * 1000) or bool(self._console.recv(65536))
        except (OSError, GuestError):
            return False

    def expect(self, pattern: str, timeout: float = PATIENCE) -> re.Match[str]:
        """Waits for a regular expression in the output that follows the last match."""
        deadline, live = time.monotonic() + timeout, True
        while not (match := re.search(pattern, self.log(self._seen))):
            if not live or time.monotonic() > deadline:
                why = "timed out" if live else "ended"
                raise GuestError(f"{self.name} {why} before printing {pattern!r}:\n{self.log()[-2000:]}")
            live = self._await_output(max(deadline - time.monotonic(), 0))
        self._seen += match.end()
        return match

    def sh(self, command: str, timeout: float = PATIENCE) -> str:
        """Runs one line in the guest's shell, and returns what it printed. It must succeed."""
        self.send(f"{command}\necho @$?@\n")
        match = self.expect(r"@(\d+)@\n", timeout)
        output = match.string[: match.start()].strip()
        if match[1] != "0":
            raise GuestError(f"{command!r} exited with {match[1]} in {self.name}:\n{output}")
        return output

    def info(self, *flags: str) -> dict[str, Any]:
        """This VM's entry in `lkvm list --json`, live or ended."""
        return next(vm for vm in self.home.list("--run", "--ended", *flags) if vm["name"] == self.name)

    def wait(self) -> int:
        return self.home.lkvm("wait", "-n", self.name, check=False).returncode

    def pause(self) -> None:
        with self.connect() as connection:
            connection.sendall(struct.pack("<4I", MESSAGE_PAUSE, 0, MESSAGE_STATE, 0))
            receive(connection, 4)

    def end(self) -> None:
        """Like `stop`, but without the cost of starting a command."""
        with self.connect() as connection:
            connection.sendall(struct.pack("<II", MESSAGE_STOP, 0))
            connection.recv(1)
        self.detach()

    def stop(self) -> None:
        self.home.lkvm("stop", "-n", self.name)
        self.detach()


def receive(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (part := connection.recv(size - len(data))):
            raise GuestError("the VM closed the connection")
        data += part
    return data
