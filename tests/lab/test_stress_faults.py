"""What a busy or untidy host does to VMs, and what one command could do to another's."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from control_groups import make_cgroup
from daemon_guest import sh
from daemon_guest import start as start_linux
from harness import ARM64, BUILD, Home, Vm
from puppet_guest import RAM, answers, ask, refused, start, states, until
from puppet_host import descriptors, keeper_of, pid_of
from saved_guest import BARE, DISK, image, mark, marks, put, restore, save

MIB = 1 << 20


@contextlib.contextmanager
def small_tmpfs(folder, mib):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={mib}m,mode=700", "none", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "-l", folder], check=True)


def fill(folder):
    subprocess.run(["dd", "if=/dev/zero", f"of={folder}/filler", "bs=4k"], capture_output=True, check=False)


@pytest.fixture
def limited():
    """A HOME whose `run` starts in a cgroup, with that cgroup and the option for it."""
    Path("/sys/fs/cgroup/cgroup.subtree_control").write_text("+pids")
    cgroup = make_cgroup()
    with Home() as home:
        yield home, cgroup, {"preexec_fn": lambda: (cgroup / "cgroup.procs").write_text("0")}
    until(lambda: not (cgroup / "cgroup.procs").read_text())
    cgroup.rmdir()


@pytest.mark.parametrize("count", [[], ["--count", 2]])
def test_fork_with_too_few_tasks_left_fails_or_works(limited, count):
    home, cgroup, options = limited
    vm = start(home, *BARE, **options)
    used, outcomes = int((cgroup / "pids.current").read_text()), []
    for room in range(1, 8):
        until(lambda: int((cgroup / "pids.current").read_text()) == used)
        (cgroup / "pids.max").write_text(str(used + room))
        result = home.lkvm("fork", "-n", vm.name, *count, check=False)
        outcomes.append(result.stderr)
        for name in result.stdout.split():
            assert answers(Vm(home, name))
            Vm(home, name).stop()
    assert outcomes[0] != "" and outcomes[-1] == ""
    assert any("helper thread" in said for said in outcomes) != ARM64  # only x86's KVM makes one


def test_clones_are_killed_for_memory_before_their_source(limited):
    home, cgroup, options = limited
    source = home.run("-k", BUILD / "tests/puppet.elf", "-m", 64, *BARE, **options)
    source.expect("ready\n")
    touch = "".join(put(RAM + address, 1) for address in range(4 * MIB, 60 * MIB, 2 * MIB))
    source.send(touch)
    assert answers(source)
    parent = source.fork()
    clones = [parent.fork(), source.fork()]
    ranks = {source: "0", parent: "500", **dict.fromkeys(clones, "1000")}
    until(
        lambda: all(
            Path(f"/proc/{pid_of(vm)}/oom_score_adj").read_text().strip() == ranks[vm] for vm in ranks
        )
    )
    (cgroup / "memory.max").write_text(str(int((cgroup / "memory.current").read_text()) + MIB))
    with contextlib.suppress(OSError):
        clones[0].send("".join(put(RAM + address, 2) for address in range(4 * MIB, 12 * MIB, 4096)))
    [first, *_] = until(lambda: home.list("--ended"))
    assert first["name"] in {clone.name for clone in clones} and "out of memory" in first["reason"]
    (cgroup / "memory.max").write_text("max")
    assert answers(source)


@pytest.mark.parametrize("mode", ["", ",cow", ",ro"])
def test_no_command_replaces_a_disk_that_is_in_use(home, tmp_path, mode):
    disk = image(tmp_path / "own.img", MIB, [11])
    vm = start(home, *BARE, "-d", f"{disk}{mode}")
    (tmp_path / "link").symlink_to(disk)
    (tmp_path / "r.toml").write_text('files = { "/r" = "r.toml" }')
    for command in (
        ["save", "-n", vm.name, disk],
        ["save", "-n", vm.name, tmp_path / "link"],
        ["image", "build", tmp_path / "r.toml", "-o", disk],
    ):
        refused(home, *command, saying="is in use by a VM")
    vm.stop()
    assert disk.read_bytes()[:4] == b"\x0b\0\0\0"
    save(start(home, *BARE), disk)


@pytest.mark.long
def test_restored_guest_outlasts_a_full_tmpfs(home, tmp_path):
    source = start_linux(home, "-i", "base", "-m", 128)
    with small_tmpfs(tmp_path / "small", 100) as folder:
        vm = restore(home, save(source, folder / "vm"))
        source.stop()
        sh(vm, "head -c 5000000 /dev/zero | tr '\\0' y >/tmp/early")
        rewound = vm.fork(resettable=True)
        # As swap does, this makes holes again under the pages that the guest has written.
        subprocess.run(["fallocate", "--dig-holes", folder / "vm"], check=True)
        fill(folder)
        for each in (vm, rewound):
            assert sh(each, "head -c 25000000 /dev/zero | tr '\\0' x >/tmp/a; tr -d x </tmp/a | wc -c") == "0"
            assert sh(each, "tr -d y </tmp/early | wc -c") == "0"
        assert sh(vm.fork(), "wc -c </tmp/a") == "25000000"
        rewound.reset()
        assert sh(rewound, "test ! -e /tmp/a && tr -cd y </tmp/early | wc -c") == "5000000"


def test_no_vm_can_write_to_the_copy_of_a_piped_file(home, tmp_path):
    home.env["TMPDIR"] = str(tmp_path)
    file = save(start(home, *BARE), home.path / "vm")
    with subprocess.Popen(["cat", file], stdout=subprocess.PIPE) as cat:
        assert home.spawn("restore", "-", "--name", "piped", "--daemon", stdin=cat.stdout).wait() == 0
    pid = pid_of(Vm(home, "piped").fork())
    held = [fd for fd, target in descriptors(pid).items() if target.startswith(str(tmp_path))]
    assert held and not any(os.lstat(f"/proc/{pid}/fd/{fd}").st_mode & 0o200 for fd in held)


def test_truncated_saved_file_is_named_as_the_cause(home, tmp_path):
    vm = restore(home, file := save(start(home, *BARE), tmp_path / "vm"))
    os.truncate(file, 4096)
    assert vm.wait() and "truncated" in vm.info()["reason"]


@pytest.mark.parametrize("remade", [False, True])
def test_writes_work_after_a_cleaner_has_removed_the_layers_folder(home, tmp_path, remade):
    home.env["TMPDIR"] = str(tmp_path)
    vm = start(home, *BARE, "-d", f"{image(tmp_path / 'disk', MIB)},cow")
    DISK.set_up(vm)
    mark(vm, 1)
    [folder] = tmp_path.glob("lkvm-*")
    with pytest.raises(OSError, match="not empty"):
        folder.rmdir()
    shutil.rmtree(folder)
    if remade:
        folder.mkdir()
    clone = vm.fork()
    mark(vm, 2)
    mark(clone, 3)
    assert (marks(vm), marks(clone), marks(clone.fork())) == ((2, 2), (3, 3), (3, 3))
    assert clone.log().count("now take memory") == 1


@pytest.mark.parametrize("command", [["template", "--pool", 60], ["fork", "--count", 40]])
def test_source_that_is_killed_meanwhile_leaves_success_or_nothing(home, command):
    source = start(home, *BARE)
    pid = pid_of(source)
    client = home.spawn(*command, "-n", source.name, "-d", "copy")
    until(lambda: list(home.state.glob("copy*.record")))
    os.kill(pid, signal.SIGKILL)
    if client.wait():
        until(lambda: not states(home))
    else:
        assert states(home)


def test_list_and_doctor_tell_of_a_killed_keeper(home):
    vm = start(home, *BARE)
    assert "keeper" not in home.lkvm("list").stdout + home.lkvm("doctor").stdout
    os.kill(keeper_of(vm), signal.SIGKILL)
    until(lambda: vm.info().get("keeper_killed"))
    assert "keeper killed: no forks or timeout" in home.lkvm("list").stdout
    assert "lost their keeper" in home.lkvm("doctor").stdout


def test_gap_in_a_log_is_marked(home):
    with small_tmpfs(home.state, 1) as folder:
        vm = start(home, *BARE)
        fill(folder)
        vm.send("1234567p" * 400 + "7v")
        until(lambda: "bytes were lost" in home.lkvm("logs", "-n", vm.name).stderr)
        (folder / "filler").unlink()
        assert ask(vm, "g", "value") == 7
        logs = home.lkvm("logs", "-n", vm.name)
        assert logs.stdout.count("bytes were lost: no room for the log]") == 1 and not logs.stderr
        vm.stop()


def test_reset_that_cuts_a_command_off_is_named_and_a_copy_spares_a_disk(home, tmp_path):
    disk = image(tmp_path / "disk", MIB)
    clone = start_linux(home, "-i", "base", "-m", 128, "-d", f"{disk},cow").fork(resettable=True)
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    client = home.spawn("exec", "-n", clone.name, "--", "sh", "-c", "echo started; sleep 999", **pipes)
    client.stdout.readline()
    clone.reset()
    assert client.wait() == 125 and b"was reset meanwhile" in client.stderr.read()
    refused(home, "cp", f"{clone.name}:/etc/passwd", disk, saying="in use by a VM")
