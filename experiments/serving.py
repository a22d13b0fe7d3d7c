"""Drives `lkvm serve`, for the benchmarks and the tests."""

import re
import socket
import time
from collections.abc import Callable
from typing import Any, TypeVar

from harness import PATIENCE, Argument, GuestError, Home

Value = TypeVar("Value")


class Service:
    """One `lkvm serve`, on ports of the kernel's choosing. Its Home ends it."""

    def __init__(self, home: Home, *flags: Argument, **options: Any) -> None:
        self.home = home
        self._output = home.path / f"{home.new_name()}.txt"
        with self._output.open("ab") as output:
            self.process = home.spawn(
                "serve", "--listen", 0, "--metrics", 0, *flags, stdout=output, stderr=output, **options
            )
        home.ended_first.callback(self._end)
        self._seen = 0
        self.metrics_port = int(self.expect(r"metrics are at http://127.0.0.1:(\d+)/")[1])
        self.port, self.template = 0, ""

    def _end(self) -> None:
        self.process.terminate()
        self.process.wait(PATIENCE)

    def output(self) -> str:
        return self._output.read_text(errors="replace")

    def until(self, condition: Callable[[], Value | None]) -> Value:
        deadline = time.monotonic() + 3 * PATIENCE
        while True:
            over = self.process.poll() is not None or time.monotonic() > deadline
            if value := condition():
                return value
            if over:
                raise GuestError(f"lkvm serve ended or took too long:\n{self.output()[-3000:]}")
            time.sleep(0.05)

    def expect(self, pattern: str) -> re.Match[str]:
        """Waits for a regular expression in the output that follows the last match."""
        match = self.until(lambda: re.compile(pattern).search(self.output(), self._seen))
        self._seen = match.end()
        return match

    def await_boot(self) -> "Service":
        match = self.expect(r"serving on \S+:(\d+) from '(.*)'\n")
        self.port, self.template = int(match[1]), match[2]
        return self

    def connect(self) -> socket.socket:
        return connect(self.port)

    def metrics(self) -> dict[str, float]:
        """By name and labels, without the prefix and the quotes: `clones{state=ready}`."""
        page = exchange(self.metrics_port, b"GET /metrics HTTP/1.0\r\n\r\n").decode().replace('"', "")
        return {name: float(value) for name, value in re.findall(r"^lkvm_serve_(\S+) (\S+)$", page, re.M)}

    def await_metric(self, name: str, value: float) -> None:
        self.until(lambda: self.metrics()[name] == value)


def connect(port: int) -> socket.socket:
    connection = socket.socket()
    try:
        connection.settimeout(PATIENCE)
        connection.connect(("127.0.0.1", port))
    except OSError:
        connection.close()
        raise
    return connection


def read_all(connection: socket.socket) -> bytes:
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def exchange(port: int, request: bytes) -> bytes:
    """Sends a request on a new connection, and reads until the server closes it."""
    with connect(port) as connection:
        connection.sendall(request)
        return read_all(connection)
