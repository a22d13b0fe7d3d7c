"""`lkvm doctor`. Every call names a KVM device that is not one."""

import ctypes
import re
import resource
import shutil

import pytest
from harness import LKVM
from puppet_guest import FATAL

PR_SET_THP_DISABLE = 41
LANDLOCK_CREATE_RULESET = 444


def findings(home, device="absent", **options):
    result = home.lkvm("doctor", "--dev", home.path / device, check=False, **options)
    assert (result.returncode, result.stderr) == (FATAL, "")
    found = re.findall(r"^(\w+) +(.{14}) (.*(?:\n +remedy: .*)?)", result.stdout, re.M)
    return {topic.strip(): (verdict, text) for verdict, topic, text in found}


def test_missing_device(home):
    verdict, text = findings(home)["KVM"]
    assert verdict == "failed"
    assert re.search(r"absent: No such file.*\n +remedy: .*(modprobe|firmware)", text)


def test_device_that_is_not_kvm(home):
    (home.path / "plain").touch()
    assert re.search("not a KVM device; give", findings(home, "plain")["KVM"][1])


@pytest.mark.parametrize(
    ("limit", "value", "topic", "saying"),
    [
        (resource.RLIMIT_NOFILE, 100, "open files", "^100, but .*remedy: raise nofile"),
        (resource.RLIMIT_NPROC, 1000, "user tasks", "^1000, but .*remedy: raise ulimit -u"),
        (resource.RLIMIT_AS, 1 << 30, "memory", "1024 MiB.*remedy: ulimit -v"),
    ],
)
def test_low_limit(home, limit, value, topic, saying):
    verdict, text = findings(home, preexec_fn=lambda: resource.setrlimit(limit, (value, value)))[topic]
    assert verdict == "warning"
    assert re.search(saying, text, re.S)


def test_no_huge_pages(home):
    libc = ctypes.CDLL(None)
    verdict, text = findings(home, preexec_fn=lambda: libc.prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0))[
        "huge pages"
    ]
    assert verdict == "warning"
    assert "remedy: " in text


def test_state_folder(home):
    assert findings(home)["state"] == ("ok", str(home.state))
    assert findings(home, env={})["state"][0] == "failed"


def test_lkvm_without_its_files(home, tmp_path):
    verdict, text = findings(home, executable=shutil.copy(LKVM, tmp_path))["files"]
    assert verdict == "warning"
    assert "remedy: install again" in text


def test_confinement_is_reported(home):
    found, version = findings(home), ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, 0, 0, 1)
    assert found["seccomp"][0] == "ok"
    assert found["Landlock"][1].startswith(f"version {version} " if version > 1 else "off")
    assert "--cgroup" in found["cgroups"][1]
