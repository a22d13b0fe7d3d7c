"""Makes many clones of a busy guest and then a chain of them, checks each, and looks for growth."""

import argparse
import ctypes
import fcntl
import itertools
import os
import socket
import struct
import sys
import time
from collections.abc import Callable
from pathlib import Path

from harness import BUILD, KERNEL, GuestError, Home

from .clones import Examiner, Guest
from .growth import Sample, sample_home, sample_process
from .report import Report, Stage

GATEWAY = "192.168.33.1"
NETWORKS = {"tap": "mode=tap", "user": "mode=user,deny=0.0.0.0/0,allow=127.0.0.1"}
PARAMS = "quiet ipv6.disable=1"
RAM_MIB, DISK_BYTES, TICK_MS = 64, 1 << 20, 300
SAMPLES, LEAST_WARM_FORKS, PROGRESS_SECONDS, MOST_FAILURES = 40, 40, 20, 20
CLONE_NEWUSER, CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x10000000, 0x40000000, 0x8914, 1


def enter_own_network() -> None:
    """There the guests can reach only this program, and taps need no root."""
    uid, gid = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET | (CLONE_NEWUSER if uid else 0)):
        sys.exit(f"soak: cannot make a network namespace: {os.strerror(ctypes.get_errno())}; run it as root")
    if uid:
        for name, text in (("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1")):
            Path("/proc/self", name).write_text(text)
    for name, value in (
        ("ipv4/conf/all/rp_filter", 0),
        ("ipv4/conf/default/rp_filter", 0),
        ("ipv6/conf/default/disable_ipv6", 1),
    ):
        if (setting := Path("/proc/sys/net", name)).exists():
            setting.write_text(str(value))
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def boot(examiner: Examiner, network: str, pool: int) -> Guest:
    disk = examiner.home.path / "disk"
    disk.write_bytes(bytes(DISK_BYTES))
    command = f"/bin/soak {GATEWAY} {examiner.server.getsockname()[1]} {TICK_MS}"
    vm = examiner.home.run(
        *("-k", KERNEL, "-i", BUILD / "soak/guest.cpio", "-c", 2, "-m", RAM_MIB, "-d", disk),
        *("--no-vsock", "--network", NETWORKS[network], "-p", f"{PARAMS} -- {command}"),
        *("--pool", pool),
        name="source",
    )
    return examiner.adopt(vm, vm.info()["pid"])


class Soak:
    def __init__(self, examiner: Examiner, report: Report, source: Guest) -> None:
        self.examiner, self.report, self.source = examiner, report, source
        self.keeper = int(Path(f"/proc/{source.pid}/stat").read_text().rpartition(")")[2].split()[1])
        self.shown = time.monotonic()

    def begin(self, name: str, wanted: int) -> Stage:
        self.report.stages.append(Stage(name, wanted))
        return self.report.stages[-1]

    def note(self, stage: Stage, sample: Callable[[], Sample]) -> None:
        """Samples are spread evenly over a stage, whose first tenth, or first forks, are the warm-up."""
        stage.forks += 1
        if (due := stage.made * SAMPLES // stage.wanted) > stage.sampled:
            stage.sampled = due
            self.examiner.reap()
            is_warm = due > SAMPLES // 10 and stage.forks > LEAST_WARM_FORKS and stage.warm
            (stage.later if is_warm else stage.warm).append(sample())
        stage.seconds = time.monotonic() - stage.began
        if time.monotonic() > self.shown + PROGRESS_SECONDS:
            self.shown = time.monotonic()
            print(f"{stage}; {len(self.examiner.failures)} failures", flush=True)
            self.report.write()
        if len(self.examiner.failures) >= MOST_FAILURES:
            raise GuestError("the soak gave up after too many failures")

    def sample_source(self) -> Sample:
        """The source answers a new challenge first, which shows that no clone's write has reached it."""
        self.examiner.challenge(self.source)
        if not self.examiner.hear([self.source]):
            raise GuestError("the soak cannot go on without its source")
        self.report.load = {"disk writes": self.source.rounds, "round trips": self.source.replies}
        return {
            **sample_process("source", self.source.pid),
            **sample_process("keeper", self.keeper),
            **sample_home(self.examiner.home.state),
        }

    def fan_out(self, wanted: int, batch: int) -> None:
        """Forks take turns at making 1 to `batch` clones."""
        stage, counts = self.begin("clones", wanted), itertools.cycle(range(1, batch + 1))
        while count := min(next(counts), wanted - stage.made):
            clones = self.examiner.fork(self.source, f"c{stage.made}", count)
            stage.made += count
            stage.right += self.examiner.hear(clones, end=True)
            self.examiner.reap(but=count)
            self.note(stage, self.sample_source)

    def chain(self, depth: int) -> None:
        """Each link ends once the next has answered, and that answer depends on every challenge before it."""
        stage, link = self.begin("chain", depth), self.source

        def sample_link() -> Sample:
            return {**sample_process("link", link.pid), **sample_process("keeper", self.keeper)}

        while stage.made < depth:
            clones = self.examiner.fork(link, f"d{stage.made}", 1)
            stage.made += 1
            if not self.examiner.hear(clones):
                raise GuestError(f"the chain broke at depth {stage.made}")
            stage.right += 1
            if link is not self.source:
                self.examiner.end(link)
            link = clones[0]
            self.examiner.reap(but=1)
            self.note(stage, sample_link)
        self.sample_source()


def count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 10**9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 1000000000")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--clones", type=count, default=10_000, help="clones of the source")
    parser.add_argument("--depth", type=count, default=200, help="forks in the chain")
    parser.add_argument("--batch", type=count, default=9, help="the most clones from one fork")
    parser.add_argument("--pool", type=int, default=0, help="the size of the source's pool")
    parser.add_argument("--network", choices=NETWORKS, default="tap")
    parser.add_argument("--report", type=Path, default=BUILD / "soak/report.json")
    options = parser.parse_args()
    enter_own_network()
    with Home() as home, socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("", 0))
        examiner = Examiner(home, server)
        report = Report(options.report, examiner.failures)
        try:
            report.write()
        except OSError as error:
            parser.error(f"cannot write {options.report}: {error.strerror}; choose another --report")
        try:
            source = boot(examiner, options.network, options.pool)
            if examiner.hear([source]):
                soak = Soak(examiner, report, source)
                soak.fan_out(options.clones, options.batch)
                soak.chain(options.depth)
        except (GuestError, OSError) as error:
            report.failures.append(str(error))
        report.write(finished=True)
        report.show()
    return 0 if report.has_passed() else 1


if __name__ == "__main__":
    sys.exit(main())
