"""The wheel and the tarball of `make dist`. `make test-hosts` tries them on other systems."""

import subprocess
import tarfile
from pathlib import Path

from harness import BUILD, PATIENCE


def test_wheel_brings_every_program(home):
    argv = [BUILD / "tests/hosts/venv/bin/python", Path(__file__).parents[1] / "hosts/use_wheel.py"]
    environment = {"HOME": str(home.path), "PATH": "/usr/bin:/bin"}
    subprocess.run(argv, env=environment, cwd=home.path, check=True, timeout=5 * PATIENCE)


def test_tarballs_programs_need_no_library():
    [path] = (BUILD / "dist").glob("*.tar.gz")
    with tarfile.open(path, "r|gz") as archive:
        wanted = {"lkvm", "lkvm-nat", "lkvm-serve"}
        for member in archive:
            if member.isfile() and Path(member.name).name in wanted:
                assert b"ld-linux-x86-64.so" not in archive.extractfile(member).read(4096)
                wanted.remove(Path(member.name).name)
    assert not wanted
