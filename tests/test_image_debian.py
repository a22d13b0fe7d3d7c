"""Debian's own packages, installed by the real dpkg, apt and pip in a VM.

The builder runs here, where it can download, and each of its VMs in a lab of its own.
"""

import gzip
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, LKVM
from image_inputs import add_deb, add_wheel, program, tar
from image_workshop import ROOT, e2fsprogs, read_cpio

# A source distribution that is its own build backend, and records where it was built.
BACKEND = """
import socket, zipfile

def build_wheel(folder, *_, **__):
    metadata = "Metadata-Version: 2.1\\nName: demo\\nVersion: 1.0\\nRequires-Dist: below\\n"
    with zipfile.ZipFile(folder + "/demo-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("demo.py", "BUILT_ON = " + repr(socket.gethostname()))
        wheel.writestr("demo-1.0.dist-info/METADATA", metadata)
        wheel.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("demo-1.0.dist-info/RECORD", "")
    return "demo-1.0-py3-none-any.whl"
"""


@pytest.fixture
def folder():
    """A lab can write only below build/."""
    with tempfile.TemporaryDirectory(dir=BUILD / "tests") as path:
        yield Path(path)


@pytest.fixture
def build(folder):
    (folder / "guest").symlink_to(BUILD / "guest")
    shutil.copy(BUILD / "lkvm-image", folder)
    lab = ["env", f"XDG_CACHE_HOME={os.environ['XDG_CACHE_HOME']}", f"{ROOT}/scripts/lab", str(LKVM)]
    (folder / "lkvm").write_text(f'#!/bin/sh\nexec {shlex.join(lab)} "$@"\n')
    (folder / "lkvm").chmod(0o755)

    def run(recipe, output, **variables):
        (folder / "r.toml").write_text(recipe)
        env = os.environ | {"XDG_CACHE_HOME": str(folder / "cache"), **variables}
        argv = [folder / "lkvm-image", "build", "r.toml", "-o", output]
        result = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, timeout=7200)
        assert result.returncode == 0, result.stderr
        return result.stderr

    return run


@pytest.mark.long
def test_postgresql_example_has_its_user_and_its_cluster(build, folder):
    example = ROOT / "examples/postgres"
    recipe = (example / "postgres.toml").read_text()
    assert "Warning" not in build(recipe, "postgres.ext4")
    assert "running" not in build(recipe + 'env = { PGUSER = "postgres" }', "postgres.ext4")
    argv = [sys.executable, "-m", "pytest", "-p", "hyperfork.pytest_plugin", example]
    subprocess.run([ROOT / "scripts/lab", "env", f"LKVM={LKVM}", *argv], cwd=folder, check=True)


def test_requirement_is_built_from_source_in_the_vm(build, folder):
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    (folder / "wheels").mkdir()
    sources = [
        program("demo-1.0/pyproject.toml", system.encode()),
        program("demo-1.0/backend.py", BACKEND.encode()),
    ]
    (folder / "wheels/demo-1.0.tar.gz").write_bytes(gzip.compress(tar(*sources)))
    add_wheel(folder / "wheels", "below", "")
    subprocess.run([BUILD / "venv/bin/pip", "download", "-q", "-d", folder / "wheels", "pip"], check=True)
    recipe = 'packages = ["busybox-static"]\nscripts = false\nrequirements = ["demo"]\nrun = []'
    path = f"{BUILD}/venv/bin:{os.environ['PATH']}"
    for expected in ("running the build of demo", "reusing the build of demo"):
        assert expected in build(
            recipe, "r.cpio", PIP_NO_INDEX="1", PIP_FIND_LINKS=str(folder / "wheels"), PATH=path
        )
    files = {Path(name).name: item.data for name, item in read_cpio(folder / "r.cpio").items()}
    assert files["demo.py"] == b"BUILT_ON = 'hyperfork'" and "below.py" in files and "pip" not in files


def test_packages_are_added_to_a_container_image_by_its_own_apt(build, folder):
    (folder / "mirror").mkdir()
    add_deb(
        folder / "mirror",
        "tool",
        [],
        depends="helper",
        postinst="#!/bin/sh\necho tool:x:9:9::/: >>/etc/passwd\n",
    )
    add_deb(folder / "mirror", "helper", [], postinst="#!/bin/sh\n")
    hook = f'cp -R {folder}/mirror "$1"; echo "deb [trusted=yes] file:/mirror ./" >"$1/etc/apt/sources.list"'
    argv = [
        "mmdebstrap",
        "--quiet",
        "--variant=apt",
        f"--customize-hook={hook}",
        "bookworm",
        folder / "root.tar",
    ]
    subprocess.run(argv, check=True)
    build('from = "root.tar"\npackages = ["tool"]\nscripts = true\nuser = "tool"', "r.ext4")
    assert "Package: helper" in e2fsprogs("debugfs", "-R", "cat /var/lib/dpkg/status", folder / "r.ext4")
