"""What `make dist` and `make deb` write for arm64."""

import subprocess
import sys
import venv
from pathlib import Path

import tqdm
from harness import BUILD, PATIENCE


def test_pip_takes_the_wheel_and_it_brings_every_program(home):
    [wheel] = (BUILD / "dist").glob("*.whl")
    venv.create(home.path / "venv", symlinks=True)
    python = home.path / "venv/bin/python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel], check=True
    )
    # The lab has no network to fetch the wheel's one dependency from.
    [site] = home.path.glob("venv/lib/*/site-packages")
    (site / "tqdm").symlink_to(tqdm.__path__[0])
    argv = [python, Path(__file__).parents[1] / "hosts/use_wheel.py"]
    environment = {"HOME": str(home.path), "PATH": "/usr/bin:/bin"}
    subprocess.run(argv, env=environment, cwd=home.path, check=True, timeout=10 * PATIENCE)


def test_package_names_its_architecture_and_libraries():
    argv = ["dpkg-deb", "--field", BUILD / "hyperfork.deb", "Architecture", "Depends"]
    fields = subprocess.check_output(argv, text=True)
    assert "Architecture: arm64\n" in fields and "libfdt1" in fields
