"""What /proc shows that VMs have in common, with every kind of device in use and by every route."""

import collections
import contextlib
import ctypes
import os
import re
import socket
import stat
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import ARM64, Home, Vm
from net_world import GATEWAY, own_network
from puppet_guest import start, until
from puppet_host import descriptors, family, keeper_of, pid_of

SYS_KCMP, KCMP_FILE = 272 if ARM64 else 312, 0
MOUNT = "mount -t 9p -o trans=virtio"
USE_DEVICES = (
    "for disk in vda vdb; do dd if=/dev/hwrng of=/dev/$disk count=1 oflag=direct status=none; done && "
    "dd if=/dev/vdc of=/dev/null count=1 iflag=direct status=none && echo >&3 && head -c 1 <&4 && "
    f"echo >/dev/ttyS1 && ping -c 1 -W 60 {GATEWAY} >/dev/null"
)
ROUTES = ["live", "several", "template", "pool", "waiting", "resettable", "helper", "restored", "nested"]
ROUTES += ["live pool", "follower"]

KVMS_PAGES = "/dev/zero (deleted)"

libc = ctypes.CDLL(None, use_errno=True)


class Held(NamedTuple):
    pid: int
    fd: int
    target: str
    file: os.stat_result
    writable: bool


def held_by(pid):
    found = []
    for fd, target in descriptors(pid).items():
        with contextlib.suppress(FileNotFoundError):
            path = f"/proc/{pid}/fd/{fd}"
            found.append(Held(pid, fd, target, os.stat(path), bool(os.lstat(path).st_mode & stat.S_IWUSR)))
    return found


def have_in_common(ours, theirs):
    """One open file, or one object. Anonymous inodes and cloning devices each stand for many objects."""
    if not os.path.samestat(ours.file, theirs.file):
        return False
    if ours.target.startswith("anon_inode:") or ours.target in ("/dev/net/tun", "/dev/ptmx"):
        order = libc.syscall(SYS_KCMP, ours.pid, theirs.pid, KCMP_FILE, ours.fd, theirs.fd)
        assert order >= 0, os.strerror(ctypes.get_errno())
        return order == 0
    return True


def shared_mappings(pid):
    """The inode and the name of each."""
    return re.findall(r"^\S+ ...s \S+ \S+ (\S+) +(.*)$", Path(f"/proc/{pid}/maps").read_text(), re.M)


def children(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return {int(child) for task in tasks for child in (task / "children").read_text().split()}


def ancestry(pid):
    parent = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return {pid, *(ancestry(parent) if parent else ())}


def named(name, pids):
    return [pid for pid in pids if Path(f"/proc/{pid}/comm").read_text() == f"{name}\n"]


class World:
    def __init__(self, home, connections):
        self.home, self.connections = home, connections
        for name in ("rw", "ro"):
            (home.path / name).mkdir()
            (home.path / name / "text").write_text("." * 100)
        for name in ("plain", "cow", "fixed"):
            (home.path / name).write_bytes(bytes(1 << 20))
        at = home.path
        grants = (
            *("-d", f"{at}/fixed,ro", "--9p", f"{at}/rw,rw-tag", "--9p", f"{at}/ro,ro-tag,ro"),
            *("--network", "mode=user,forward=80,deny=0.0.0.0/0,allow=127.0.0.1", "--network", "mode=tap"),
        )
        source = home.boot(
            *("-m", 128, "--rng", "--balloon", "--console", "virtio", "--tty", 1),
            *("-d", at / "plain", "-d", f"{at}/cow,cow", *grants),
        )
        source.sh(f"mkdir /rw /ro && {MOUNT} rw-tag /rw && {MOUNT} ro-tag /ro && ip link set eth1 up")
        source.sh("exec 3>>/rw/text 4</ro/text")
        self.use(source)
        home.lkvm("save", "-n", source.name, at / "saved")
        live, several, resettable = source.fork(), source.fork_many(2), source.fork(resettable=True)
        for vm in (live, *several, resettable):
            self.use(vm)
        template = source.template(pool=1, working_set=False)
        pooled, plain = sorted(template.fork_many(2), key=lambda vm: not vm.report["pooled"])
        assert pooled.report["pooled"] and not plain.report["pooled"]
        nested = resettable.fork()
        self.use(leader := source.fork(pool=1))
        # That work may have outrun its pool. It is paused now, so it cannot outrun the next.
        leader.fork().stop()
        leader.await_pool()
        followed = leader.fork_many(2)
        assert [vm.report["pooled"] for vm in followed] == [True, False]
        for vm in (pooled, plain, nested, *followed):
            self.use(vm)
        home.lkvm("restore", at / "saved", "--name", "restored", "--daemon", *grants)
        self.use(restored := Vm(home, "restored"))
        self.use(restored_clone := restored.fork())
        self.last_fork = time.time_ns()
        # The source gets new layers, and the resettable clone those of a rewind.
        resettable.reset()
        for vm in (source, resettable):
            home.lkvm("resume", "-n", vm.name)
            self.use(vm)
        leader.await_pool()
        until(lambda: template.info()["template"]["pool_ready"] == 1)

        vms = {vm["pid"] for vm in home.list("--run")}
        self.processes = family(keeper_of(source)) | family(keeper_of(restored))
        self.routes = {
            "live": [pid_of(live)],
            "several": list(map(pid_of, several)),
            "template": [pid_of(template), pid_of(plain)],
            "pool": [pid_of(pooled)],
            "waiting": list(children(pid_of(template)) - vms),
            "resettable": [pid_of(resettable)],
            "helper": named("lkvm", children(pid_of(resettable)) - vms),
            "restored": [pid_of(restored), pid_of(restored_clone)],
            "nested": [pid_of(nested)],
            "live pool": [pid_of(followed[0])],
            "follower": [pid_of(followed[1])],
        }
        self.source = pid_of(source)
        # Not the keeper and the NATs, which hold the VMs' records, images and ports by design.
        self.held = {pid: held_by(pid) for pid in named("lkvm", self.processes)}

    def use(self, vm):
        """Whatever is made on first use exists afterwards, and the VM has a console and a vsock call."""
        vm.sh(USE_DEVICES)
        call = self.connections.enter_context(socket.socket(socket.AF_UNIX))
        call.connect(str(self.home.state / f"{vm.name}.vsock"))
        call.sendall(b"CONNECT 4846\n")
        assert call.recv(32).startswith(b"OK ")
        vm.pause()

    def exception_for(self, held):
        """The only things that VMs may have in common."""
        if held.target in ("/dev/kvm", "/dev/null"):
            return held.target
        if held.target.startswith((f"{self.home.path}/rw", f"{self.home.path}/ro")):
            return "a shared folder" if not held.writable or held.target.endswith("/rw/text") else None
        holders = [pid for pid, all in self.held.items() for other in all if other.target == held.target]
        if stat.S_ISSOCK(held.file.st_mode):
            return "the line" if self.is_line(held, holders) else None
        return "a backing file" if self.is_frozen(held) else None

    def is_line(self, held, holders):
        """The line is the one socket that every VM of a family has."""
        vms = {vm for pids in self.routes.values() for vm in pids} - set(self.routes["helper"])
        return {vm for vm in vms if os.getsid(vm) == os.getsid(held.pid)} <= set(holders)

    def is_frozen(self, held):
        """The VM that made it may still have it open for writing, but no descendant, and nobody writes."""
        holders = [
            other for all in self.held.values() for other in all if os.path.samestat(other.file, held.file)
        ]
        writers = {other.pid for other in holders if other.writable}
        return (
            stat.S_ISREG(held.file.st_mode)
            and held.file.st_mtime_ns <= self.last_fork
            and all(writers <= ancestry(other.pid) for other in holders)
            and len(writers) <= 1
        )

    def common(self, pid):
        """Its descriptors that lead to something of another VM's."""
        others = [held for other, all in self.held.items() if other != pid for held in all]
        return [ours for ours in self.held[pid] if any(have_in_common(ours, theirs) for theirs in others)]


@pytest.fixture(scope="module")
def world():
    with own_network(), Home() as home, contextlib.ExitStack() as connections:
        yield World(home, connections)


def test_source_has_every_kind_of_descriptor(world):
    targets = "\n".join(held.target for held in world.held[world.source])
    for kind in ("kvm-vcpu", "/dev/net/tun", "/dev/ptmx", "/rw/text", "/ro/text", "/fixed", ".lkvm-journal/"):
        assert kind in targets
    assert named("lkvm-nat", world.processes)


@pytest.mark.parametrize("route", ROUTES)
def test_no_descriptor_leads_to_a_relative(world, route):
    assert world.routes[route]
    for pid in world.routes[route]:
        found = collections.defaultdict(set)
        for held in world.common(pid):
            found[world.exception_for(held)].add(held.target)
        assert found[None] == set()
        if route == "helper":
            assert {kind for kind in found if kind} <= {"/dev/null"}
        else:
            assert found["/dev/kvm"] and found["a backing file"] and len(found["the line"]) == 1


@pytest.mark.parametrize("route", ROUTES)
def test_only_its_own_vcpus_are_mapped_shared(world, route):
    """Each vCPU has its run page, and in a resettable VM its ring of dirty pages."""
    for pid in world.routes[route]:
        shared = [name for _, name in shared_mappings(pid) if name != KVMS_PAGES]
        vcpus = [held.target for held in world.held[pid] if "kvm-vcpu:" in held.target]
        assert sorted(shared) in (vcpus, vcpus * 2 if route == "resettable" else vcpus)
        assert len(vcpus) <= 1


def test_no_generation_inherits_the_pages_that_kvm_maps(home):
    """With VMX or AVIC each VM has one for its APIC, and so has the keeper's idle VM."""
    line = [start(home)]
    for _ in range(3):
        line.append(line[-1].fork())
    pids = [keeper_of(line[0]), *map(pid_of, line)]
    inodes = [inode for pid in pids for inode, name in shared_mappings(pid) if name == KVMS_PAGES]
    assert len(set(inodes)) == len(inodes)
    assert inodes or not Path("/sys/module/kvm_intel").exists()
