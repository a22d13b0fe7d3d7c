"""`--9p`, folders given to `-d`, `setup` and `sandbox`, as far as they go without KVM."""

import os

import pytest
from puppet_guest import USAGE, refused

NO_KVM = ("--dev", "no-kvm-here")


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        ("run --9p absent", "cannot share absent: No such.*; name a folder"),
        ("run --9p file", "Not a directory; name a folder"),
        ("run --9p /proc", "hold on the host.*; share another"),
        ("run --9p .lkvm", "hold on the host.*; share another"),
        ("run --9p .,tag,rw", "no option 'rw'; give"),
        ("run --9p .,", "0 bytes; give one of 1 to 32"),
        ("run --9p .," + "t" * 33, "33 bytes; give"),
        ("run --9p . --9p .,ro", "two shared folders have the tag 'kvm_9p'; give"),
        ("run -d . -d box", "one root; share .*box with --9p"),
        ("run -d .,cow", "takes no ',cow'; give"),
        ("run -d box -i file", "own initrd; leave out -i"),
        ("run --sandbox absent", "cannot read absent.*; check"),
        ("run --sandbox /dev/zero", "over 16 MiB; have"),
        ("run -d . --sandbox file", "made by lkvm setup"),
        ("sandbox -i file true", "give no -d, -i"),
        ("run --9p .,tag,ro -d box,ro", "no-kvm-here"),
        ("sandbox -- ls --no-such-flag", "no-kvm-here"),
    ],
)
def test_refusal(home, words, saying):
    (home.path / "file").write_text("text")
    home.lkvm("setup", "box")
    command, *rest = words.split()
    refused(home, command, *NO_KVM, *rest, saying=saying, cwd=home.path)


@pytest.mark.parametrize(
    "words", ["sandbox", "sandbox --rng", "sandbox --", "sandbox --sandbox a b", "sandbox echo hi", "setup"]
)
def test_usage_error(home, words):
    refused(home, *words.split(), saying=f"see lkvm help {words.split()[0]}", status=USAGE)


def test_setup_makes_a_root_once(home):
    home.lkvm("setup", "box", umask=0o077)
    root = home.state / "box"
    assert os.readlink(root / "usr") == "/host/usr" and (root / "virt/home").stat().st_mode & 0o777 == 0o755
    (root / "etc/passwd").write_text("edited")
    refused(home, "setup", "box", saying="exists; remove it", status=255)
    assert (root / "etc/passwd").read_text() == "edited"
    for name in ("../out", "vm.sock"):
        refused(home, "setup", name, saying="; choose one", status=255)
    assert [(entry["name"], entry["state"]) for entry in home.list()] == [("box", "shut off")]
