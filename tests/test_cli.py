"""The command line, as far as it needs no KVM. Every `run` here names a KVM device that is not one."""

import os
import re
import subprocess

import pytest
from puppet_guest import FATAL, USAGE, refused

BY_NAME = ["fork", "console", "logs", "wait", "pause", "resume", "stop", "timeout"]
WITH_FLAGS = [*BY_NAME, "run", "template", "exec", "cp", "list", "balloon", "stat", "debug", "doctor"]
WITH_FLAGS += ["export-disk", "sandbox", "setup", "forward", "top"]
NO_KVM = "no-kvm-here"


@pytest.fixture
def run(home):
    """The start of a command line that fails only at its last step, opening KVM."""
    (home.path / "kernel").write_bytes(b"\xf4")
    return ("run", "--dev", home.path / NO_KVM, "-k", home.path / "kernel", "-i", home.path / "kernel")


@pytest.mark.parametrize("word", ["version", "--version"])
def test_version(home, word):
    assert re.fullmatch(r"kvm tool \d+\.\d+\.\d+\S*\n", home.lkvm(word).stdout)


@pytest.mark.parametrize("words", [[], ["help"], ["--help"], ["-h"]])
def test_help_lists_the_commands(home, words):
    listed = re.findall(r"^  ([\w-]+) ", home.lkvm(*words).stdout, re.M)
    assert {*WITH_FLAGS, "version", "help"} <= set(listed)


@pytest.mark.parametrize("command", WITH_FLAGS)
def test_help_for_a_command_has_status_129(home, command):
    forms = [("help", command), (command, "-h"), (command, "--help")]
    results = [home.lkvm(*form, check=False) for form in forms]
    assert {(result.returncode, result.stdout) for result in results} == {(USAGE, results[0].stdout)}
    assert results[0].stdout.startswith(f"usage: lkvm {command} ")


def test_help_lists_refused_flags_apart(home):
    text = home.lkvm("help", "run", check=False).stdout
    assert "--max-clones" in text
    assert "--vnc" not in text
    assert {"vnc", "vfio-pci", "firmware"} <= set(text.partition("Refused:")[2].split())


@pytest.mark.parametrize("words", [["frob"], ["help", "frob"]])
def test_unknown_command_lists_the_others(home, words):
    result = home.lkvm(*words, check=False)
    assert result.returncode == 22
    assert re.search(r"Error: .*'frob'(?s:.*)\n  fork ", result.stderr)


@pytest.mark.parametrize(
    "flags",
    [
        "--name=a --cpus=2 --mem=64",
        "--p quiet --pa quiet --po 2",
        "--nam a --cp 2 --me 64 --logl debug",
        "-c2 -m64",
        "-c 0x20",
        "-c 040",
        "-m 2097152B",
        "-m 2048k",
        "-m 64M",
        "-m 5g",
        "--nodefaults --no-nodefaults --no-debug --no-thp",
        "--no-thp --thp --hugetlbfs /anywhere",
        "--network mode=none --console serial",
        "-n mode=none -p one -p two",
        "--tty 0 --tty 3",
        "--max-clones 0",
        "--console virtio --rng --balloon --no-dhcp",
        "--vsock 7 --virtio-transport pci",
        "--no-vsock",
        "--daemon --ready-timeout 0.5",
    ],
)
def test_accepted_flags(home, run, flags):
    refused(home, *run, *flags.split(), saying=NO_KVM)


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        ("--frob", "--frob is unknown"),
        ("-Z", "no flag -Z"),
        ("--m 8", "--m is .* short for more than one"),
        ("--no-name", "--no-name is unknown"),
        ("--name", "--name needs a value"),
        ("-m", "--mem needs a value"),
        ("--nodefaults=1", "--nodefaults takes no value"),
        ("--help=1", "--help takes no value"),
        ("--pool 1 --hugetlbfs /", "a live pool would take a huge page"),
        ("-c 0", "--cpus .* 1 to 32"),
        ("-c 33", "--cpus .* 1 to 32"),
        ("-c 041", "--cpus .* 1 to 32"),
        ("-c 2x", "--cpus .*'2x'"),
        ("--cpus=", "--cpus .*''"),
        ("--tty 4", "--tty .* 0 to 3"),
        ("--max-clones -1", "--max-clones .* 0 to"),
        ("--loglevel loud", "error, warning, info or debug"),
        ("--console hv", "--console hv .* use serial or virtio"),
        ("--virtio-transport pci-legacy", "pci-legacy is not supported: ."),
        ("--vsock 2", "--vsock .* from 3"),
        ("--daemon --no-vsock", "give one"),
        ("--ready-timeout 5", "goes with --daemon"),
        ("--daemon --ready-timeout 0", "seconds above 0"),
        ("--hugetlbfs /anywhere --no-thp", "give one"),
        ("second-kernel", "'second-kernel' is not expected"),
    ],
)
def test_bad_flag(home, run, flags, saying):
    refused(home, *run, *flags.split(), saying=saying, status=USAGE)


@pytest.mark.parametrize(
    "flag",
    [
        "virtio-legacy",
        "vnc",
        "gtk",
        "sdl",
        "vidmode",
        "firmware",
        "flash",
        "vfio-pci",
        "debug-single-step",
        "debug-ioport",
        "debug-mmio",
        "debug-iodelay",
        "hugetlbmmap",
        "cleargmap",
        "forkmode",
        "forkcount",
        "forksimul",
        "aslrcap",
    ],
)
def test_unsupported_flag_is_refused_by_name(home, run, flag):
    for form in ([f"--{flag}"], [f"--{flag}=1"], [f"--{flag}", "1"]):
        refused(home, *run, *form, saying=f"--{flag} is not supported: .", status=USAGE)


@pytest.mark.parametrize(
    ("flag", "saying"),
    [
        ("-f", "--firmware .* -k"),
        ("-F", "--flash"),
        ("--hugetlbmmap", "--hugetlbfs"),
        ("--forkcount", "fork --count"),
    ],
)
def test_refusal_gives_our_equivalent(home, run, flag, saying):
    refused(home, *run, flag, "1", saying=saying, status=USAGE)


@pytest.mark.parametrize(
    "size", ["", "0", "1", "-8", " 8", "8X", "8MB", "1.5G", "0x10", "2049K", "1P", "16384P", "9" * 30]
)
def test_bad_size(home, run, size):
    refused(home, *run, "-m", size, saying=f"'{re.escape(size)}'.*; give --mem")


@pytest.mark.parametrize(
    ("name", "saying"),
    [
        ("a/b", "has a slash; choose"),
        ("../b", "has a slash; choose"),
        (".b", "starts with a dot; choose"),
        ("", "give one of 1 to 64"),
        ("n" * 65, "give one of 1 to 64"),
        ("a\nb", "control character; choose"),
        (os.fsdecode(b"\xff"), "not UTF-8; choose"),
    ],
)
def test_bad_name(home, run, name, saying):
    refused(home, *run, "--name", name, saying=saying)
    refused(home, "fork", "-n", "source", "-d", name, saying=saying)
    for command in BY_NAME:
        refused(home, command, "-n", name, saying=saying)


@pytest.mark.parametrize("command", [*BY_NAME, "stop --tree", "wait --tree"])
def test_unknown_name(home, command):
    refused(home, *command.split(), "-n", "nobody", saying="'nobody'; see lkvm list")


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        *[(command, "-n") for command in BY_NAME],
        ("pause -n a --all", "either"),
        ("stop --all --no-all", "either"),
        ("stop --all --tree", "--tree goes with -n"),
        ("stop -n a --except b", "--except goes with"),
        ("fork -n a --count 0", "--count .* from 1"),
        ("list extra", "'extra'"),
    ],
)
def test_usage_error_points_to_the_help(home, words, saying):
    refused(home, *words.split(), saying=f"{saying}.*; see lkvm help {words.split()[0]}", status=USAGE)


@pytest.mark.parametrize("device", [NO_KVM, "kernel"])
def test_no_usable_kvm(home, run, device):
    refused(home, *run, "--dev", home.path / device, saying=f"{device}.*; .")


@pytest.mark.parametrize("flag", ["-k", "-i"])
def test_image_that_is_no_whole_file(home, run, flag):
    (home.path / "empty").touch()
    os.mkfifo(home.path / "fifo")
    cases = {"missing": "No such file", "empty": "is empty", "fifo": "not a regular", "": "not a regular"}
    for name, saying in cases.items():
        refused(home, *run, flag, home.path / name, saying=f"{saying}.*; .*{flag}")


def test_kernel_may_be_the_plain_argument(home):
    refused(home, "run", "absent", "--dev", NO_KVM, saying="kernel absent", cwd=home.path)


def test_default_kernel_is_bzimage_in_the_current_folder(home):
    (home.path / "bzImage").touch()
    refused(home, "run", "--dev", NO_KVM, saying=r"\./bzImage is empty", cwd=home.path)


def test_unusable_home(home):
    refused(home, "list", env={}, saying="HOME is not set; set")
    refused(home, "list", env={"HOME": str(home.path / "absent")}, saying="HOME must name a writable")


def test_state_folder_is_made_on_demand_and_private(home):
    assert home.list() == []
    assert home.state.stat().st_mode & 0o777 == 0o700


def test_output_that_cannot_be_written_is_a_failure(home):
    with open("/dev/full", "wb") as full:
        process = home.spawn("list", stdout=full, stderr=subprocess.PIPE)
    assert b"cannot write to stdout" in process.communicate()[1]
    assert process.returncode == FATAL
