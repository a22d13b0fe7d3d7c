"""Debian's own systemd, PostgreSQL, podman and other tools, across a fork."""

import subprocess
import sys
from pathlib import Path

import pytest
from daemon_guest import attempt, sh, start
from harness import BUILD, PATIENCE
from sdk.lab import inside

import hyperfork

IMAGES = BUILD / "tests/services"
EXAMPLE = Path(__file__).parents[2] / "examples/postgres"
CONTAINER = """
mkdir -p /srv/box/bin /srv/pages; cp /bin/busybox /srv/box/bin; echo source >/srv/pages/index.html
podman run -d --name web -p 8080:80 -v /srv/pages:/pages --memory 64m --pids-limit 20 --rootfs /srv/box \
    /bin/busybox httpd -f -h /pages
until busybox wget -qO- 127.0.0.1:8080; do sleep 1; done
"""


def query(vm, text):
    return vm.home.lkvm("exec", "-n", vm.name, "-u", "app", "--", "psql", "-qAtc", text).stdout.strip()


@pytest.fixture(scope="module")
def systemd(module_home):
    (folder := module_home.path / "folder").mkdir()
    (folder / "kept").touch()
    mounts = [f"--mount={folder}:{place}" for place in ("/tmp:overlay", "/run/app:ro")]
    folder.chmod(0o1777)
    vm = start(module_home, "-m", 512, "-d", f"{IMAGES / 'systemd.ext4'},cow", *mounts)
    sh(vm, "psql -c 'create role app login' -c 'create database app owner app'", "-u", "postgres")
    query(vm, "create table seen (name text); insert into seen values ('source')")
    sh(vm, CONTAINER)
    vm.pause()
    yield vm
    vm.end()


@pytest.fixture(scope="module")
def plain(module_home):
    vm = start(module_home, "-m", 512, "-d", f"{IMAGES / 'plain.ext4'},cow")
    vm.pause()
    return vm


@pytest.fixture
def fork():
    clones = []
    yield lambda source: clones.append(source.fork()) or clones[-1]
    for clone in clones:
        clone.end()


def test_each_clone_answers_a_query_as_a_user_and_has_the_running_container(systemd, fork):
    clones = [fork(systemd), fork(systemd)]
    for clone in clones:
        query(clone, f"insert into seen values ('{clone.name}')")
        sh(clone, "hostname >/srv/pages/index.html")
    for clone in clones:
        assert (
            query(clone, "select current_user, string_agg(name, ' ') from seen") == f"app|source {clone.name}"
        )
        assert sh(clone, "busybox wget -qO- 127.0.0.1:8080") == clone.name
    assert sh(clones[0], "podman exec web /bin/busybox cat /sys/fs/cgroup/pids.max") == "20"


def test_systemd_manages_services_and_keeps_its_journal_in_a_clone(systemd, fork):
    clone = fork(systemd)
    assert sh(clone, "systemctl is-system-running") == "running"
    sh(clone, "systemd-run --wait --unit job -p DynamicUser=yes -p PrivateNetwork=yes echo from the job")
    sh(clone, "until journalctl -o cat | grep -x 'from the job'; do sleep 1; done")
    assert sh(clone, "getent hosts $(hostname); ulimit -Hn").split() == ["127.0.0.1", clone.name, "1048576"]
    assert sh(clone, "env | grep -c 'LISTEN\\|HYPERFORK' || :; ls /proc/self/fd").split() == list("00123")


def test_systemd_leaves_mounted_folders_alone_and_files_in_ram_have_one_limit(systemd, fork):
    clone = fork(systemd)
    assert sh(clone, "ls /tmp/kept /run/app/kept | wc -l") == "2"
    fill = "fallocate -l 200M /dev/shm/a; ! fallocate -l 200M /run/a; ! fallocate -l 200M /tmp/a"
    assert attempt(clone, fill).stderr.count("No space left") == 2


def test_systemd_restarts_the_agent_and_powers_off(systemd):
    clone = systemd.fork()
    sh(clone, "kill -9 $(systemctl show -P MainPID hyperfork-agent)")
    assert sh(clone, "hostname") == clone.name
    clone.expect("the agent ended; restarting it")
    attempt(clone, "systemctl poweroff --force --force")
    assert clone.wait() == 0


def test_interpreter_under_systemd_reseeds_after_a_reset(systemd):
    with inside(systemd.home), hyperfork.attach(systemd.name).fork(resettable=True) as clone:
        clone.python("import random", user="app")
        clone.checkpoint()
        first = clone.python("random.random()", user="app").value
        clone.reset()
        assert clone.python("random.random()", user="app").value != first


@pytest.mark.long
def test_worked_example_passes(home, monkeypatch):
    monkeypatch.setenv("IMAGE", str(IMAGES / "systemd.ext4"))
    with inside(home):
        argv = [sys.executable, "-m", "pytest", "-q", "-p", "hyperfork.pytest_plugin", EXAMPLE]
        result = subprocess.run(argv, capture_output=True, text=True, timeout=6 * PATIENCE, check=False)
    assert "3 passed" in result.stdout, result.stdout + result.stderr


def test_container_and_sandbox_run_across_a_fork_under_our_init(plain, fork):
    source = fork(plain)
    sh(source, CONTAINER)
    waiter = (
        "until [ -e /tmp/go ]; do sleep 0.2; done; echo $$ $(id -un) $(ls /proc/sys/net/ipv4/conf) >/tmp/out"
    )
    sandbox = "bwrap --unshare-all --ro-bind / / --bind /tmp /tmp --proc /proc --dev /dev"
    sh(source, f"exec {sandbox} sh -c 'touch /tmp/in; {waiter}'", "--detach", "-u", "app")
    sh(source, "until [ -e /tmp/in ]; do sleep 0.2; done")
    clone = fork(source)
    source.pause()
    assert sh(clone, "touch /tmp/go; until [ -s /tmp/out ]; do sleep 0.2; done; cat /tmp/out") == (
        "2 app all default lo"
    )
    assert sh(clone, "podman exec web /bin/busybox wget -qO- 127.0.0.1") == "source"


FEATURES = {
    "system calls": ("features", "io_uring userfaultfd bpf landlock"),
    "namespaces": ("unshare -muinpCTf --mount-proc sh -c 'echo $$'", "1"),
    "controllers": ("cat /sys/fs/cgroup/cgroup.controllers", "cpuset cpu io memory hugetlb pids"),
    "acls": (
        "for f in /srv/f /dev/shm/f; do echo $f >$f; chmod 0 $f; setfacl -m u:app:r $f; "
        "setpriv --reuid app cat $f; done",
        "/srv/f /dev/shm/f",
    ),
    "capabilities": (
        "cp /bin/cat /srv; setcap cap_dac_read_search=ep /srv/cat; "
        "setpriv --reuid app /srv/cat /etc/shadow | grep -c ^root:",
        "1",
    ),
    "firewall": (
        "iptables -A OUTPUT -p icmp -j REJECT; ! ping -4c1 localhost >/dev/null 2>&1; "
        "nft 'add table inet t; add chain inet t c { type nat hook postrouting priority 0; }; "
        "add rule inet t c ct state new masquerade'; nft list table inet t | grep -o masquerade",
        "masquerade",
    ),
    "links": (
        "ip link add br0 type bridge; ip link add v0 type veth peer v1; ip tuntap add t0 mode tap; "
        "ip link set v0 master br0; ip link set t0 master br0; ls /sys/class/net/br0/brif",
        "t0 v0",
    ),
    "loop, squashfs and fuse": (
        "mkdir /srv/d /srv/e; echo packed >/srv/d/f; mksquashfs /srv/d /srv/s -quiet -no-progress; "
        "mount -o loop /srv/s /mnt; cat /mnt/f; chown app /srv/e; sudo -u app sh -c "
        "'squashfuse /srv/s /srv/e; cat /srv/e/f; fusermount3 -u /srv/e'",
        "packed packed",
    ),
    "binfmt_misc": (
        "cd /proc/sys/fs/binfmt_misc; mount -t binfmt_misc none .; cd $PWD; "
        "echo :t:E::text::/bin/cat: >register; echo shown >/srv/a.text; chmod +x /srv/a.text; /srv/a.text",
        "shown",
    ),
    "core dumps": ("cd /srv; ulimit -c unlimited; sh -c 'kill -SEGV $$' || ls core", "core"),
    "hardening": (
        "grep -c '^ffffffff80200000 . _text' /proc/kallsyms || :; "
        "grep -c '^Mitigation\\|^Not affected' /sys/devices/system/cpu/vulnerabilities/spectre_v1",
        "0 1",
    ),
    "a login": (
        "echo 'app ALL=NOPASSWD: ALL' >/etc/sudoers.d/app; sudo -u app sudo id -un",
        "root",
    ),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_kernel_feature_works_in_a_clone(plain, fork, feature):
    script, expected = FEATURES[feature]
    assert sh(fork(plain), script).split() == expected.split()


def test_user_has_its_groups_and_can_do_what_a_login_can(plain, fork):
    clone = fork(plain)
    script = (
        "id -Gn; echo $HOME $USER $SHELL; touch ~/f /tmp/f /var/tmp/f /dev/shm/f; echo out >/dev/stdout; "
        "ping -4qc1 localhost >/dev/null; unshare -r id -un; ls -l /usr/bin/sudo | cut -c4"
    )
    said = sh(clone, script, "-u", "app").splitlines()
    assert said == ["app users", "/home/app app /bin/bash", "out", "root", "s"]
    assert sh(clone, "id -Gn", "-u", "app:postgres") == "postgres"
    assert sh(clone, "echo typed >$(tty)", "-t", "-u", "app") == "typed"


@pytest.mark.long
def test_sqlite_git_and_a_compiler_work_in_mounted_folders(home, tmp_path):
    work = """
    sqlite3 db 'pragma journal_mode=wal' 'create table t (n)' 'insert into t values (6)' 'select n * 7 from t'
    git init -q; git add main.c; git -c user.name=a -c user.email=a@example.com commit -qm first; git fsck
    gcc main.c; ./a.out || echo $?
    """
    flags = []
    for mode in ("rw", "overlay"):
        (tmp_path / mode).mkdir()
        (tmp_path / mode / "main.c").write_text("int main(void) { return 7; }\n")
        flags += ["--mount", f"{tmp_path / mode}:/{mode}:{mode}"]
    source = start(home, "-m", 512, "-d", f"{IMAGES / 'plain.ext4'},cow", *flags)
    clone = source.fork()
    source.pause()
    for mode in ("rw", "overlay"):
        assert sh(clone, work, "-w", f"/{mode}").split() == ["wal", "42", "7"]
    assert {path.name for path in (tmp_path / "rw").iterdir()} == {"main.c", "db", ".git", "a.out"}
    assert [path.name for path in (tmp_path / "overlay").iterdir()] == ["main.c"]


def test_another_init_boots_with_an_agent_that_is_restarted(home):
    vm = start(home, "-d", f"{IMAGES / 'busybox-init.ext4'},cow")
    sh(vm, "until [ -e /run/booted-by-busybox ]; do sleep 0.1; done; pidof hyperfork-agent | grep -qvw 1")
    attempt(vm, "killall -9 hyperfork-agent")
    assert sh(vm.fork(name="child"), "hostname") == "child"
    attempt(vm, "poweroff")
    assert vm.wait() == 0
