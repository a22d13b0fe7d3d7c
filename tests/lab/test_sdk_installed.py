"""The installed SDK and lkvm, used from outside the checkout by a user who is not root."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, PATIENCE, Home
from sdk.lab import live

NOBODY = 65534
CHECKOUT = BUILD.parent


@pytest.fixture(scope="module")
def prefix():
    """Copies, since another user may not be able to read the checkout."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for part in ("prefix", "wheel", "git"):
            shutil.copytree(BUILD / "tests/sdk" / part, Path(folder, part), symlinks=True)
        yield Path(folder)


def python(prefix, source, *arguments, program="/usr/bin/python3"):
    with Home() as home:
        argv = [program, *arguments]
        if os.getuid() == 0 and program != sys.executable:
            os.chown(home.path, NOBODY, NOBODY)
            kvm = os.stat("/dev/kvm").st_gid or NOBODY
            argv = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", f"--groups={kvm}", *argv]
        env = {"HOME": home.path, "PATH": f"{prefix}/prefix/bin:/usr/bin:/bin", "PYTHONPATH": prefix / source}
        result = subprocess.run(
            argv, env=env, cwd=home.path, capture_output=True, text=True, timeout=4 * PATIENCE
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert not live(home)
        return result.stdout


def test_wheel_runs_the_manuals_first_example(prefix):
    page = (CHECKOUT / "docs/reference/sdk.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert python(prefix, "wheel", "-c", example) == f"{[sum(range(i, 10**6, 8)) for i in range(8)]}\n"


def test_git_install_boots_and_forks_with_asyncio(prefix):
    script = """
import asyncio, os
from hyperfork import aio
async def main():
    async with aio.boot(memory=128) as vm, vm.fork(name="clone") as clone:
        print(os.getuid() > 0, (await clone.exec(["hostname"])).stdout)
asyncio.run(main())
"""
    assert python(prefix, "git", "-c", script) == "True b'clone\\n'\n"


def test_pytest_finds_the_plugin_and_runs_the_database_example(prefix):
    """pytest is in the checkout, so this runs as ourselves."""
    shutil.copy(CHECKOUT / "examples/test_database.py", prefix)
    arguments = [
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:hypothesispytest",
        prefix / "test_database.py",
    ]
    assert " 3 passed" in python(prefix, "wheel", *arguments, program=sys.executable)
