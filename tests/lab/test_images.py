"""Boots what the image builder made, to check init and the images' contents from inside."""

import subprocess
from pathlib import Path

import pytest
from sdk.lab import inside

import hyperfork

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


@pytest.fixture
def named(home, monkeypatch):
    """The home has the images that build_images.py named."""
    home.env["XDG_DATA_HOME"] = str(BUILD / "tests/images")
    monkeypatch.setenv("XDG_DATA_HOME", home.env["XDG_DATA_HOME"])
    return home


def test_dockerfiles_image_boots_by_name_as_its_user(named):
    result = named.lkvm("run", "-i", "app:1.0", "-p", "quiet", check=False)
    assert "app in /tmp at /home/app" in result.stdout and result.returncode == 9
    assert "or see lkvm image list" in named.lkvm("run", "-i", "app", check=False).stderr


def test_large_image_is_a_cow_disk_on_which_debians_tools_work(named, tmp_path):
    disk = BUILD / "tests/images/hyperfork/images/tools.ext4"
    before = disk.stat().st_mtime_ns
    (tmp_path / "data").write_bytes(b"second disk".ljust(512))
    named.lkvm(
        "run", "--daemon", "--name", "vm", "-i", "tools", "-d", tmp_path / "data", "--ready-timeout", 120
    )
    lines = [
        "head -c 11 /dev/vdb; echo; git init -q a; cd a",
        "printf 'all:\\n\\t@echo made | sed s/m/M/' >Makefile",
        "git add .; git -c user.name=a -c user.email=b commit -qm c; git clone -q . ../b; env make -sC ../b",
        "zsh -c 'autoload -U is-at-least; is-at-least 5 && echo zsh'",
    ]
    said = named.lkvm("exec", "-n", "vm", "--", "sh", "-ec", "\n".join(lines)).stdout
    assert said == "second disk\nMade\nzsh\n"
    assert (
        disk.stat().st_mtime_ns == before
        and "in use" in named.lkvm("image", "rm", "tools", check=False).stderr
    )


@pytest.mark.long
def test_debians_pip_installs_in_a_guest_that_the_sdk_boots_by_name(named):
    with inside(named), hyperfork.boot("tools") as vm:
        result = vm.fork().exec(["sh", "-c", "pip install -q --no-index /wheels/* && demo"], timeout=600)
    assert result.stdout == b"demo runs\n"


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
