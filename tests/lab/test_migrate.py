"""`lkvm migrate`: where the VM runs afterwards, whatever fails and when."""

import io
import os
import pty
import signal
import socket
import struct
import subprocess

import pytest
from harness import BUILD, MESSAGE_STOP, PATIENCE, Vm
from puppet_guest import FATAL, answers, refused, start, states, until
from puppet_host import pid_of
from saved_format import CONTENTS, FILLER, GO, MARK, MIB, PLAN, STATE, make_stream, read_frame
from saved_guest import BARE, DISK, image, mark, marks, migrate, restore, save

UNCONFIRMED = 75


@pytest.fixture(scope="module")
def source(module_home):
    vm = start(module_home, *BARE, "-d", image(module_home.path / "disk", MIB, [11, 12]))
    DISK.set_up(vm)
    mark(vm, 1)
    return vm


@pytest.fixture
def vm(source):
    yield source.fork()
    source.home.lkvm("stop", "--all", "--except", source.name)


class Relay:
    """Stands between `lkvm migrate` and a receiver in `home`, or answers in its place if that is None."""

    def __init__(self, vm, home, *flags):
        ours, theirs = socket.socketpair()
        fd = theirs.fileno()
        command = ("bash", "-c", f"exec 2>&-; cat <&{fd} & exec cat >&{fd}")
        self.sender = vm.home.spawn(
            "migrate", "-n", vm.name, *flags, "--", *command, pass_fds=[fd], stderr=subprocess.PIPE
        )
        theirs.close()
        ours.settimeout(PATIENCE)
        self.socket, self.stream = ours, ours.makefile("rb")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.receiver = home and home.spawn("restore", "-", bufsize=0, **pipes)
        self.held = None, 0, self.stream.read(16)

    def deliver(self, answered=True):
        kind, checksum, data = self.held
        self.held = None, 0, b""
        if self.receiver:
            self.receiver.stdin.write(data)
        if kind in (MARK, GO):
            answer = f"lkvm took {checksum:016x}\n".encode()
            assert not self.receiver or self.receiver.stdout.readline() == answer
            self.socket.sendall(answer * answered)

    def run_to(self, *kinds):
        """Passes frames on until it holds one of each kind in turn."""
        for kind in kinds:
            self.deliver()
            self.held = read_frame(self.stream)
            while self.held[0] != kind:
                self.deliver()
                self.held = read_frame(self.stream)

    def cut(self):
        """Returns the sender's status and message."""
        self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
        if self.receiver:
            self.receiver.stdin.close()
            self.receiver.wait(PATIENCE)
        return self.sender.wait(PATIENCE), self.sender.stderr.read().decode()


def through_pipe(vm, home, *flags, between="cat"):
    script = (
        f'"$0" migrate -n "$1" | {between} | HOME="$2" "$0" restore - "${{@:3}}"; echo ${{PIPESTATUS[0]}}'
    )
    argv = ["bash", "-c", script, home.program, vm.name, home.path, *flags]
    result = subprocess.run(argv, env=vm.home.env, capture_output=True, text=True, timeout=PATIENCE)
    return int(result.stdout.split()[-1]), result.stderr


def assert_moved(vm, home, number=1):
    assert marks(copy := Vm(home, vm.name)) == (number, number)
    assert DISK.read(copy, 1) == 12
    assert (vm.wait(), vm.info()["reason"]) == (0, "migrated")


def assert_stayed(vm, home):
    assert marks(vm) == (1, 1)
    assert not home or not home.list("--run", "--ended")


def test_through_a_command_the_vm_keeps_its_name_where_that_is_free(vm, home):
    assert migrate(vm, home=home).name == vm.name
    assert_moved(vm, home)
    again = migrate(Vm(home, vm.name))
    assert again.name != vm.name
    assert marks(migrate(again, "--name", "chosen").fork()) == (1, 1)
    assert "chosen" in states(home)


def test_through_a_pipe(vm, home):
    assert through_pipe(vm, home)[0] == 0
    assert_moved(vm, home)


def test_a_paused_vm_arrives_paused(vm, home):
    vm.pause()
    assert migrate(vm, home=home).info()["state"] == "paused"
    home.lkvm("resume", "-n", vm.name)
    assert_moved(vm, home)


def test_through_a_file_whose_damage_is_refused(vm, home, tmp_path):
    with open(path := tmp_path / "stream", "wb") as file:
        assert vm.home.spawn("migrate", "-n", vm.name, stdout=file).wait(PATIENCE) == 0
    whole = path.read_bytes()
    stream, frames = io.BytesIO(whole[16:]), []
    while not frames or frames[-1][0] != GO:
        kind, _, data = read_frame(stream)
        frames.append((kind, data[16:]))
    assert make_stream(frames) == whole
    assert FILLER not in dict(frames)

    def with_extent(*fields):
        return make_stream([frames[0], (CONTENTS, struct.pack("<IIQQ", *fields)), *frames[1:]])

    for saying, data in [
        ("truncated", whole[:-1]),
        ("wrong checksum", whole[:-100] + bytes([whole[-100] ^ 1]) + whole[-99:]),
        ("out of order", make_stream(frame for frame in frames if frame[0] != STATE)),
        ("out of bounds", with_extent(4, 1, 8 * MIB, 4096)),
        ("out of bounds", with_extent(5, 1, 2**64 - 512, 1024)),
        ("out of bounds", with_extent(4, 0, 0, 4096)),
    ]:
        path.write_bytes(data)
        result = home.lkvm("restore", path, check=False)
        assert (result.returncode, saying in result.stderr) == (FATAL, True), result.stderr
    assert not home.list("--run", "--ended")
    path.write_bytes(whole)
    refused(home, "restore", path, "--template", saying="is a migration")
    restore(home, path)
    assert_moved(vm, home)


def test_what_would_lose_the_vm_is_refused(vm):
    master, terminal = pty.openpty()
    with open(master), open(terminal):
        for stdout, saying in ((terminal, b"a terminal"), (subprocess.DEVNULL, b"a device")):
            sender = vm.home.spawn("migrate", "-n", vm.name, stdout=stdout, stderr=subprocess.PIPE)
            assert (sender.wait(PATIENCE), saying in sender.stderr.read()) == (FATAL, True)
    refused(vm.home, "migrate", "-n", vm.name, "--", "/no/such", saying="cannot run '/no/such'")
    refused(vm.home, "migrate", "-n", vm.name, "--", "true", saying="has not moved: .*closed the stream")
    refused(vm.home, "migrate", "-n", vm.template().name, "--", "true", saying="is a template")
    assert_stayed(vm, None)


def test_a_receiver_that_refuses_is_noticed_through_a_buffer(vm, home):
    status, said = through_pipe(vm, home, "--dev", "/dev/null", between="dd bs=1M status=none | cat")
    assert (status, "has not moved" in said, "not a KVM device" in said) == (FATAL, True, True)
    assert_stayed(vm, home)


def test_a_file_that_is_not_empty_is_refused(vm, tmp_path):
    with open(tmp_path / "log", "ab", buffering=0) as file:
        file.write(b"earlier\n")
        sender = vm.home.spawn("migrate", "-n", vm.name, stdout=file, stderr=subprocess.PIPE)
    assert (sender.wait(PATIENCE), b"not empty" in sender.stderr.read()) == (FATAL, True)
    assert_stayed(vm, None)


def test_a_stop_of_the_arriving_vm_leaves_the_source_running(vm, home):
    relay = Relay(vm, home)
    relay.run_to(STATE)
    with Vm(home, vm.name).connect() as connection:
        connection.sendall(struct.pack("<II", MESSAGE_STOP, 0))
    relay.deliver()
    assert relay.receiver.wait(PATIENCE) == FATAL
    assert b"stopped while it was arriving" in relay.receiver.stderr.read()
    assert relay.cut()[0] == FATAL
    assert_stayed(vm, home)


BEFORE_THE_COMMIT = {"plan": [PLAN], "contents": [CONTENTS], "state": [STATE], "last mark": [STATE, MARK]}


@pytest.mark.parametrize("point", BEFORE_THE_COMMIT)
def test_after_a_cut_the_source_carries_on(vm, home, point):
    relay = Relay(vm, home)
    relay.run_to(*BEFORE_THE_COMMIT[point])
    relay.deliver(answered=False)
    status, said = relay.cut()
    assert (status, "has not moved" in said, relay.receiver.returncode) == (FATAL, True, FATAL)
    assert_stayed(vm, home)


@pytest.mark.parametrize("point", ["contents", "last mark"])
def test_after_a_killed_client_the_source_carries_on_and_can_migrate(vm, home, point):
    relay = Relay(vm, None)
    relay.run_to(*BEFORE_THE_COMMIT[point])
    relay.sender.kill()
    relay.cut()
    mark(vm, 2)
    migrate(vm, home=home)
    assert_moved(vm, home, 2)


@pytest.mark.parametrize("stalled", ["receiver", "client"])
def test_after_a_stall_the_source_carries_on(vm, stalled):
    relay = Relay(vm, None, "--timeout", 3)
    relay.run_to(STATE, MARK)
    if stalled == "client":
        relay.sender.send_signal(signal.SIGSTOP)
    assert answers(vm)
    relay.deliver(answered=stalled == "client")
    relay.sender.send_signal(signal.SIGCONT)
    assert relay.sender.wait(PATIENCE) == FATAL
    assert "has not moved" in relay.cut()[1]
    assert_stayed(vm, None)


@pytest.mark.parametrize("killed", [False, True], ids=["cut", "killed"])
@pytest.mark.parametrize("arrived", [False, True], ids=["lost", "arrived"])
def test_after_an_unanswered_go_the_source_is_paused(vm, home, arrived, killed):
    relay = Relay(vm, home)
    relay.run_to(GO)
    if arrived:
        relay.deliver(answered=False)
    if killed:
        relay.sender.kill()
    status, said = relay.cut()
    assert killed or (status, "may have moved" in said) == (UNCONFIRMED, True)
    until(lambda: vm.info()["state"] == "paused")
    if arrived:
        assert marks(Vm(home, vm.name)) == (1, 1)
    else:
        vm.home.lkvm("resume", "-n", vm.name)
        assert_stayed(vm, home)


@pytest.mark.parametrize("reads_go", [False, True])
def test_a_pipe_tells_whether_go_was_read(vm, reads_go):
    sender = vm.home.spawn("migrate", "-n", vm.name, stdout=subprocess.PIPE, bufsize=0)

    class Exact:
        def read(self, size):
            data = b""
            while len(data) < size:
                assert (part := sender.stdout.read(size - len(data)))
                data += part
            return data

    Exact().read(16)
    for kind in (STATE, GO if reads_go else MARK):
        while read_frame(Exact())[0] != kind:
            pass
    sender.stdout.close()
    assert sender.wait(PATIENCE) == (UNCONFIRMED if reads_go else FATAL)
    assert vm.info()["state"] == ("paused" if reads_go else "running")


@pytest.mark.parametrize("victim", ["command", "vm"])
def test_an_ended_receiver_leaves_nothing_running(vm, home, victim):
    relay = Relay(vm, home)
    relay.run_to(CONTENTS)
    os.kill(relay.receiver.pid if victim == "command" else pid_of(Vm(home, vm.name)), signal.SIGTERM)
    assert relay.receiver.wait(PATIENCE) != 0
    until(lambda: not home.list())
    assert relay.cut()[0] == FATAL
    assert_stayed(vm, None)


def test_forks_saves_and_resets_go_on_meanwhile_and_a_second_migration_is_refused(vm, home, tmp_path):
    vm = vm.fork(resettable=True)
    mark(vm, 2)
    vm.checkpoint()
    mark(vm, 3)
    relay = Relay(vm, home)
    relay.run_to(CONTENTS)
    refused(vm.home, "migrate", "-n", vm.name, "--", "true", saying="migrating already")
    clone, file = vm.fork(), save(vm, tmp_path / "vm")
    vm.reset()
    relay.run_to(GO)
    late = vm.fork()
    relay.deliver()
    vm.wait()
    assert relay.cut()[0] == 0
    assert_moved(vm, home, 2)
    assert [marks(each) for each in (migrate(clone), restore(home, file), late)] == [(3, 3), (3, 3), (2, 2)]


def test_a_guest_that_never_stops_asking_for_forks_moves(home):
    vm = start(home, *BARE, "--max-clones", 0)
    vm.send("1b")
    vm.expect("Fork failed")
    migrate(vm, "--max-clones", 0).expect("Fork failed")
    assert vm.wait() == 0


def test_a_guest_that_never_stops_writing_loses_nothing(home, tmp_path):
    def sweep(vm):
        vm.send("?")
        return vm.expect(r"swept: (\w+)\n")[1]

    disk = image(tmp_path / "disk", 8 * MIB)
    vm = home.run("-k", BUILD / "tests/scribbler.elf", "-m", 32, *BARE, "-d", disk)
    vm.expect("ready\n")
    assert sweep(vm) == "right"
    for _ in range(2):
        assert sweep(vm := migrate(vm)) == "right"
    file = save(vm, tmp_path / "vm")
    vm.stop()
    assert sweep(migrate(restore(home, file))) == "right"


def test_pause_in_the_last_round_is_refused(vm, home):
    relay = Relay(vm, home)
    relay.run_to(STATE)
    refused(vm.home, "pause", "-n", vm.name, saying="in a migration's last round")
    relay.cut()
    assert_stayed(vm, home)
