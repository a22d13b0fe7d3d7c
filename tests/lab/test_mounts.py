"""--mount: folders that the agent mounts at boot."""

import os

import pytest
from daemon_guest import attempt, sh, start
from harness import BUILD, Vm
from sdk.lab import inside

import hyperfork

USER_IMAGE = BUILD / "tests/services/user.cpio"
ODD = '/a b/é%41"\n:x'


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "host, with: signs"
    (path / "sub").mkdir(parents=True)
    (path / "sub/file").write_text("host")
    return path


def listing(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_each_mode_in_source_clones_and_a_restore(home, folder, tmp_path):
    before, inner = listing(folder), tmp_path / "inner"
    inner.mkdir()
    specs = [f"{inner}:/view/sub/new/", f"{folder}:/view:overlay", f"{folder}:{ODD}:ro"]
    flags = [f"--mount={spec}" for spec in specs]
    source = start(home, "-i", "base", *flags)
    assert "Read-only" in attempt(source, "cat sub/file; touch f", "-w", ODD).stderr
    assert "Read-only" in attempt(source, "mount -o remount,rw $PWD; touch f", "-w", ODD).stderr
    sh(source, "echo source >>/view/sub/file")
    clones = source.fork_many(2)
    for clone in clones:
        sh(clone, "cd /view/sub; hostname >>file; hostname >>new/shared")
    for clone in clones:
        assert sh(clone, "cat /view/sub/file").split() == ["hostsource", clone.name]
    assert (inner / "shared").read_text().split() == [clone.name for clone in clones]

    saved = tmp_path / "saved"
    home.lkvm("save", "-n", source.name, saved)
    lacking = home.lkvm("restore", saved, "--daemon", *flags[::2], check=False)
    assert f"add --mount {folder}:GUEST:overlay" in lacking.stderr
    surplus = home.lkvm("restore", saved, "--daemon", *flags, f"--mount={inner}:/more", check=False)
    assert "no folder for --mount" in surplus.stderr
    home.lkvm("restore", saved, "--daemon", "--name", "again", *flags[::-1])
    assert sh(Vm(home, "again"), "cd /view; cat sub/file; ls sub/new; mkdir x").split() == [
        "hostsource",
        "shared",
    ]
    assert listing(folder) == before


def test_folder_is_there_for_a_sandbox(home, folder):
    result = home.lkvm("sandbox", "--mount", f"{folder}:/data:ro", "--", "cat", "/data/sub/file")
    assert result.stdout == "host"


def test_folder_that_cannot_be_mounted_ends_the_boot_with_the_cause(home, folder):
    result = home.lkvm("run", "--daemon", "-i", "base", "--mount", f"{folder}:/etc/passwd/x", check=False)
    assert result.returncode == 125 and "cannot make the folder /etc/passwd/x for --mount" in result.stderr


def test_users_can_use_what_they_make_when_the_monitor_cannot_chown(home):
    folder = home.path / "shared"
    folder.mkdir()
    home.path.chmod(0o711)
    monitor = ["--user", "4000:4000"] if os.geteuid() == 0 else []
    if monitor:
        os.chown(folder, 4000, 4000)
    flags = ["-i", USER_IMAGE, "--mount", f"{folder}:/work", *monitor]
    vm = start(home, *flags)
    sh(vm, "echo recipe >own; mkdir -m 777 open")
    use = "cd open; mkdir -p d; echo $(id -u) >>d/f; chmod 0 d/f; chmod 600 d/f; cat d/f"
    assert sh(vm, f"{use}; mkfifo p; cat p & echo piped >p; wait", "-u", "nobody").split() == [
        "65534",
        "piped",
    ]
    assert "Permission denied" in attempt(vm, "cat open/d/f").stderr
    vm.stop()
    vm = start(home, *flags)
    assert sh(vm, use, "-u", "nobody").split() == ["65534", "65534"]
    assert sh(vm, "stat -c %U . own open/d").split() == ["app", "app", "nobody"]
    assert {path.stat().st_uid for path in folder.rglob("*")} == {folder.stat().st_uid}


def test_sdk_mounts_users_and_timeouts(home, folder):
    mounts = [hyperfork.Mount(folder, "/view", "overlay"), f"{folder}:/plain:ro"]
    with inside(home), hyperfork.boot("python", mounts=mounts) as vm:
        assert vm.read_file("/view/sub/file") == vm.read_file("/plain/sub/file") == b"host"
        vm.write_file("/view/mine", "text", mode=0o600, user="nobody")
        assert vm.exec(["cat", "/view/mine"], user=65534).stdout == b"text"
        who = "import os; os.getuid()"
        assert [vm.python(who, user=user).value for user in (None, "nobody")] == [0, 65534]
        with pytest.raises(hyperfork.GuestOSError, match="has no user 'nemo'"):
            vm.python(who, user="nemo")

        vm.python("import subprocess; earlier = subprocess.Popen(['sleep', '300'])")
        detach = "subprocess.Popen(['sleep', '301'], start_new_session=True)"
        for code in (
            f"{detach}; subprocess.run('sleep 303; true', shell=True)",
            "os.system('sleep 304; true')",
        ):
            with pytest.raises(hyperfork.Timeout):
                vm.python(code, timeout=5)
            vm.python("")
            left = vm.exec(["sh", "-c", "ps -o stat,args | grep '^S *sleep 30'"]).stdout
            assert left.split()[2::3] == [b"300", b"301"]
