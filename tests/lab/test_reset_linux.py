"""Resets of a Linux guest with two vCPUs and every kind of device."""

import random
import re
import time
from pathlib import Path

import pytest
from disk_images import blank
from harness import ARM64, BUILD, PATIENCE
from puppet_guest import until

MIB, PAGE, RAM = 1 << 20, 4096, 160 << 20
VMGENID = slice(0, 16) if ARM64 else slice(0xEF000, 0xEF010)

WORK = [
    "dd if=/dev/hwrng of=/dev/vda bs=4k count={n} seek={n} oflag=direct iflag=fullblock status=none",
    "dd if=/dev/vda of=/dev/null bs=64k count={n} skip={n} status=none",
    "dd if=/dev/vda of=/tmp/direct bs=16k count={n} iflag=direct status=none",
    "head -c {n}0000 /share/noise >/tmp/noise",
    "echo {n} >/share/note",
    "arping -q -c 1 -w 60 -I eth0 192.168.33.1",
    "(sleep 0.0{n}; seq {n}00 | sort >/tmp/sorted) & wait",
]


@pytest.fixture(scope="module")
def source(module_home):
    noise = random.Random(1).randbytes(MIB)
    (module_home.path / "share").mkdir()
    (module_home.path / "share/noise").write_bytes(noise)
    disk = blank(module_home.path / "disk")
    with disk.open("r+b") as file:
        file.write(noise * 4)
    devices = ("-d", f"{disk},cow", "--9p", module_home.path / "share", "--rng", "--balloon")
    vm = module_home.boot("-m", RAM // MIB, "-c", 2, *devices, "--network", "mode=user")
    vm.sh("mkdir /share && mount -t 9p -o trans=virtio kvm_9p /share")
    vm.pause()
    return vm


@pytest.fixture
def clone(source):
    yield source.fork(resettable=True)
    source.home.lkvm("stop", "--all", "--except", source.name)


def ram(vm):
    """All of a paused VM's RAM, as the host sees it."""
    pid = vm.info()["pid"]
    maps = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path(f"/proc/{pid}/smaps").read_text(), re.M | re.S)
    (start,) = [int(a, 16) for a, b, flags in maps if int(b, 16) - int(a, 16) == RAM and " dd" in flags]
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        memory.seek(start)
        image = bytearray(RAM)
        assert memory.readinto(image) == RAM
    return image


def assert_rewound(vm, expected):
    vm.pause()
    vm.reset()
    found = ram(vm)
    assert found[VMGENID] != expected[VMGENID]
    found[VMGENID] = expected[VMGENID]
    if found != expected:
        pages = [at for at in range(0, RAM, PAGE) if found[at : at + PAGE] != expected[at : at + PAGE]]
        pytest.fail(f"{len(pages)} pages differ: {[hex(at) for at in pages[:20]]}")
    vm.home.lkvm("resume", "-n", vm.name)


def work(vm, chance):
    vm.sh(
        " && ".join(
            f"{{ {step.format(n=chance.randrange(1, 40))}; }}" for step in chance.sample(WORK, len(WORK))
        )
    )
    vm.home.lkvm("exec", "-n", vm.name, "-i", "--", "md5sum", input="x" * chance.randrange(100_000))


def test_all_of_ram_is_as_at_the_checkpoint_after_random_work(source, clone):
    chance = random.Random(7)
    at_fork = ram(source)
    total = int(clone.sh("grep MemTotal /proc/meminfo").split()[1])
    work(clone, chance)
    # More pages than KVM's ring holds, which the guest then gives back through the balloon.
    clone.sh("dd if=/dev/zero of=/dev/null bs=80M count=1 status=none")
    clone.home.lkvm("balloon", "-n", clone.name, "-i", 16)
    until(lambda: int(clone.sh("grep MemTotal /proc/meminfo").split()[1]) < total)
    assert_rewound(clone, at_fork)

    clone.sh("echo kept >/tmp/kept; dd if=/dev/vda of=/dev/null bs=4k count=9 status=none")
    clone.pause()
    clone.checkpoint()
    at_checkpoint = ram(clone)
    clone.home.lkvm("resume", "-n", clone.name)
    for _ in range(2):
        work(clone, chance)
        clone.sh(
            "(while :; do dd if=/dev/vda of=/dev/null bs=4k iflag=direct status=none; done &); sleep 0.1"
        )
        assert_rewound(clone, at_checkpoint)
    assert clone.sh("cat /tmp/kept") == "kept"
    assert not re.search(r"BUG|WARNING|\bstall(?! warnings suppressed)|lockup", clone.sh("dmesg"))


def test_a_reset_keeps_the_date_and_renews_the_identity(clone):
    def identity():
        script = "cat /etc/machine-id /proc/sys/kernel/random/boot_id; hostname"
        return clone.home.lkvm("exec", "-n", clone.name, "--", "sh", "-c", script).stdout.split()

    first = identity()
    clone.checkpoint()
    time.sleep(3)
    started, before = time.monotonic(), int(clone.sh("date +%s"))
    clone.reset()
    assert before <= int(clone.sh("date +%s")) <= before + time.monotonic() - started + 2
    second = identity()
    assert len({*first[:2], *second[:2]}) == 4
    assert first[2] == second[2] == clone.name


def test_a_shell_loops_with_checkpoint_and_rewind(source, clone):
    draw = "$(head -c 8 /dev/urandom | md5sum)"
    clone.send(f'n=$(checkpoint); echo "round $n {draw} $(ls /tmp)"; touch /tmp/x; [ $n = 4 ] || rewind\n')
    rounds = [clone.expect(r"round (\d) (\w+) +- (.*)\n").groups() for _ in range(5)]
    numbers, draws, files = zip(*rounds, strict=True)
    assert (numbers, len(set(draws)), set(files)) == (tuple("01234"), 5, {""})
    assert "--resettable" in source.fork().sh("! checkpoint 2>&1")


def test_the_fuzzer_example_finds_its_bug(home):
    example = BUILD.parent / "examples/fuzzer.py"
    home.lkvm("run", "--daemon", "--name", "warm", "-i", "python", "--ready-timeout", PATIENCE)
    home.lkvm("cp", example, "warm:/")
    home.lkvm("exec", "-n", "warm", "--", "python3", "/fuzzer.py")
    home.lkvm("fork", "-n", "warm", "-d", "fuzzer", "--resettable")
    assert home.lkvm("wait", "-n", "fuzzer", check=False).returncode == 1
    assert re.search(r"Round \d+: .*ZeroDivisionError", home.lkvm("logs", "-n", "fuzzer").stdout)
