"""The clients against a stand-in for kvmtool's control socket, and against what others leave in HOME."""

import json
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE
from puppet_guest import USAGE, files, message, refused, states

HEADER = "   PID NAME                 STATE\n" + "-" * 36 + "\n"


@pytest.fixture
def listener(home):
    home.state.mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(home.state / "old.sock"))
        listener.listen()
        listener.settimeout(PATIENCE)
        yield listener


def serve_once(listener, replies):
    """Returns the bytes that one client sent. Like kvmtool, it ends on a stop."""
    heard = b""
    with listener.accept()[0] as connection, connection.makefile("rb") as stream:
        while header := stream.read(8):
            kind, size = struct.unpack("<II", header)
            heard += header + stream.read(size)
            if kind in replies:
                connection.sendall(replies[kind])
            if kind in (6, 256):
                break
    return heard


@pytest.mark.parametrize(
    ("words", "state", "sent", "printed"),
    [
        ("list", 1, [7, 8], HEADER + "  321 old                  paused\n"),
        ("pause -n old", 0, [8, 4, 8], "Guest old paused\n"),
        ("resume -n old", 1, [8, 5, 8], "Guest old resumed\n"),
        ("stop -n old", 0, [6], ""),
    ],
)
def test_clients_send_kvmtools_bytes(home, listener, words, state, sent, printed):
    with ThreadPoolExecutor() as pool:
        heard = pool.submit(serve_once, listener, {7: struct.pack("<i", 321), 8: struct.pack("<i", state)})
        assert home.lkvm(*words.split()).stdout == printed
        assert heard.result() == b"".join(map(message, sent))
    listener.close()


@pytest.mark.parametrize(
    ("reply", "saying"),
    [
        (b"", "ended before it answered"),
        (message(256, b"{}")[:-1], "ended before it answered"),
        (message(256, b"junk"), "makes no sense"),
        (message(3, b"{}"), "makes no sense"),
        (struct.pack("<II", 256, 2**32 - 1), "makes no sense"),
        (message(256, rb'{"error": "one\ntwo\u001b"}'), r"one\?two\?"),
    ],
)
def test_bad_reply_to_a_fork(home, listener, reply, saying):
    with ThreadPoolExecutor() as pool:
        pool.submit(serve_once, listener, {256: reply})
        refused(home, "fork", "-n", "old", saying=saying)
    listener.close()


@pytest.mark.parametrize(
    ("words", "refusal"),
    [
        ("fork --network none", "a fork takes a string name: 1 object item(s) left unpacked: network"),
        ("forward 80", "the request must be an object whose op is fork, template or pool"),
        ("timeout --extend 5", "the request must be an object whose op is fork, template or pool"),
    ],
)
def test_vm_of_an_older_release_is_named_as_the_cause(home, listener, words, refusal):
    with ThreadPoolExecutor() as pool:
        pool.submit(serve_once, listener, {256: message(256, json.dumps({"error": refusal}).encode())})
        refused(home, *words.split(), "-n", "old", saying="started by an older lkvm")
    listener.close()


def test_fork_sends_its_restrictions_as_one_request(home, listener):
    flags = "--c 2 --network none --network allow=10.0.0.1 --clone-memory 1G --clone-cpu 0.5"
    with ThreadPoolExecutor() as pool:
        heard = pool.submit(serve_once, listener, {})
        refused(home, "fork", "-n", "old", *flags.split(), saying="ended before")
        restrictions = {"network": "none,allow=10.0.0.1", "memory": 1 << 30, "cpu": 0.5}
        assert json.loads(heard.result()[8:]) == {"op": "fork", "count": 2, "detach": False, **restrictions}
    listener.close()


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        ("forward -n vm", "HOSTPORT"),
        ("forward -n vm 80:65536", "from 1 to 65535"),
        ("timeout -n vm --set 0", "above 0"),
        ("timeout -n vm --set 1 --extend 1", "either"),
        ("fork -n vm --clone-cpu 0", "cores from 0.01"),
        ("list --tree --json", "give one"),
        ("top --delay nan", "above 0"),
    ],
)
def test_bad_use_of_settings_and_views(home, words, saying):
    refused(home, *words.split(), saying=saying, status=USAGE)


def test_vm_that_does_not_answer_is_listed_as_such(home, listener):
    assert states(home) == {"old": "unresponsive"}
    listener.close()


@pytest.mark.parametrize("words", ["list", "pause --all", "resume --all", "stop --all"])
def test_stale_socket_is_deleted_in_silence(home, listener, words):
    listener.close()
    result = home.lkvm(*words.split())
    assert result.stdout.removeprefix(HEADER) + result.stderr == ""
    assert files(home) == set()


@pytest.mark.parametrize("words", ["list", "pause --all", "stop --all"])
def test_file_that_no_vm_could_own_is_passed_over(home, words):
    home.state.mkdir()
    (home.state / ".hidden.sock").touch()
    result = home.lkvm(*words.split())
    assert result.stdout.removeprefix(HEADER) + result.stderr == ""


def test_root_file_systems_are_listed_as_shut_off(home):
    (home.state / "default").mkdir(parents=True)
    row = "      default              shut off\n"
    assert home.lkvm("list").stdout == home.lkvm("list", "-r").stdout == HEADER + row
    assert home.lkvm("list", "-i").stdout == HEADER
    assert home.list() == [{"name": "default", "pid": None, "state": "shut off", "source": None}]


@pytest.mark.parametrize("content", [b"", b"junk" * 500])
def test_damaged_record(home, content):
    home.state.mkdir()
    (home.state / "vm.record").write_bytes(content)
    assert home.list("--ended") == []
    for command in ("wait", "logs", "console"):
        refused(home, command, "-n", "vm", saying="damaged; delete it")
