"""Whether boot time comes from the monitor or the kernel: two kernels under two monitors."""

import contextlib
import re
import socket
import subprocess
import threading
import time

from harness import GuestError

from paper.guests import BOOT_PATIENCE, PARAMS, Guests, milliseconds_since
from paper.samples import Boot, Tables

QEMU = [
    *("qemu-system-x86_64", "-M", "microvm,pit=off,pic=off,rtc=on", "-accel", "kvm", "-cpu", "host"),
    *("-nodefaults", "-no-user-config", "-no-reboot", "-nic", "none", "-display", "none", "-serial", "stdio"),
]


def _sample(monitor: str, kernel: str, monitor_ms: float, kernel_ms: float, total_ms: float) -> Boot:
    return Boot(monitor, kernel, monitor_ms, total_ms - monitor_ms - kernel_ms, kernel_ms, total_ms)


def _lkvm(guests: Guests, kernel: str, memory: int) -> Boot:
    with guests.home() as home:
        booted = guests.boot(home, memory, "huge", kernel)
    return _sample("lkvm", kernel, booted.monitor_ms, booted.kernel_ms, booted.user_space_ms)


def _await_main_loop(control: socket.socket) -> None:
    """QEMU answers its first command once it has built the machine and started it."""
    control.sendall(b'{"execute": "qmp_capabilities"}\n')
    with control.makefile("rb") as replies:
        any(b'"return"' in line for line in replies)


def _qemu(guests: Guests, kernel: str, memory: int) -> Boot:
    control, theirs = socket.socketpair()
    argv = [*QEMU, "-m", str(memory), "-kernel", kernel, "-initrd", "image"]
    argv += ["-append", f"console=ttyS0 panic=-1 {PARAMS}"]
    argv += ["-chardev", f"socket,id=qmp,fd={theirs.fileno()}", "-mon", "qmp,mode=control"]
    began = time.perf_counter()
    with control:
        with theirs:
            qemu = subprocess.Popen(
                argv,
                cwd=guests.folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
            )
        watchdog = threading.Timer(BOOT_PATIENCE, qemu.kill)
        watchdog.start()
        try:
            with contextlib.suppress(ConnectionError):
                _await_main_loop(control)
            monitor_ms, said = milliseconds_since(began), b""
            for line in qemu.stdout or ():
                if ready := re.search(rb"@ready (\d+)", line):
                    return _sample(
                        "qemu", kernel, monitor_ms, int(ready[1]) / 1000, milliseconds_since(began)
                    )
                said += line
            raise GuestError(
                f"QEMU's guest did not reach user space:\n{said[-1500:].decode(errors='replace')}"
            )
        finally:
            watchdog.cancel()
            qemu.kill()
            qemu.communicate()


def measure(guests: Guests) -> Tables:
    # Debian's kernel needs more than ours.
    memory = max(256, guests.plan.memory["image"] + 128)
    # An untimed boot reads QEMU, its libraries and its firmware into the page cache, where lkvm is already.
    _qemu(guests, "kernel", memory)
    boots: list[Boot] = []
    for run in range(guests.plan.profile.boot_runs):
        print(f"boot: run {run + 1}", flush=True)
        boots += [
            monitor(guests, kernel, memory) for kernel in ("kernel", "debian") for monitor in (_lkvm, _qemu)
        ]
    return (boots,)
