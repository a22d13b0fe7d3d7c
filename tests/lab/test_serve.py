"""lkvm serve with real guests. What needs none is in tests/test_serve.py."""

import contextlib
import json
import random
import re
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
from harness import BUILD, PATIENCE, Vm
from puppet_guest import until
from serving import Service, exchange, read_all

IMAGES = BUILD / "tests/serve"
WARM_UP = BUILD.parent / "examples/handler/warm-up.http"
COMMANDS = {"python": "python3 /app.py", "lighttpd": "lighttpd -D -f /etc/lighttpd.conf"}
PLACES = ["/dev/shm/mark", "/mark", "/dev/vdb"]


def start(home, server, *flags, image=IMAGES / "servers.ext4"):
    disk, warm_up = home.path / f"{server}.img", home.path / f"{server}.http"
    disk.write_bytes(bytes(1 << 20))
    warm_up.write_text("GET /act?name HTTP/1.1\nHost: guest")
    return Service(
        home,
        *("--guest-port", 80, "--concurrency", 1, "--warm-up", warm_up, "--ready-timeout", 2 * PATIENCE),
        *("-d", image, "-d", disk, "-p", f"quiet -- {COMMANDS[server]}", *flags),
    )


@pytest.fixture(scope="module")
def services(module_home):
    """Each has one clone, so that the next request goes to the same VM."""
    started = {
        "python": start(module_home, "python", "--time-limit", 30),
        "lighttpd": start(module_home, "lighttpd", "--time-limit", 30, "--max-private", 32),
    }
    return {name: service.await_boot() for name, service in started.items()}


@pytest.fixture(params=COMMANDS)
def service(services, request):
    return services[request.param]


@contextlib.contextmanager
def one_connection(service):
    def fetch(path):
        client.request("GET", path)
        response = client.getresponse()
        body = response.read().decode()
        assert response.status == 200, body
        return body

    with contextlib.closing(HTTPConnection("127.0.0.1", service.port, timeout=PATIENCE)) as client:
        yield fetch


def get(service, path):
    with one_connection(service) as fetch:
        return fetch(path)


def clone_of(service):
    return Vm(service.home, get(service, "/act?name").strip())


def accesses(fetch):
    """lighttpd adds them up once a second."""
    return int(re.search(r"Total Accesses: (\d+)", fetch("/status?auto"))[1])


def test_a_global_a_file_and_the_disks_last_for_one_connection(service):
    name = clone_of(service).name
    for _ in range(2):
        with one_connection(service) as fetch:
            assert accesses(fetch) <= 1, "only the warm-up is remembered"
            assert (fetch("/act?mark").split(), fetch("/act?mark").split()) == ([], PLACES)
            until(lambda: accesses(fetch) > 1)
    assert clone_of(service).name == name
    assert not any(b"mark" in disk.read_bytes() for disk in service.home.path.glob("*.img"))


def test_the_hook_reseeds_before_each_connection(services):
    assert len({get(services["python"], "/").split()[-1] for _ in range(4)}) == 4


def test_a_rewound_clones_log_is_kept(services):
    service = services["python"]
    for number in range(2):
        get(service, f"/logged-{number}")
    log = service.home.lkvm("logs", "-n", clone_of(service).name).stdout
    assert re.findall(r"GET /logged-(\d) HTTP/1.1\" 200", log) == ["0", "1"]


def test_a_large_request_and_response_arrive_whole_after_a_half_close(services):
    body = random.Random(7).randbytes(1 << 20)
    with services["python"].connect() as client:
        client.sendall(b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body) + body)
        client.shutdown(1)
        assert read_all(client).partition(b"\r\n\r\n")[2] == body


def test_a_guest_can_neither_checkpoint_nor_fork(services):
    service = services["lighttpd"]
    assert get(service, "/act?checkpoint").split()[::2] == ["checkpoint", "rewind", "fork"]
    assert get(service, "/act?mark") == ""


def test_a_crash_costs_only_its_own_request_and_a_failed_hook_none(service):
    clone = clone_of(service)
    with service.connect() as crasher, service.connect() as follower:
        crasher.sendall(b"GET /act?crash HTTP/1.0\r\n\r\n")
        follower.sendall(b"GET /act?name HTTP/1.0\r\n\r\n")
        with pytest.raises(ConnectionResetError):
            read_all(crasher)
        assert read_all(follower).split()[-1].decode() == f"{service.template}-3"
    service.expect(f"in '{service.template}-2': a hook failed: /etc/hyperfork/fork.d/reseed exited with 3")
    assert clone.wait() == 70 and "Kernel panic" in clone.log()
    assert service.metrics()["clones_replaced_total{reason=ended}"] == 1


@pytest.mark.long
def test_a_hang_costs_only_its_own_request(services):
    hung = [(service, clone_of(service), service.connect()) for service in services.values()]
    for _, _, client in hung:
        client.sendall(b"GET /act?hang HTTP/1.0\r\n\r\n")
    for service, clone, client in hung:
        with client, pytest.raises(ConnectionResetError):
            read_all(client)
        assert "hanging" in clone.log() and clone_of(service).name == clone.name
        assert service.metrics()["connections_total{outcome=time_limit}"] == 1


def test_a_clone_that_has_grown_is_replaced(services):
    service = services["lighttpd"]
    with one_connection(service) as fetch:
        before = fetch("/act?name").strip()
        fetch("/act?grow")
    assert clone_of(service).name != before
    assert re.search(f"'{before}' has grown to .* past --max-private", service.output())


def test_a_reload_drops_no_request_and_a_bad_image_changes_nothing(home):
    image, draft = home.path / "root.ext4", home.path / "draft"
    image.symlink_to(IMAGES / "servers.ext4")
    service = start(home, "lighttpd", "--time-limit", PATIENCE, image=image).await_boot()
    old, names, enough = service.template, [], threading.Event()

    def keep_asking():
        while not enough.wait(0.5):
            names.append(clone_of(service).name)

    with ThreadPoolExecutor() as pool:
        asker = pool.submit(keep_asking)
        try:
            draft.write_bytes(b"QFI\xfb" + bytes(1 << 20))
            draft.replace(image)
            service.process.send_signal(signal.SIGHUP)
            service.expect(f"(?s)qcow2.*'{old}' serves on")
            shutil.copy(IMAGES / "servers.ext4", draft)
            draft.replace(image)
            service.process.send_signal(signal.SIGHUP)
            new = service.await_boot().template
            service.until(lambda: asker.done() or f"{new}-1" in names)
        finally:
            enough.set()
        asker.result()
    assert list(dict.fromkeys(names)) == [f"{old}-1", f"{new}-1"]
    service.until(lambda: {vm["name"] for vm in home.list("--run")} == {new, f"{new}-1"})
    service.process.kill()
    for name in (new, f"{new}-1"):
        assert Vm(home, name).wait() == 0


def test_the_handler_example(home):
    flags = ("--guest-port", 8000, "--warm-up", WARM_UP, "-d", IMAGES / "handler.ext4", "-p", "quiet")
    service = Service(home, *flags, "--concurrency", 2, "--ready-timeout", 2 * PATIENCE).await_boot()

    def post(number):
        response = exchange(service.port, b"POST /%d HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi" % number)
        return json.loads(response.partition(b"\r\n\r\n")[2])

    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(post, range(8)))
    assert len({answer.pop("random") for answer in answers}) == 8
    assert answers == [{"method": "POST", "visitors": ["/warm-up", f"/{n}"], "size": 2} for n in range(8)]
    service.process.terminate()
    assert service.process.wait(PATIENCE) == 0 and not home.list("--run")
