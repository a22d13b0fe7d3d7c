"""Cgroups to give to --cgroup. Making them takes root."""

import contextlib
import tempfile
from pathlib import Path

from puppet_guest import until


def children(cgroup):
    return {path for path in cgroup.iterdir() if path.is_dir()}


def cgroup_of(pid):
    return Path("/sys/fs/cgroup" + Path(f"/proc/{pid}/cgroup").read_text().split("0::")[1].strip())


def make_cgroup():
    Path("/sys/fs/cgroup/cgroup.subtree_control").write_text("+memory +cpu")
    return Path(tempfile.mkdtemp(prefix="test-", dir="/sys/fs/cgroup"))


@contextlib.contextmanager
def new_cgroup():
    path = make_cgroup()
    yield path
    remove_cgroup(path)


def remove_cgroup(path):
    until(lambda: not children(path))
    path.rmdir()
