"""`lkvm serve` against the same server in one long-lived guest, which is reached by a forwarded port."""

import contextlib
import re
import statistics
import subprocess
import time
from collections.abc import Iterator

from harness import PATIENCE, GuestError, Home
from serving import Service, exchange

from .measure import OUTPUT, now_ms, progress
from .table import Baseline, Row, row

PORT, CLONES, WARM_UPS, ROUNDS_PER_RUN, TARGET = 8000, 2, 20, 5, 1.5
WRK_CONNECTIONS, WRK_SECONDS = 4, 10
PATH = "/handler.py"
REQUEST = f"GET {PATH} HTTP/1.0\r\n\r\n".encode()
# The example, on all addresses so that a forwarded port reaches it, and with a list that does not grow.
HANDLER = (
    "import server, handler; handle = handler.handle; "
    "handler.handle = lambda *request: handler.visitors.clear() or handle(*request); "
    f"server.HTTPServer(('', {PORT}), server.Request).serve_forever()"
)
SERVERS = {
    "http.server": (f'python3 -c "{HANDLER}"', b'"random"'),
    "lighttpd": ("lighttpd -D -f lighttpd.conf", b"def handle"),
}


def latency_ms(port: int, mark: bytes) -> float:
    start = now_ms()
    response = exchange(port, REQUEST)
    elapsed = now_ms() - start
    if mark not in response:
        raise GuestError(f"port {port} answered {response!r}")
    return elapsed


def answers(port: int) -> bool:
    with contextlib.suppress(OSError):
        return bool(exchange(port, REQUEST))
    return False


def wrk(port: int) -> tuple[float, float]:
    """Returns requests a second, and the p99 in milliseconds. Each request has a connection of its own."""
    argv = [
        "wrk",
        "-t1",
        f"-c{WRK_CONNECTIONS}",
        f"-d{WRK_SECONDS}",
        f"--timeout={PATIENCE:.0f}",
        "--latency",
    ]
    argv += ["-H", "Connection: close", f"http://127.0.0.1:{port}{PATH}"]
    report = subprocess.run(argv, check=True, capture_output=True, text=True).stdout
    rate = re.search(r"Requests/sec:\s*(\S+)", report)
    p99 = re.search(r"99%\s*([\d.]+)(us|ms|s)\b", report)
    if not rate or not p99 or "Socket errors" in report or "Non-2xx" in report:
        raise GuestError(f"wrk saw failures:\n{report}")
    return float(rate[1]), float(p99[1]) * {"us": 0.001, "ms": 1, "s": 1000}[p99[2]]


def compare(home: Home, label: str, command: str, mark: bytes, runs: int) -> Iterator[Row]:
    guest = ("-d", f"{OUTPUT / 'serve.ext4'},cow", "-p", f"quiet -- {command}")
    (home.path / "request").write_bytes(REQUEST)
    warm_ups = ("--warm-up", home.path / "request") * WARM_UPS
    flags = ("--guest-port", PORT, "--concurrency", CLONES, "--ready-timeout", 300, *warm_ups)
    service = Service(home, *flags, *guest).await_boot()
    plain = home.run(*guest, "--network", f"mode=user,forward={PORT}").info()["forwards"][0]["host_port"]
    service.until(lambda: answers(plain))
    samples: dict[int, list[float]] = {service.port: [], plain: []}
    for _ in progress(range(WARM_UPS + ROUNDS_PER_RUN * runs), label):
        for port, times in samples.items():
            service.await_metric("clones{state=ready}", CLONES)
            time.sleep(0.05)
            times.append(latency_ms(port, mark))
    served, usual = (times[WARM_UPS:] for times in samples.values())
    name = "long-lived guest"
    yield row(f"serve {label}, low load", served, Baseline(name, statistics.median(usual)), TARGET)
    (usual_rate, usual_p99), (rate, p99) = wrk(plain), wrk(service.port)
    yield row(f"serve {label}, peak throughput", [rate], Baseline(name, usual_rate), unit="requests/s")
    yield row(f"serve {label}, p99 at peak", [p99], Baseline(name, usual_p99))
    service.process.terminate()
    service.process.wait(PATIENCE)


def run(runs: int) -> Iterator[Row]:
    for label, (command, mark) in SERVERS.items():
        with Home() as home:
            yield from compare(home, label, command, mark, runs)
