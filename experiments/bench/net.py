"""TCP through user-mode networking, against QEMU's, with the same guest and the same server on loopback."""

import contextlib
import statistics
import subprocess
from collections.abc import Callable, Iterator

from harness import Home

from .measure import OUTPUT, boot, progress
from .peer import MICROVM, Qemu, launch
from .table import Baseline, Row, row

RAM_MIB, LEAST_MS, MOST_RUNS = 256, 700, 5
DIRECTIONS = ("send", "receive")
# At least 0.8 of the throughput is at most this much of the time.
TARGET = 1 / 0.8


@contextlib.contextmanager
def server() -> Iterator[int]:
    with subprocess.Popen([OUTPUT / "stream"], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield int(process.stdout.readline())
        finally:
            process.kill()


def qemu() -> contextlib.AbstractContextManager[Qemu]:
    card = ("-netdev", "user,id=net,ipv6=off", "-device", "virtio-net-device,netdev=net")
    modern = ("-global", "virtio-mmio.force-legacy=false")
    return launch(
        MICROVM, RAM_MIB, "net", *card, *modern, params="ip=10.0.2.15::10.0.2.2:255.255.255.0:::off"
    )


def ms_per_mib(label: str, shell: Callable[[str], str], command: str, runs: int) -> list[float]:
    """The transfers that find a size which takes long enough also warm the guest up."""

    def transfer(mib: int) -> float:
        return int(shell(f"{command} {mib}").lstrip("=")) / 1000

    mib = 1
    while transfer(mib) < LEAST_MS:
        mib *= 2
    return [transfer(mib) / mib for _ in progress(range(min(runs, MOST_RUNS)), label)]


def run(runs: int) -> Iterator[Row]:
    with server() as port, Home() as home:
        baselines = {}
        with qemu() as peer:
            peer.talk("", "(@ready)")
            for direction in DIRECTIONS:
                samples = ms_per_mib(
                    "QEMU",
                    lambda line: peer.talk(f"{line} 2>&1\n", r"(=\d+|stream: .*)\n"),
                    f"stream 10.0.2.2 {port} {direction}",
                    runs,
                )
                baselines[direction] = Baseline("QEMU user networking", statistics.median(samples))
        source = boot(home, RAM_MIB, "--network", "mode=user,allow=127.0.0.1", image="net")
        for label, vm in (("source", source), ("clone", source.fork())):
            for direction in DIRECTIONS:
                samples = ms_per_mib(label, vm.sh, f"stream 192.168.33.1 {port} {direction}", runs)
                yield row(f"TCP {direction}, {label}", samples, baselines[direction], TARGET, "ms/MiB")
