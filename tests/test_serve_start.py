"""What lkvm serve does before it serves: flags, warm-up files and the wait for the server."""

import json
import resource
import socket

import pytest
from harness import PATIENCE, receive
from serve_world import World
from serving import read_all

NEEDED = ("--listen", 0, "--guest-port", 80)
GET = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nContent-Length: 3\r\n\r\na\nb"
CHUNKED = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"


@pytest.fixture
def world(home):
    with World(home) as world:
        yield world


def warm_up(home, content, name="request"):
    (home.path / name).write_bytes(content)
    return "--warm-up", home.path / name


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        ((), 129, "give both --listen ADDRESS and --guest-port PORT"),
        ((*NEEDED, "--queue"), 129, "--queue needs a value"),
        ((*NEEDED, "--concurrency=0"), 129, "from 1 to 1024"),
        ((*NEEDED, "--time-limit", "soon"), 129, "seconds above 0"),
        ((*NEEDED, "--frobnicate"), 129, "--frobnicate is unknown"),
        ((*NEEDED, "--daemon"), 129, "leave out --daemon"),
        ((*NEEDED, "--guest-fork"), 129, "leave out --guest-fork"),
        ((*NEEDED, "--timeout", 5), 129, "use --time-limit"),
        ((*NEEDED, "--no-vsock"), 129, "leave out --no-vsock"),
        ((*NEEDED, "--max-clones", 8), 129, "above --concurrency"),
        ((*NEEDED, "--name", "x" * 25), 129, "1 to 24 bytes"),
        ((*NEEDED, "--name", "a/b"), 128, "has a slash"),
        ((*NEEDED, "--warm-up", "missing"), 128, "cannot open the warm-up file missing"),
        ((*NEEDED, "--warm-up", "."), 128, "Is a directory"),
        ((*NEEDED, "--warm-up", "/dev/zero"), 128, "too large"),
        ((*NEEDED, "--metrics", "here"), 129, "--metrics takes an address such as"),
        ((*NEEDED, "-k", "missing"), 128, "cannot open the kernel missing"),
        *[
            ((*NEEDED, "--listen", bad), 129, "an address such as")
            for bad in (":80", "::1", "65536", "", "a:")
        ],
    ],
)
def test_a_bad_flag_is_named(home, flags, status, said):
    result = home.lkvm("serve", *flags, check=False)
    assert result.returncode == status and said in result.stderr


def test_the_help_lists_the_flags(home):
    assert "--guest-port PORT" in home.lkvm("help", "serve", check=False).stdout


def test_an_address_in_use_is_named(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = home.lkvm("serve", *NEEDED, "--listen", address, check=False)
    assert result.returncode == 128 and f"cannot listen on {address}: Address already in use" in result.stderr


def test_too_few_descriptors_are_found_out_at_once(home):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    assert "raise ulimit -n" in home.lkvm("serve", *NEEDED, check=False, preexec_fn=limit).stderr


def test_run_gets_the_other_flags_and_never_writes_an_image(world):
    folder = world.home.path
    disk = folder / "a b.img"
    disk.touch()
    given = ["-d", f"{disk}", f"-d{disk},direct", f"--disk={disk},ro", "-d", f"{folder}", "-p", f"{disk}"]
    service = world.serve(*given[:3], "--name=web", *given[3:], "--listen", "[::1]:0")
    passed = json.loads(world.order("run-flags").read_text())
    assert passed[-len(given) :] == ["-d", f"{disk},cow", f"-d{disk},direct,cow", *given[3:]]
    assert f"on [::1]:{service.port} from 'web-{service.process.pid}-1'" in service.output()


def test_warm_ups_are_sent_in_order_as_http_needs_them_and_keep_alive_ends(world):
    cases = [
        (GET, GET),
        (b"\xef\xbb\xbf\nGET / HTTP/1.1 \nHost: a", GET),
        (b"GET / HTTP/1.1\r\nHost: a\r\n \r\n\r\n\r\n", GET),
        (b"POST / HTTP/1.1\nContent-Length: 3\n\na\nb\n", POST),
        (b"POST / HTTP/1.1\n\na\nb", POST),
        (CHUNKED, CHUNKED),
        (b"\0\xffPING\n", b"\0\xffPING\n"),
    ]
    world.listen()
    service = world.start(
        *[word for n, (saved, _) in enumerate(cases) for word in warm_up(world.home, saved, str(n))]
    )
    for _, sent in cases:
        with world.accept() as server:
            assert receive(server, len(sent)) == sent
            server.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            assert read_all(server) == b""
    world.round_trip(service.await_boot())


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "is empty"),
        (GET.decode().encode("utf-16"), "is UTF-16; save it as UTF-8"),
        (POST[:-1], "has 2 bytes, but its Content-Length is 3"),
        (POST + b"c", "has 4 bytes, but its Content-Length is 3"),
        (GET + GET, "holds several requests"),
        (CHUNKED.replace(b"\r", b""), "needs CRLF line ends"),
    ],
)
def test_a_warm_up_that_cannot_be_mended_is_refused(home, content, said):
    result = home.lkvm("serve", *NEEDED, *warm_up(home, content), check=False)
    assert result.returncode == 128 and said in result.stderr


@pytest.mark.parametrize(
    ("answers", "serves", "said"),
    [
        (
            [b"HTTP/1.0 502 Wait\r\n\r\n", b"HTTP/1.0 404 Lost\r\n\r\n"],
            True,
            "'HTTP/1.0 404 Lost', which may",
        ),
        ([b"HTTP/1.0 500 \x1bBad\r\n\r\n"], False, "with 'HTTP/1.0 500 ?Bad'; mend"),
        ([b""], False, "with ''; mend"),
    ],
)
def test_the_answer_to_a_warm_up_counts(world, answers, serves, said):
    world.listen()
    service = world.start(*warm_up(world.home, GET))
    for answer in answers:
        with world.accept() as server:
            receive(server, len(GET))
            server.sendall(answer)
    if serves:
        service.await_boot()
    else:
        assert service.process.wait(PATIENCE) == 128 and not world.live()
    assert said in service.output()


@pytest.mark.parametrize(
    ("listens", "said"), [(False, "check --guest-port"), (True, "had not finished with")]
)
def test_the_wait_for_a_server_is_bounded(world, listens, said):
    if listens:
        world.listen()
    service = world.start("--ready-timeout", 4, *warm_up(world.home, GET))
    assert service.process.wait(PATIENCE) == 128 and said in service.output() and not world.live()
