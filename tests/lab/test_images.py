"""Boots what the image builder made, to check init and the images' contents from inside."""

import subprocess
from pathlib import Path

import pytest

BUILD = Path(__file__).resolve().parents[2] / "build"
BASE = "guest/base.cpio"
PYTHON = "guest/python.cpio"


def boot(image, parameters="", *, kernel="guest/bzImage", memory=256, stdin=""):
    """Returns the guest's status and its console."""
    argv = [BUILD / "lkvm", "run", "-k", BUILD / kernel, "-i", BUILD / image, "-m", str(memory)]
    argv += ["-p", f"quiet {parameters}"]
    result = subprocess.run(argv, input=stdin, stdout=subprocess.PIPE, text=True, timeout=300)
    return result.returncode, result.stdout


@pytest.mark.parametrize("name", ["oci", "docker"])
def test_container_image_runs_its_entry_point(name):
    status, console = boot(f"tests/images/{name}.cpio")
    assert "[probe][two words][$HOME] hello there in /srv/app" in console
    assert status == 7


@pytest.mark.parametrize(
    "kernel", ["guest/bzImage", pytest.param("tests/debian-cloud", marks=pytest.mark.long)]
)
def test_init_prepares_the_system_and_drains_the_console(kernel):
    checks = [
        "echo ctty >/dev/tty",
        "ip link show lo",
        "cut -d' ' -f2 /proc/mounts",
        "sh -c 'true &'; sleep 1; echo zombies=$(grep -l '^State:.Z' /proc/*/status | wc -l)",
        "seq 2000",
        "kill -9 $$",
    ]
    status, console = boot(BASE, f'unknown-word -- sh -c "{"; ".join(checks)}"', kernel=kernel)
    assert {"ctty", "/proc", "/sys", "/dev", "/dev/pts", "/dev/shm", "zombies=0", "2000"} <= set(
        console.split()
    )
    assert "LOOPBACK,UP" in console
    assert status == 128 + 9


def test_shell_reads_input_sent_before_boot():
    status, console = boot(BASE, "unknown-word", stdin="echo $((6 * 7))nd\nexit 3\n")
    assert "42nd" in console and status == 3


def test_missing_command():
    status, console = boot(BASE, "-- absent")
    assert "init: cannot run absent" in console and status == 127


def test_python_image_runs_numpy_and_pillow_from_bytecode():
    statements = [
        "import importlib.machinery as m",
        "m.SourceFileLoader.source_to_code = None",  # Any module without valid bytecode now fails.
        "import io, numpy, sqlite3, ssl, hyperfork_guest",
        "from PIL import Image",
        "f = io.BytesIO()",
        "Image.new('L', (8, 8), 128).save(f, 'JPEG')",
        "print('result', numpy.array(Image.open(f)).sum(), round(numpy.linalg.det(numpy.eye(2) * 3)))",
    ]
    status, console = boot(PYTHON, f'-- python3 -c "{"; ".join(statements)}"', memory=384)
    assert "result 8192 9" in console and status == 0
