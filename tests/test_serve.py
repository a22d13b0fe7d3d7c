"""How lkvm serve treats connections, signals and failures. The guests' part is in lab/test_serve.py."""

import errno
import os
import random
import signal
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_client import DATA, ERROR, MAX_FRAME, READY, frame
from harness import PATIENCE
from puppet_guest import until
from serve_world import World, ask, finish
from serving import connect, exchange, read_all


@pytest.fixture
def world(home):
    with World(home) as world:
        yield world


def assert_reset(client):
    with client, pytest.raises(ConnectionResetError):
        client.recv(1)


def abort(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def send_and_shut(connection, data):
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)


def test_bytes_cross_both_ways_at_once(world):
    service = world.serve()
    up, down = (random.Random(seed).randbytes(20 << 20) for seed in (1, 2))
    client, server = world.call(service)
    with client, server, ThreadPoolExecutor(3) as pool:
        pool.submit(send_and_shut, client, up)
        pool.submit(send_and_shut, server, down)
        received = pool.submit(read_all, server)
        assert read_all(client) == down and received.result() == up
    service.await_metric("rewind_seconds_count", 1)
    metrics = service.metrics()
    assert metrics["connections_total{outcome=served}"] == metrics["wait_seconds_bucket{le=+Inf}"] == 1
    assert metrics["reset_pages_total"] == 7 and metrics["clones{state=ready}"] == 1


@pytest.mark.parametrize("order", [1, -1])
def test_either_side_may_close_its_half_first(world, order):
    first, second = world.call(world.serve())[::order]
    with first, second:
        send_and_shut(first, b"first")
        assert read_all(second) == b"first"
        send_and_shut(second, b"second")
        assert read_all(first) == b"second"


def test_a_server_that_speaks_first_on_ipv6_loopback_is_waited_for(home):
    with World(home, "::1") as world:
        service = world.start()
        service.until(world.live)
        world.listener.listen()
        world.listener.settimeout(PATIENCE)
        with world.listener.accept()[0] as probed:
            probed.sendall(b"220 hello")
            with service.await_boot().connect() as client:
                finish(client, world.listener.accept()[0])


def test_the_queue_is_served_in_order_and_refuses_when_full(world):
    service = world.serve("--concurrency", 2, "--queue", 2)
    busy = [world.call(service) for _ in range(2)]
    waiting = [ask(service) for _ in range(2)]
    with pytest.raises(ConnectionResetError):
        exchange(service.port, b"")
    metrics = service.metrics()
    assert metrics["queued"] == metrics["clones{state=busy}"] == 2
    assert metrics["connections_total{outcome=queue_full}"] == 1 and world.calls.empty()
    finish(*busy[0])
    for client in waiting:
        finish(client, world.answer())
    finish(*busy[1])


def test_a_client_that_does_not_read_delays_no_other_and_holds_its_clone(world):
    service = world.serve("--concurrency", 2)
    slow, server = world.call(service)
    with slow, server, ThreadPoolExecutor() as pool:
        pool.submit(send_and_shut, server, bytes(64 << 20))
        for _ in range(3):
            world.round_trip(service)
        service.await_metric("rewind_seconds_count", 3)
        assert service.metrics()["clones{state=busy}"] == 1
        assert len(read_all(slow)) == 64 << 20


def test_the_time_limit_bounds_a_connection_and_a_wait(world):
    service = world.serve("--time-limit", 0.5)
    clone = world.live()[f"{service.template}-1"]
    os.kill(clone, signal.SIGSTOP)
    for client in [service.connect(), service.connect()]:
        assert_reset(client)
    os.kill(clone, signal.SIGCONT)
    service.await_metric("clones{state=ready}", 1)
    metrics = service.metrics()
    assert metrics["connections_total{outcome=time_limit}"] == 1
    assert metrics["connections_total{outcome=queue_time_limit}"] == 1


def test_a_reset_from_either_side_frees_the_clone(world):
    service = world.serve()
    client, server = world.call(service)
    abort(client)
    service.await_metric("connections_total{outcome=client_left}", 1)
    client, server = world.call(service)
    server.sendall(b"413")
    abort(server)
    assert client.recv(3, socket.MSG_WAITALL) == b"413"
    assert_reset(client)
    world.round_trip(service)


def test_a_clone_that_dies_resets_its_client_and_is_replaced(world):
    service = world.serve()
    client, server = world.call(service)
    server.sendall(b"x")
    assert client.recv(1) == b"x"
    os.kill(world.live()[f"{service.template}-1"], signal.SIGKILL)
    assert_reset(client)
    world.round_trip(service)
    os.kill(world.live()[f"{service.template}-2"], signal.SIGKILL)
    service.await_metric("clones_replaced_total{reason=ended}", 2)
    world.round_trip(service)


def test_a_clone_that_stalls_is_killed_and_delays_no_other(world):
    service = world.serve("--concurrency", 2, "--ready-timeout", 5)
    calls = [world.call(service) for _ in range(2)]
    name = f"{service.template}-1"
    os.kill(world.live()[name], signal.SIGSTOP)
    for client, _ in calls:
        abort(client)
    world.round_trip(service)
    service.expect(f"'{name}' did not rewind within --ready-timeout")
    service.await_metric("clones{state=ready}", 2)
    service.until(lambda: name not in world.live())


def test_a_clone_that_hangs_in_its_hooks_is_replaced(world):
    service = world.serve("--ready-timeout", 5)
    client, _ = world.call(service)
    world.agent.send_signal(signal.SIGSTOP)
    abort(client)
    service.expect("did not get through its hooks")
    world.agent.send_signal(signal.SIGCONT)
    world.round_trip(service)
    assert f"{service.template}-1" not in world.live()


def test_failed_resets_and_forks_are_told_and_few_records_are_kept(world):
    service = world.serve()
    world.order("no-reset").touch()
    for _ in range(105):
        world.round_trip(service)
    service.expect(f"cannot rewind '{service.template}-105': as ordered")
    service.await_metric("clones{state=ready}", 1)
    kept = {path.stem.removeprefix(f"{service.template}-") for path in world.home.state.glob("*-1-*.record")}
    assert kept >= {"105", "6"} and "5" not in kept
    world.order("no-fork").touch()
    world.round_trip(service)
    service.expect("cannot clone .*: as ordered")
    world.order("no-fork").unlink()
    world.round_trip(service)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (frame(ERROR, struct.pack("<I", errno.ECANCELED) + b'a hook\n\x1b"} 1'), r'a hook\?\?"} 1\n'),
        (frame(DATA, b"early"), "makes no sense"),
        (frame(READY) + frame(DATA, b"for the next client"), "spoke out of turn"),
        (struct.pack("<II", READY, MAX_FRAME + 1), "makes no sense"),
    ],
)
def test_a_clone_whose_agent_is_not_ready_gets_no_connection(world, words, said):
    service = world.serve()
    world.order("agent-says").write_bytes(words)
    world.round_trip(service)
    service.expect(said)
    client = ask(service)
    world.order("agent-says").unlink()
    finish(client, world.answer())
    assert service.metrics()["clones_replaced_total{reason=failed}"] >= 1
    assert b"hook" not in exchange(service.metrics_port, b"GET /metrics HTTP/1.0\r\n\r\n")


def test_a_dead_template_is_booted_anew_while_its_clones_serve(world):
    service = world.serve()
    old = service.template
    call = world.call(service)
    os.kill(world.live()[old], signal.SIGKILL)
    service.expect(f"the template '{old}' has ended")
    assert service.await_boot().template != old
    world.round_trip(service)
    finish(*call)


def test_it_exits_when_nothing_is_left_to_serve_from(world):
    service = world.serve()
    world.order("no-boot").touch()
    for pid in world.live().values():
        os.kill(pid, signal.SIGKILL)
    assert service.process.wait(PATIENCE) == 128 and "ended with status 70" in service.output()


def test_a_reload_lets_old_connections_finish(world):
    service = world.serve()
    old = service.template
    call, waiting = world.call(service), ask(service)
    world.order("no-boot").touch()
    service.process.send_signal(signal.SIGHUP)
    service.expect(f"'{old}' serves on, since the new boot failed: .* status 70")
    world.order("no-boot").unlink()
    service.process.send_signal(signal.SIGHUP)
    new = service.await_boot().template
    finish(waiting, world.answer())
    finish(*call)
    service.until(lambda: set(world.live()) == {new, f"{new}-1"})
    metrics = service.metrics()
    assert (metrics["boots_total"], metrics["failed_boots_total"]) == (2, 1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_drain_serves_the_open_and_the_waiting(world, number):
    service = world.serve()
    call, waiting = world.call(service), ask(service)
    service.process.send_signal(number)
    service.expect("finishing the open connections")
    with pytest.raises(ConnectionRefusedError):
        connect(service.port)
    finish(*call)
    finish(waiting, world.answer())
    assert service.process.wait(PATIENCE) == 0 and not world.live()


def test_a_second_signal_does_not_wait(world):
    service = world.serve()
    client, _ = world.call(service)
    service.process.terminate()
    service.expect("signal again")
    service.process.terminate()
    assert service.process.wait(PATIENCE) == 128 + signal.SIGTERM
    assert_reset(client)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_vm_outlives_a_server_that_ends_during_the_boot(world, number):
    service = world.start()
    service.until(world.live)
    service.process.send_signal(number)
    assert service.process.wait(PATIENCE) == (0 if number == signal.SIGTERM else -number)
    until(lambda: not world.live())


def test_reply_of_over_64_kib_is_refused(world):
    service = world.serve()
    world.order("huge-reply").touch()
    world.round_trip(service)
    service.expect("makes no sense")


def test_strangers_pid_in_a_reply_is_never_killed(world):
    service = world.serve()
    with subprocess.Popen(["sleep", "999"], start_new_session=True) as stranger:
        world.order("stranger").write_text(str(stranger.pid))
        world.order("no-reset").touch()
        world.round_trip(service)
        try:
            service.expect("gave a pid that is not its own")
            assert stranger.poll() is None
        finally:
            stranger.kill()
