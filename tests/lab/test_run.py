"""`lkvm run`: how a guest starts, how it ends, and what is said meanwhile."""

import os
import re
import signal
import struct
import subprocess

import pytest
from harness import PATIENCE, Vm
from puppet_guest import PUPPET, SMALL, answers, ask, files, start, states, until
from puppet_host import family, keeper_of, pid_of

RESET = bytes.fromhex("b0fe e664 f4")


def test_flat_binary_entry_state(home):
    program = bytes.fromhex(
        "9c 54 55 0e 1e 06 0fa0 0fa8 16"  # push flags, sp, bp, cs, ds, es, fs, gs, ss
        "e80000"  # call the next instruction, at offset 14
        "89e6 b91400 baf803 f36e"  # send those 20 bytes to the UART
    )
    (home.path / "flat").write_bytes(program + RESET)
    process = home.spawn("run", home.path / "flat", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    printed, said = process.communicate(timeout=PATIENCE)
    assert struct.unpack("<10H", printed) == (14, *[0x1000] * 6, 0x8000, 0x8000 - 2, 2)
    assert re.search(rb"  Warning: .*flat binary", said)
    assert f"-m 256 -c 1 --name guest-{process.pid}\n".encode() in said
    assert process.returncode == 0


def test_what_a_run_prints(home):
    result = home.lkvm("run", "--kern", PUPPET, "--mem=8192k", "-c", "0x2", "--name", "vm", input="r")
    assert result.stdout == "ready\n"
    assert result.stderr == (
        f"  Info: # lkvm run -k {PUPPET} -m 8 -c 2 --name vm\n  Info: KVM session ended normally.\n"
    )


@pytest.mark.parametrize(
    ("command", "status", "reason", "last_words"),
    [
        ("r", 0, "reset", "Info: KVM session ended normally."),
        ("s", 0, "power-off", "Info: KVM session ended normally."),
        ("255d", 255, "done", "--name vm"),
        ("t", 71, "vCPU 0 triple-faulted", "Error: vm ended: vCPU 0 triple-faulted"),
    ],
)
def test_guest_ends_its_run(home, command, status, reason, last_words):
    result = home.lkvm("run", *SMALL, "--name", "vm", input=command, check=False)
    assert result.returncode == status
    assert result.stderr.endswith(last_words + "\n")
    assert [(vm["status"], vm["reason"]) for vm in home.list("--ended")] == [(status, reason)]
    assert files(home) == {"vm.record"}


@pytest.mark.parametrize(
    ("flag", "labels"),
    [
        ("--loglevel=error", set()),
        ("--loglevel=warning", {"Warning"}),
        ("--loglevel=info", {"Warning", "Info"}),
        ("--loglevel=debug", {"Warning", "Info", "Debug"}),
        ("--debug", {"Warning", "Info", "Debug"}),
    ],
)
def test_loglevel(home, flag, labels):
    (home.path / "flat").write_bytes(bytes.fromhex("ba2222 ec") + RESET)  # reads port 0x2222
    said = home.lkvm("run", "-m", 8, home.path / "flat", flag).stderr
    assert set(re.findall(r"^  (\w+): ", said, re.M)) == labels
    assert ("port 0x2222" in said) == ("Debug" in labels)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_signal_to_run_ends_its_vm_but_not_the_clones(home, number):
    vm = start(home, name="vm", preexec_fn=lambda: number == signal.SIGKILL or signal.signal(number, 0))
    clone = vm.fork(name="clone")
    vm.process.send_signal(number)
    assert vm.process.wait(PATIENCE) == -number
    assert vm.wait() == 128 + number
    assert files(home) == {"vm.record", "clone.record", "clone.sock", "clone.vsock"}
    assert answers(clone)


def test_ignored_hangup_stays_ignored(home):
    vm = start(home, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    vm.process.send_signal(signal.SIGHUP)
    assert answers(vm)
    vm.send("3d")
    assert vm.process.wait(PATIENCE) == 3


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_to_the_vm_is_the_status_of_run(home, number):
    vm = start(home, name="vm")
    keeper = keeper_of(vm)
    os.kill(pid_of(vm), number)
    assert vm.process.wait(PATIENCE) == 128 + number
    assert f"by signal {number}\n".encode() in vm.process.stderr.read()
    assert files(home) == {"vm.record"}
    until(lambda: not family(keeper))


def test_pipes_of_run_close_although_a_clone_lives(home):
    assert home.lkvm("run", *SMALL, input="1fr").stdout == "ready\nfork 0\n"
    assert list(states(home).values()) == ["running"]


def test_longest_name_in_a_long_home(home):
    deep = home.path / ("a" * 200) / ("b" * 200)
    deep.mkdir(parents=True)
    home.state.mkdir()
    (deep / ".lkvm").symlink_to(home.state)
    home.env["HOME"] = str(deep)
    home.run(*SMALL, name="é" * 32)
    home.lkvm("fork", "-n", "é" * 32, "-d", "c" * 64)
    assert states(home) == {"é" * 32: "running", "c" * 64: "running"}
    home.lkvm("stop", "--all")
    assert Vm(home, "c" * 64).wait() == 0


def test_unclaimed_port_reads_as_all_ones(home):
    assert ask(start(home), "x", "unclaimed") == 0xFF
