"""The shipped recipes as `make` builds them, and an ext4 root under QEMU's emulator."""

import shutil
import subprocess

import pytest
from image_workshop import ROOT, read_cpio

BUILD = ROOT / "build"


def emulate(parameters, *options):
    argv = ["qemu-system-x86_64", "-accel", "tcg", "-m", "256", "-nic", "none", "-nodefaults", "-no-reboot"]
    argv += ["-display", "none", "-serial", "stdio", "-kernel", BUILD / "guest/bzImage"]
    argv += ["-append", f"console=ttyS0 quiet panic=-1 {parameters}", *options]
    return subprocess.run(argv, input="", capture_output=True, text=True, timeout=120, check=True).stdout


@pytest.mark.parametrize(("name", "limit_mib"), [("base", 6), ("python", 100)])
def test_recipe_is_small_complete_and_rebuilds_to_the_same_bytes(tmp_path, name, limit_mib):
    output = tmp_path / "image.cpio"
    argv = [BUILD / "lkvm", "image", "build", ROOT / f"guest-image/recipes/{name}.toml", "-o", output]
    log = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    assert "Warning" not in log
    assert output.stat().st_size < limit_mib << 20
    tools = {"/usr/bin/fork", "/usr/bin/hyperfork-agent", "/fork", "/done", "/reset"}
    assert {"/init", "/usr/bin/sh", *tools} <= read_cpio(output).keys()
    subprocess.run(["cmp", output, BUILD / f"guest/{name}.cpio"], check=True)


def test_ext4_root_keeps_writes_and_is_left_clean(tmp_path):
    disk = shutil.copy(BUILD / "tests/images/base.ext4", tmp_path)
    drive = ("-drive", f"file={disk},format=raw,if=virtio")
    console = emulate('root=/dev/vda -- sh -c "echo saved >/note; sleep 99 >/held & exit 5"', *drive)
    assert "init: powering off with status 5" in console
    tools = {"env": {"PATH": "/usr/sbin:/sbin:/usr/bin"}, "text": True}
    subprocess.check_output(["e2fsck", "-fn", disk], **tools)
    assert "needs_recovery" not in subprocess.check_output(["dumpe2fs", "-h", disk], **tools)
    console = emulate('root=/dev/vda ro -- sh -c "cp /note /tmp/a && cat /tmp/a; touch /b"', *drive)
    assert "saved" in console and "/b: Read-only file system" in console


def test_initramfs_that_does_not_fit_is_reported():
    console = emulate("", "-initrd", BUILD / "guest/python.cpio", "-m", "200")
    assert "init: the image is incomplete; give the VM more memory with -m" in console
