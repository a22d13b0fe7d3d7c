"""--hugetlbfs. Only root can provide huge pages, so any other user checks the refusal."""

import contextlib
import os
import re
import socket
import subprocess
from pathlib import Path

from puppet_guest import SMALL, answers, ask, files, refused, start, until

POOL = Path("/proc/sys/vm/nr_hugepages")
PAGES = 16


@contextlib.contextmanager
def mounted(folder):
    before = int(POOL.read_text())
    folder.mkdir()
    subprocess.run(["mount", "-t", "hugetlbfs", "-o", f"size={2 * PAGES}M", "none", folder], check=True)
    try:
        POOL.write_text(str(before + PAGES))
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
        POOL.write_text(str(before))


def check_clones_are_private(home, mount):
    source = start(home, "--hugetlbfs", mount)
    assert ask(source, "1vg", "value") == 1
    clone = source.fork()
    assert f"{mount}/" in Path(f"/proc/{clone.report['pid']}/maps").read_text()
    assert ask(clone, "g", "value") == 1
    assert ask(clone, "2vg", "value") == 2
    assert ask(source, "g", "value") == 1
    assert list(mount.iterdir()) == []


def check_running_out(home, mount):
    refused(home, "run", *SMALL, "--hugetlbfs", mount, "-m", 3, saying="make --mem a multiple")
    refused(home, "run", *SMALL, "--hugetlbfs", mount, "-m", 4 * PAGES, saying="raise vm.nr_hugepages")
    source = start(home, "--hugetlbfs", mount, "-m", 16)
    before = files(home)
    refused(home, "fork", "-n", source.name, "--count", PAGES, saying="huge pages.*; .*nr_hugepages")
    assert files(home) == before
    assert answers(source)


def check_saving_a_source_that_takes_its_pages_back(home, mount):
    """With no spare page in the pool, a write takes the page from the frozen copy."""
    source = start(home, "--hugetlbfs", mount, "-m", 2 * PAGES)
    with source.connect() as connection, open(home.path / "saved", "w+b") as file:
        source._call(connection, {"op": "save"})
        assert ask(source, "1vg", "value") == 1
        socket.send_fds(connection, [b"\0"], [file.fileno()])
        assert connection.recv(1) == b""
    assert answers(source)
    source.stop()
    until(lambda: re.search(rf"HugePages_Free: +{PAGES}\n", Path("/proc/meminfo").read_text()))


def test_hugetlbfs(home):
    refused(home, "run", *SMALL, "--hugetlbfs", home.path, saying="not a hugetlbfs mount; give")
    if os.geteuid() == 0:
        with mounted(home.path / "huge") as mount:
            if int(POOL.read_text()) == PAGES:
                check_saving_a_source_that_takes_its_pages_back(home, mount)
            check_clones_are_private(home, mount)
            check_running_out(home, mount)
