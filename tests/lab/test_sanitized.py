"""lkvm under ASan and UBSan. A report from any of its processes fails the test, though VMs have no stderr."""

import os
import re
import signal
import subprocess

import pytest
from harness import BUILD, Home, Vm
from puppet_guest import start, until
from test_virtio import (  # noqa: F401
    driven,
    test_chain_offered_before_a_fork_is_served_once_on_each_side,
    vm,
)

PROGRAM = BUILD / "sanitized/lkvm"
# Every process writes to a file of its own. A VM's process never frees what it needs to the end.
OPTIONS = "log_path={}/report:symbolize=0:print_stacktrace=1:detect_leaks=0:quarantine_size_mb=16"
EVERY_DEVICE = """
echo $1 | dd of=/dev/vda conv=sync oflag=direct status=none
echo $1 >>/mnt/names
head -c 64 /dev/hwrng | wc -c
ping -c 1 $(ip route | awk '/default/ {print $3}') | grep -c 'bytes from'
"""


def unconfined(command, *arguments):
    """A confined process could not write its report."""
    return command, *["--no-confine"] * (command in ("run", "restore")), *arguments


class SanitizedHome(Home):
    def __init__(self):
        super().__init__(PROGRAM)
        self.env |= dict.fromkeys(("ASAN_OPTIONS", "UBSAN_OPTIONS"), OPTIONS.format(self.path))

    def lkvm(self, *arguments, **options):
        return super().lkvm(*unconfined(*arguments), **options)

    def spawn(self, *arguments, **options):
        return super().spawn(*unconfined(*arguments), **options)

    def take_reports(self):
        reports = ""
        for path in self.path.glob("report.*"):
            reports += path.read_text(errors="replace")
            path.unlink()
        return reports


def with_functions(reports):
    addresses = re.findall(rf"{re.escape(PROGRAM.name)}\+(0x\w+)", reports)
    command = ["llvm-symbolizer", "--pretty-print", "--addresses", f"--obj={PROGRAM}", *addresses]
    return reports + subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True)


def assert_no_reports(home):
    reports = home.take_reports()
    assert not reports, with_functions(reports)


@pytest.fixture(scope="module")
def module_home():
    with SanitizedHome() as home:
        yield home
        home.lkvm("stop", "--all", check=False)
        assert_no_reports(home)


@pytest.fixture(autouse=True)
def no_reports(module_home):
    yield
    assert_no_reports(module_home)


@pytest.fixture(scope="module")
def source(module_home):
    share, disk = module_home.path / "share", module_home.path / "disk"
    share.mkdir()
    (share / "use").write_text(EVERY_DEVICE)
    disk.write_bytes(bytes(1 << 20))
    flags = ("-m", 128, "-c", 2, "--rng", "--balloon", "--console", "virtio", "--network", "mode=user")
    linux = module_home.boot(*flags, "-d", f"{disk},cow", "--9p", f"{share},share")
    linux.sh("mkdir -p /mnt; mount -t 9p -o trans=virtio share /mnt; exec 3</mnt/use")
    linux.sh("echo source | dd of=/dev/vda conv=sync oflag=direct status=none")
    linux.pause()
    return linux


def on_disk(linux):
    return linux.sh("dd if=/dev/vda count=1 iflag=direct status=none | head -n 1")


def use_every_device(linux):
    assert on_disk(linux) == "source"
    used = linux.home.lkvm("exec", "-n", linux.name, "--", "sh", "-e", "/mnt/use", linux.name)
    assert used.stdout.split() == ["64", "1"]
    assert on_disk(linux) == linux.name == (linux.home.path / "share/names").read_text().split()[-1]
    assert linux.call({"op": "stat"})


def test_report_from_a_clone_is_seen(module_home):
    source = start(module_home)
    clone = source.fork()
    os.kill(clone.report["pid"], signal.SIGSEGV)
    until(lambda: clone.info()["state"] == "ended")
    assert "AddressSanitizer: SEGV" in module_home.take_reports()
    source.end()


def test_every_device_works_in_clones_from_a_live_pool_and_its_follower(source):
    source.call({"op": "pool", "size": 1})
    source.await_pool()
    clones = source.fork_many(2)
    source.call({"op": "pool", "size": 0})
    for clone in clones:
        (source.home.path / "share/names").unlink(missing_ok=True)
        use_every_device(clone)
        clone.end()
    assert [clone.report["pooled"] for clone in clones] == [True, False]


def test_every_device_works_in_a_clone_and_after_a_reset(source):
    clone = source.fork(resettable=True)
    use_every_device(clone)
    clone.reset()
    use_every_device(clone)
    clone.checkpoint()
    clone.reset()
    assert on_disk(clone) == clone.name
    clone.end()


def test_every_device_works_in_a_clone_from_a_pool(source):
    template = source.template(pool=1)
    clone = template.fork()
    template.end()
    use_every_device(clone)
    clone.end()


def test_every_device_works_after_a_save_and_a_restore(module_home, source):
    file, share = module_home.path / "saved", module_home.path / "share"
    module_home.lkvm("save", "-n", source.name, file)
    module_home.lkvm("restore", file, "--name", "restored", "--daemon", "--9p", f"{share},share")
    restored = Vm(module_home, "restored")
    use_every_device(restored)
    restored.end()
