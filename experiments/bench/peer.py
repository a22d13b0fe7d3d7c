"""QEMU's microvm, restoring the same guest from a file that holds its RAM."""

import contextlib
import json
import random
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import KERNEL, PATIENCE, SHELL, GuestError

from .measure import OUTPUT, fill_size, now_ms, progress

MICROVM = "microvm,pit=off,pic=off,rtc=on"


class Qemu:
    def __init__(self, control: socket.socket, serial: socket.socket) -> None:
        self._control, self._serial = control.makefile("rw"), serial
        control.settimeout(PATIENCE)
        serial.settimeout(10 * PATIENCE)
        self.command("qmp_capabilities")
        self.command(
            "migrate-set-capabilities", capabilities=[{"capability": "x-ignore-shared", "state": True}]
        )

    def command(self, name: str, **arguments: Any) -> Any:
        print(json.dumps({"execute": name, "arguments": arguments}), file=self._control, flush=True)
        for reply in map(json.loads, self._control):
            if "error" in reply:
                raise GuestError(f"QEMU refused {name}: {reply['error']['desc']}")
            if "return" in reply:
                return reply["return"]
        raise GuestError("QEMU ended")

    def await_status(self, status: str) -> None:
        while self.command("query-status")["status"] != status:
            time.sleep(0.001)

    def await_event(self, name: str) -> float:
        """Returns its wall time in milliseconds."""
        for event in map(json.loads, self._control):
            if event.get("event") == name:
                return float(event["timestamp"]["seconds"] * 1000 + event["timestamp"]["microseconds"] / 1000)
        raise GuestError("QEMU ended")

    def talk(self, line: str, pattern: str) -> str:
        self._serial.sendall(line.encode())
        said = ""
        while not (match := re.search(pattern, said)):
            if not (part := self._serial.recv(4096)):
                raise GuestError(f"QEMU ended after printing {said!r}")
            said += part.decode("latin-1")
        return match[1]

    def job(self) -> None:
        number = random.randrange(10_000)
        if (answer := int(self.talk(f"{number}\n", r"=(\d+)\n"))) != number**2:
            raise GuestError(f"QEMU's guest squared {number} to {answer}")


@contextlib.contextmanager
def launch(machine: str, mib: int, image: str, *flags: str, params: str = "") -> Iterator[Qemu]:
    """Runs our kernel and one of the benchmarks' images under QEMU."""
    control, serial = socket.socketpair(), socket.socketpair()
    argv = [
        *("qemu-system-x86_64", "-M", machine, "-accel", "kvm", "-cpu", "host", "-m", f"{mib}M"),
        *("-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-no-reboot"),
        *("-chardev", f"socket,id=control,fd={control[1].fileno()}", "-mon", "control,mode=control"),
        *("-chardev", f"socket,id=serial,fd={serial[1].fileno()}", "-serial", "chardev:serial"),
        *("-kernel", str(KERNEL), "-initrd", str(OUTPUT / f"{image}.cpio")),
        *("-append", f"console=ttyS0 quiet {params} {SHELL}", *flags),
    ]
    with (
        control[0],
        serial[0],
        subprocess.Popen(argv, pass_fds=[control[1].fileno(), serial[1].fileno()]) as process,
    ):
        control[1].close()
        serial[1].close()
        try:
            yield Qemu(control[0], serial[0])
        finally:
            process.kill()


def qemu(memory: Path, mib: int, restoring: bool) -> contextlib.AbstractContextManager[Qemu]:
    backend = f"memory-backend-file,id=ram,size={mib}M,mem-path={memory},share={'off' if restoring else 'on'}"
    incoming = ("-incoming", "defer") if restoring else ()
    return launch(f"{MICROVM},memory-backend=ram", mib, "guest", "-object", backend, *incoming)


def first_results(mib: int, runs: int) -> Iterator[float]:
    """Each time runs from the restore request, with QEMU's process already up."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        memory, state = Path(folder, "memory"), f"file:{folder}/state"
        with qemu(memory, mib, restoring=False) as source:
            source.talk("", "(@ready)")
            size = fill_size(source.talk("grep MemAvailable /proc/meminfo\n", "(MemAvailable.*kB)"), mib, 16)
            source.talk(f"probe {size}\n", "(=0)\n")
            source.job()
            source.command("migrate", uri=state)
            source.await_status("postmigrate")
        for _ in progress(range(runs), "QEMU"):
            with qemu(memory, mib, restoring=True) as clone:
                start = now_ms()
                clone.command("migrate-incoming", uri=state)
                clone.await_status("running")
                clone.job()
                elapsed = now_ms() - start
            yield elapsed
