"""What init and the agent provide, and what a job cannot take away."""

import subprocess

import pytest
from daemon_guest import attempt, sh, start
from harness import BUILD

IMAGES = BUILD / "tests/services"
FULL = "No space left on device"


@pytest.fixture(scope="module")
def source(module_home):
    return start(module_home, "-i", "base", "-m", 128)


@pytest.fixture
def vm(source):
    clone = source.fork()
    yield clone
    clone.end()


@pytest.fixture(scope="module")
def with_user(module_home):
    return start(module_home, "-i", IMAGES / "user.cpio", "-m", 128)


def test_limits_fit_real_programs(source):
    assert sh(source, "ulimit -Sn; ulimit -Hn; ulimit -u").split() == ["65536", "1048576", "unlimited"]
    assert 16 << 20 < int(sh(source, "cat /proc/sys/kernel/shmall")) * 4096 < 32 << 20


@pytest.mark.parametrize("flags", [["-i", IMAGES / "names.cpio"], ["-d", f"{IMAGES / 'names.ext4'},ro"]])
def test_names_resolve_whatever_the_hosts_file_holds(home, flags):
    booted = start(home, *flags)
    for vm, name in ((booted, "mine"), (booted.fork(name="copy"), "copy")):
        script = "ping -c1 localhost >/dev/null; hostname; hostname -i; cat /etc/hostname"
        assert sh(vm, script).split() == [name, "127.0.0.1", name]


@pytest.mark.parametrize(
    "job",
    [
        "cat /dev/zero >/tmp/a || cat /dev/zero >/dev/shm/a || cat /dev/zero >/dev/nul",
        "mkdir /tmp/d; cd /tmp/d; seq 1000000 | xargs touch 2>&1 | head -n1 >&2",
    ],
    ids=["bytes", "inodes"],
)
def test_job_that_fills_the_files_gets_enospc(vm, job):
    assert FULL in attempt(vm, job).stderr
    assert sh(vm.fork(name=f"after-{vm.name}"), "hostname") == f"after-{vm.name}"


def test_job_that_takes_all_memory_is_the_one_killed(vm):
    attempt(vm, "cat /dev/zero >/tmp/a")
    assert attempt(vm, "exec tail /dev/zero").returncode in (1, 137)
    assert sh(vm, "echo alive") == "alive"
    assert "restarting" not in vm.log()


@pytest.mark.parametrize("root", ["initramfs", "read-only"])
def test_files_in_ram_have_a_size_beside_a_disk(home, root):
    disk = IMAGES / "user.ext4"
    vm = start(
        home,
        "-m",
        96,
        *(["-i", "base", "-d", f"{disk},cow"] if root == "initramfs" else ["-d", f"{disk},ro"]),
    )
    assert attempt(vm, "cat /dev/zero >/tmp/a || cat /dev/zero >/dev/shm/a").stderr.count(FULL) == 2
    assert sh(vm, "rm /tmp/a; echo alive") == "alive"


@pytest.mark.parametrize("job", ["killall -9 hyperfork-agent", "kill -9 -1"])
def test_agent_that_is_killed_is_restarted_with_the_same_identity(vm, job):
    before = sh(vm, "cat /etc/machine-id; hostname")
    attempt(vm, job)
    vm.expect("the agent was killed by signal 9; restarting it")
    assert sh(vm, "cat /etc/machine-id; hostname") == before


def test_timeout_ends_all_that_the_command_started_but_not_what_was_detached(vm):
    sh(vm, "exec sleep 300", "--detach")
    script = "setsid sleep 301 & (setsid sleep 302 &); trap '' TERM; sleep 303"
    assert attempt(vm, script, "--timeout", 5).returncode == 124
    assert sh(vm, "ps -o args | grep '^sleep'") == "sleep 300"


def test_interrupt_ends_all_that_the_command_started(vm):
    script = "setsid sleep 301 & echo started; exec sleep 302"
    client = vm.home.spawn("exec", "-n", vm.name, "--", "sh", "-c", script, stdout=subprocess.PIPE)
    assert client.stdout.readline() == b"started\n"
    client.terminate()
    assert client.wait() == 143
    assert attempt(vm, "pidof sleep").stdout == ""


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        (None, "uid=1000(app) gid=1000(app) /home/app"),
        ("root", "uid=0(root) gid=0(root) /root"),
        ("nobody:app", "uid=65534(nobody) gid=1000(app) /"),
        ("4321:8765", "uid=4321 gid=8765 /"),
    ],
)
def test_command_runs_as_the_user_given_or_the_recipes(with_user, user, expected):
    flags = ["-u", user] if user else []
    assert sh(with_user, "echo $(id | cut -d' ' -f1,2) $HOME", *flags) == expected


def test_recipes_user_has_its_folders_and_runs_the_images_command(with_user):
    assert sh(with_user, "touch ./f ~/f; pwd; ! touch /etc/f 2>/dev/null") == "/work"
    with_user.send("echo I am $(id -un) in $HOME >/dev/stdout\n")
    with_user.expect("I am app in /home/app")


def test_users_command_can_never_kill_the_agent(with_user):
    assert {attempt(with_user, "kill -9 $PPID").returncode for _ in range(10)} == {1}


@pytest.mark.parametrize(("user", "cause"), [("nemo", "has no user 'nemo'"), ("app:x", "has no group 'x'")])
def test_unknown_user_is_named(with_user, user, cause):
    for words in (
        ["exec", "-n", with_user.name, "-u", user, "true"],
        ["cp", "--chown", user, __file__, f"{with_user.name}:/"],
    ):
        result = with_user.home.lkvm(*words, check=False)
        assert result.returncode and cause in result.stderr


def test_copy_gets_the_owner_given_and_otherwise_root(with_user, tmp_path):
    (tmp_path / "tree/folder").mkdir(parents=True)
    (tmp_path / "tree/folder/file").touch()
    (tmp_path / "tree/link").symlink_to("/etc/passwd")
    with_user.home.lkvm("cp", "--chown", "app", tmp_path / "tree", f"{with_user.name}:/tmp/given")
    with_user.home.lkvm("cp", tmp_path / "tree", f"{with_user.name}:/tmp/plain")
    owners = "find {} | xargs stat -c %u:%g | sort -u"
    assert sh(with_user, owners.format("/tmp/given")) == "1000:1000"
    assert sh(with_user, owners.format("/tmp/plain /tmp/ /etc/passwd -maxdepth 0")) == "0:0"
