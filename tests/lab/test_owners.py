"""A keeper ends the VMs of a client that has gone, and trees that a client names."""

import os
import signal
import socket
import struct
from subprocess import PIPE

import pytest
from harness import PATIENCE, GuestError
from puppet_guest import SMALL, answers, refused, start, states, until

SET_TOKEN, OWN, KEEP, STOP_TREE = 1, 2, 3, 4


def tell(connection, kind, serial=0, argument=0):
    connection.sendall(struct.pack("<IIQ", kind, serial, argument))


def connect(home):
    [path] = home.state.glob(".*.keeper")
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(PATIENCE)
    connection.connect(str(path))
    return connection


def leave(connection):
    connection.shutdown(socket.SHUT_WR)
    assert connection.recv(1) == b""


def test_owner_takes_its_clones_and_theirs_but_not_what_it_keeps(home):
    source = start(home, name="source")
    with connect(home) as owner:
        tell(owner, SET_TOKEN, argument=77)
        middle = source.fork(name="middle", owner=77)  # serial 1
        kept = middle.fork(name="kept")  # 2
        kept.fork(name="below-kept")
        kept.fork(name="owned-again")  # 4
        middle.template(name="frozen").fork(name="leaf")
        source.fork(name="anothers")
        middle.stop()
        tell(owner, KEEP, 2)
        tell(owner, OWN, 4)
        leave(owner)
    assert set(states(home)) == {"source", "kept", "below-kept", "anothers"}
    assert {vm["reason"] for vm in home.list("--ended")} == {"stopped"}
    with pytest.raises(GuestError, match="owner has gone"):
        source.fork(owner=77)


def test_owner_of_a_boot_takes_a_guest_that_keeps_forking(home):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        flags = ("--max-clones", 4, "--owner-fd", theirs.fileno())
        bomb = home.run(*SMALL, *flags, pass_fds=[theirs.fileno()])
        bomb.expect("ready\n")
        bomb.send("1b")
        bomb.expect("Fork failed")
        leave(ours)
    assert not states(home) and not list(home.state.glob(".*.keeper"))


def test_boot_is_refused_without_a_live_owner(home):
    ours, theirs = socket.socketpair()
    ours.close()
    with theirs:
        fd = theirs.fileno()
        result = home.lkvm("run", *SMALL, "--owner-fd", fd, pass_fds=[fd], check=False)
    assert result.returncode == 128 and "owner has gone" in result.stderr
    refused(home, "run", *SMALL, "--owner-fd", 99, status=129, saying="stream socket pair")


def test_message_in_pieces_is_obeyed_and_nonsense_ends_only_its_connection(home):
    source = start(home, name="source")
    source.fork(name="branch").fork(name="leaf")
    with connect(home) as client:
        for byte in struct.pack("<IIQ", STOP_TREE, 1, 2):
            client.sendall(bytes([byte]))
        until(lambda: set(states(home)) == {"source", "leaf"})
        tell(client, STOP_TREE, 2**32 - 1)
        tell(client, 99)
        assert client.recv(1) == b""
    assert answers(source)


def test_tree_is_stopped_without_its_keeper(home):
    source = start(home, name="source")
    source.fork().fork()
    with connect(home) as client:
        keeper, _, _ = struct.unpack("iII", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        tell(client, SET_TOKEN, argument=1)
        os.kill(keeper, signal.SIGKILL)
    home.lkvm("stop", "-n", "source", "--tree")
    assert not states(home)


def test_marks_of_ended_trees_make_room_and_the_others_hold(home):
    source = start(home, name="source")
    with connect(home) as owner:
        tell(owner, SET_TOKEN, argument=77)
        middle = source.fork(owner=77)  # serial 1
        middle.fork(name="owned")
        kept = middle.fork()  # 3
        kept.fork(name="below-kept")
        tell(owner, KEEP, 3)
        middle.stop()
        kept.stop()
        source.fork_many(66, owner=77)  # more than the keeper has room for at first
        leave(owner)
    assert set(states(home)) == {"source", "below-kept"}


def test_tree_that_was_told_to_stop_is_still_its_owners(home):
    source = start(home, name="source")
    with connect(home) as owner:
        tell(owner, SET_TOKEN, argument=77)
        source.fork(owner=77).fork(name="spared")
        tell(owner, STOP_TREE, 1, 2)
        until(lambda: set(states(home)) == {"source", "spared"})
        leave(owner)
    assert set(states(home)) == {"source"}


def hide_keeper(home):
    """The family is then like one that an earlier release started."""
    [path] = home.state.glob(".*.keeper")
    path.unlink()


@pytest.mark.parametrize("spare", [False, True])
def test_guest_that_keeps_forking_is_stopped_though_its_keeper_does_not_listen(home, spare):
    bomb = start(home, "--max-clones", 4, name="bomb")
    hide_keeper(home)
    bomb.send("1b")
    bomb.expect("Fork failed")
    home.lkvm("stop", "-n", "bomb", "--tree", *(["--except", "bomb"] if spare else []))
    assert states(home).get("bomb") == "running" if spare else not states(home)


def test_throwaway_clone_ends_with_its_client_though_its_keeper_does_not_listen(home):
    source = home.boot("-m", 128)
    hide_keeper(home)
    home.lkvm("exec", "-n", source.name, "--fork", "--", "fork", "2")
    until(lambda: set(states(home)) == {source.name})
    client = home.spawn("exec", "-n", source.name, "--fork", "--", "sh", "-c", "echo; sleep 999", stdout=PIPE)
    client.stdout.readline()
    client.kill()
    until(lambda: set(states(home)) == {source.name})
