"""An installed lkvm and the unpacked package, away from the checkout, for a user who is not root."""

import os
import re
import subprocess

import pytest
from harness import BUILD, PATIENCE
from installed import AS_USER


@pytest.mark.parametrize(
    ("tree", "image", "command"),
    [
        ("staged/opt/hyperfork", "base", ["expr", "6", "*", "7"]),
        ("unpacked/usr", "python", ["python3", "-c", "print(6 * 7)"]),
    ],
)
def test_user_boots_forks_and_runs_a_command(home, tree, image, command):
    prefix = home.path / "prefix"
    subprocess.run(["cp", "-a", BUILD / "tests/install" / tree, prefix], check=True)
    home.path.chmod(0o777)
    env = {"HOME": str(home.path), "PATH": f"{prefix}/bin:{os.defpath}"}

    def lkvm(*words):
        options = {
            "env": env,
            "cwd": home.path,
            "timeout": 2 * PATIENCE,
            "capture_output": True,
            "text": True,
        }
        result = subprocess.run([*AS_USER, "lkvm", *words], stdin=subprocess.DEVNULL, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    assert re.search(r"^ok +KVM .*^ok +files ", lkvm("doctor"), re.M | re.S)
    lkvm("run", "--daemon", "--ready-timeout", str(PATIENCE), "--name", "warm", "-i", image, "-p", "quiet")
    assert lkvm("fork", "-n", "warm", "-d", "job") == "job\n"
    assert lkvm("exec", "-n", "job", "--fork", "--", *command) == "42\n"
    assert (home.state / "job.sock").stat().st_uid != 0
    lkvm("stop", "--all")
    if image == "base":
        assert "42" in lkvm("sandbox", "--", *command).split()
