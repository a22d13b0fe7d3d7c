"""The agent's protocol, with the agent running on this machine behind a Unix socket."""

import contextlib
import errno
import os
import resource
import signal
import socket
import stat
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from agent_client import (
    DATA,
    DONE,
    ENTRY,
    EXEC,
    FILE,
    FOLDER,
    GET,
    HAND_OVER,
    LINK,
    MAX_FRAME,
    PING,
    PUT,
    READY,
    RESIZE,
    SIGNAL,
    TUNNEL,
    AgentError,
    Client,
    command,
    entry,
    frame,
    number,
)
from harness import BUILD, PATIENCE
from puppet_guest import until

PROGRAM = BUILD / "guest/overlay/bin/hyperfork-agent"
END = number(DONE, 0)


class Agent:
    def __init__(self, folder):
        self.path, self.console, self.cwd = folder / "agent", folder / "console", folder / "cwd"
        self.cwd.mkdir()
        with self.console.open("ab") as console:
            self.process = subprocess.Popen(
                [PROGRAM, "--socket", self.path], stdout=console, stderr=console, cwd=self.cwd, env={"A": "a"}
            )

    def __call__(self, request):
        return Client(self.path, request)

    def answers(self):
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return self(frame(PING)).result()[0] == 1

    def sh(self, script, **options):
        return self(command("sh", "-c", script, **options))

    def put(self, path, *frames, name=b""):
        return self(frame(PUT, path + b"\0" + name) + b"".join(frames))

    def workers(self):
        pid = self.process.pid
        return subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()


@pytest.fixture
def agent(tmp_path_factory):
    agent = Agent(tmp_path_factory.mktemp("a"))
    with agent.process:
        try:
            until(agent.answers)
            yield agent
            assert agent.answers()
            until(lambda: not agent.workers())
        finally:
            agent.process.kill()


def refusal(client):
    with pytest.raises(AgentError) as caught:
        client.result()
    assert client.read() == b""
    return caught.value


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()


def test_socket_is_private_and_never_replaces_a_file(agent):
    assert stat.S_IMODE(agent.path.stat().st_mode) == 0o600
    second = subprocess.run([PROGRAM, "--socket", agent.path], capture_output=True, text=True)
    assert second.returncode == 1 and "Address already in use" in second.stderr


def test_usage():
    result = subprocess.run([PROGRAM, "--help"], capture_output=True, text=True)
    assert result.returncode == 2 and result.stderr.startswith("usage: ")


@pytest.mark.parametrize(
    ("request_", "code", "text"),
    [
        (frame(99), errno.EOPNOTSUPP, "no request 99"),
        (frame(TUNNEL, b"80\0"), errno.EPROTO, "port has 2 bytes"),
        (frame(PING, b"x"), errno.EPROTO, "empty"),
        (struct.pack("<II", EXEC, MAX_FRAME + 1), errno.EMSGSIZE, f"limit of {MAX_FRAME}"),
        (frame(EXEC), errno.EINVAL, "no words"),
        (frame(EXEC, b"arg=true"), errno.EPROTO, "no NUL"),
        (command("true", colour="me"), errno.EINVAL, "colour=me"),
        (command("true", tty="24"), errno.EINVAL, "tty=24"),
        (command("true", tty="65536,1"), errno.EINVAL, "tty=65536"),
        (command("true", tty="1,1", detach=""), errno.EINVAL, "terminal"),
        (command("true", env="NAME"), errno.EINVAL, "'NAME'"),
        (command("true", cwd="absent"), errno.ENOENT, "cannot enter absent"),
        (command("ab\nsent"), errno.ENOENT, "cannot run ab?sent"),
        (command("absent", detach=""), errno.ENOENT, "cannot run absent"),
        (command("/"), errno.EACCES, "cannot run /"),
        (command("cat") + frame(PING), errno.EPROTO, "type 1"),
        (command("cat") + number(SIGNAL, 999), errno.EPROTO, "type 18"),
        (command("cat") + struct.pack("<II", DATA, 2**32 - 1), errno.EPROTO, "4294967295 bytes"),
        (frame(GET, b"absent"), errno.ENOENT, "cannot read absent"),
        (frame(GET, b".\0x"), errno.EINVAL, "NUL"),
        (frame(GET, b"x" * 5000), errno.ENAMETOOLONG, "cannot read"),
        (frame(GET, b"/dev/zero"), errno.EINVAL, "neither a file nor a folder"),
        (frame(PUT, b"x"), errno.EINVAL, "a NUL"),
        (frame(PUT, b".\0.."), errno.EINVAL, "plain name"),
        (frame(PUT, b"absent/x\0") + entry(FILE), errno.ENOENT, "cannot write absent/x"),
        (frame(PUT, b".\0") + entry(FILE), errno.EISDIR, "cannot write"),
        (frame(PUT, b"x\0") + frame(DATA, b"x"), errno.EPROTO, "out of place"),
        (frame(PUT, b"x\0") + frame(ENTRY, b"short"), errno.EPROTO, "cut short"),
        (frame(PUT, b"x\0") + entry(FILE, b"below"), errno.EPROTO, "top must come first"),
        (frame(PUT, b"x\0") + entry(LINK), errno.EPROTO, "malformed"),
        (frame(PUT, b"x\0") + entry(stat.S_IFIFO), errno.EINVAL, "only files"),
        (frame(HAND_OVER), errno.EINVAL, "1 to 108 bytes"),
        (frame(HAND_OVER, b"x" * 109), errno.EINVAL, "1 to 108 bytes"),
        (frame(HAND_OVER, b"absent"), errno.ENOENT, "socket absent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_request_is_refused_with_its_cause(agent, request_, code, text):
    error = refusal(agent(request_))
    assert error.code == code and text in str(error)
    assert not list(agent.cwd.iterdir())


def test_stalled_clients_delay_no_other(agent):
    request = command("echo", "late")
    stalled = {size: agent(request[:size]) for size in (0, 3, 8, 12)}
    unread = agent.sh("yes")
    assert agent.sh("echo prompt").result() == (0, b"prompt\n", b"")
    for size, client in stalled.items():
        client.sendall(request[size:])
        assert client.result() == (0, b"late\n", b"")
    unread.close()


def test_words_arrive_byte_for_byte(agent):
    words = ["", "two words", "$A", "*", "arg=x", "\n", os.fsdecode(b"\xff"), "x" * 100_000]
    output = agent(command("printf", "%s\\0", *words)).result()[1]
    assert output.split(b"\0")[:-1] == list(map(os.fsencode, words))


def test_streams_are_apart_and_the_status_is_a_shells(agent):
    assert agent.sh("echo out; echo err >&2; exit 3").result() == (3, b"out\n", b"err\n")
    assert agent.sh("kill -9 $$").result()[0] == 128 + 9


def test_environment_and_folder_change_for_one_command(agent, tmp_path):
    script = 'echo "$A,$B"; pwd'
    assert agent.sh(script, env="B=b=c", cwd=tmp_path).result()[1] == f"a,b=c\n{tmp_path}\n".encode()
    assert agent.sh(script).result()[1] == f"a,\n{agent.cwd}\n".encode()
    assert refusal(agent(command("true", env=f"PATH={tmp_path}"))).code == errno.ENOENT


def test_command_inherits_nothing_of_the_agents(agent):
    waiting = agent(b"")
    assert agent(command("ls", "/proc/self/fd")).result()[1].split() == [b"0", b"1", b"2", b"3"]
    masks = agent(command("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")).result()[1].split()[1::2]
    assert [int(mask, 16) & (2**31 - 1) for mask in masks] == [0, 0]
    assert int(agent.sh("ulimit -n").result()[1]) == resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    waiting.close()


def test_large_input_and_output_at_once(agent):
    data, client = os.urandom(MAX_FRAME), agent(command("cat"))
    with ThreadPoolExecutor() as threads:
        result = threads.submit(client.result)
        client.sendall(frame(DATA, data) * 20 + frame(DATA))
        assert result.result() == (0, data * 20, b"")


def test_half_close_ends_the_input_and_keeps_the_command(agent):
    client = agent(command("sh", "-c", "cat; sleep 0.7; echo later") + frame(DATA, b"in "))
    client.shutdown(socket.SHUT_WR)
    assert client.result() == (0, b"in later\n", b"")


def test_signal_passes_input_that_is_refused_and_output_that_is_not_read(agent):
    client = agent.sh("exec <&-; echo $$; exec yes")
    pid = int(client.until(b"\n").split()[0])
    client.sendall(frame(DATA, bytes(MAX_FRAME)) + number(SIGNAL, signal.SIGINT))
    until(lambda: not is_running(pid))
    assert client.result()[0] == 128 + signal.SIGINT


@pytest.mark.parametrize("unread", [0, 100_000])
@pytest.mark.parametrize("terminal", [{}, {"tty": "24,80"}])
def test_process_group_is_killed_when_the_client_goes(agent, unread, terminal):
    client = agent.sh("trap '' HUP TERM; stty raw -echo 2>&-; sleep 999 & echo $!; wait", **terminal)
    pid = int(client.until(b"\n"))
    client.sendall(frame(DATA, b"x" * unread))
    client.close()
    until(lambda: not is_running(pid))


def test_what_a_command_leaves_running_lives_on_and_writes_to_the_console(agent):
    assert agent.sh("mkfifo gate; (cat gate) & echo first").result() == (0, b"first\n", b"")
    (agent.cwd / "gate").write_text("afterwards")
    until(lambda: agent.console.read_text() == "afterwards")


def test_detached_command_outlives_its_client(agent):
    os.mkfifo(agent.cwd / "gate")
    assert agent.sh("cat - gate; echo err >&2", detach="").result() == (0, b"", b"")
    (agent.cwd / "gate").write_text("out ")
    until(lambda: agent.console.read_text() == "out err\n")


def test_terminal_has_a_size_an_end_of_input_and_signal_keys(agent):
    client = agent.sh("stty -echo size </dev/tty; cat; stty size >&2; exec sleep 999", tty="30,100")
    assert client.until(b"\n") == b"30 100\r\n"
    client.sendall(frame(RESIZE, struct.pack("<HH", 40, 120)) + frame(DATA, b"no newline") + frame(DATA))
    assert client.until(b"120\r\n").endswith(b"no newline40 120\r\n")
    client.sendall(frame(DATA, b"\x03"))
    assert client.result()[0] == 128 + signal.SIGINT


def test_terminal_loses_none_of_the_last_output(agent):
    assert agent(command("seq", 50_000, tty="24,80")).result()[1].split()[-2:] == [b"49999", b"50000"]


def test_tree_survives_the_round_trip(agent):
    data = os.urandom(MAX_FRAME)
    tree = {
        b"": [stat.S_IFDIR | 0o750, 10**9 + 1, b""],
        b"empty": [stat.S_IFREG | 0o400, 2 * 10**9, b""],
        b"link": [LINK, 3 * 10**9, b"../nowhere"],
        b"sealed": [stat.S_IFDIR | 0o500, 4 * 10**9, b""],
        b"sealed/..\xff\n": [stat.S_IFREG | 0o4755, 5 * 10**9 + 5, data * 3],
    }
    client = agent.put(b"tree")
    for path, (mode, time, content) in tree.items():
        client.sendall(entry(mode, path + (b"\0" + content if mode == LINK else b""), *divmod(time, 10**9)))
        client.sendall(frame(DATA, data) * (len(content) // len(data)))
    client.sendall(END)
    assert client.result()[0] == 0
    (agent.cwd / "alias").symlink_to("tree")
    for top in (b"tree", b"tree/", b"alias"):
        assert list(agent(frame(GET, top)).entries().items()) == list(tree.items())


def test_get_passes_over_pipes_and_reads_files_that_claim_no_size(agent):
    os.mkfifo(agent.cwd / "pipe")
    assert list(agent(frame(GET, b".")).entries()) == [b""]
    assert agent(frame(GET, b"/proc/version")).entries()[b""][2] == Path("/proc/version").read_bytes()


def test_put_uses_the_name_only_in_a_folder_and_follows_a_link_only_at_the_top(agent):
    (agent.cwd / "folder").mkdir()
    for link in ("link", "folder/link"):
        (agent.cwd / link).symlink_to(agent.cwd / "plain")
    for path in (b"folder", b"plain", b"link"):
        assert agent.put(path, entry(FILE), frame(DATA, path), END, name=b"name").result()[0] == 0
    assert agent.put(b"folder", entry(FOLDER), entry(FILE, b"link"), END).result()[0] == 0
    texts = [(agent.cwd / path).read_text() for path in ("folder/name", "plain", "folder/link")]
    assert texts == ["folder", "link", ""]


@pytest.mark.parametrize("path", [b"..", b"../out", b"/out", b"a//b", b"./a", b"a/", b""])
def test_put_refuses_a_path_that_is_not_below_the_top(agent, path):
    assert refusal(agent.put(b"top", entry(FOLDER), entry(FILE, path), END)).code == errno.EPROTO
    assert list(agent.cwd.rglob("*")) == [agent.cwd / "top"]


def test_put_leaves_the_mode_of_a_folder_that_exists(agent):
    (agent.cwd / "tmp").mkdir()
    (agent.cwd / "tmp").chmod(0o1777)
    assert agent.put(b"tmp", entry(FOLDER), END).result()[0] == 0
    assert stat.S_IMODE((agent.cwd / "tmp").stat().st_mode) == 0o1777


def test_put_that_is_cut_short_leaves_the_old_file(agent):
    (agent.cwd / "file").write_text("old")
    client = agent.put(b"file", entry(FILE), frame(DATA, b"new"))
    until(lambda: len(os.listdir(agent.cwd)) == 2)
    client.close()
    until(lambda: os.listdir(agent.cwd) == ["file"])
    assert (agent.cwd / "file").read_text() == "old"


def test_hand_over_passes_unread_bytes_and_waits_for_a_busy_program(agent):
    with socket.create_server(str(agent.cwd / "s"), family=socket.AF_UNIX, backlog=0) as program:
        program.settimeout(PATIENCE)
        clients = [agent(frame(HAND_OVER, b"s") + b"%d" % n) for n in range(4)]
        assert agent.answers()
        for _ in clients:
            with program.accept()[0] as courier:
                _, [fd], _, _ = socket.recv_fds(courier, 1, 1)
            assert os.get_blocking(fd)
            os.write(fd, b"got " + os.read(fd, 9))
            os.close(fd)
    assert [client.read() for client in clients] == [b"got %d" % n for n in range(4)]


def test_a_tunnel_connects_at_its_first_byte_and_eight_may_be_open(agent):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        request = frame(TUNNEL, struct.pack("<H", unheard.getsockname()[1]))
        clients = [agent(request) for _ in range(8)]
        assert [client.frame() for client in clients] == [(READY, b"")] * 8
        with pytest.raises(AgentError, match="8 tunnels already"):
            agent(request).result()
        clients.pop().close()
        assert agent(request).frame() == (READY, b"")
        clients[0].sendall(b"\0")
        with pytest.raises(AgentError, match="Connection refused"):
            clients[0].result()
