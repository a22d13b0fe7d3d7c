"""Python's http.server, with keep-alive, a global, and a generator that only the hook reseeds."""

import os
import random
import signal
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

accesses = 0


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        global accesses
        path, _, query = self.path.partition("?")
        if path == "/act":
            output = subprocess.check_output("/www/act", env={**os.environ, "QUERY_STRING": query})
            self.reply(output.partition(b"\r\n\r\n")[2])
        else:
            self.reply(f"Total Accesses: {accesses}\nRandom: {random.random()}\n".encode())
        accesses += 1

    def do_POST(self):
        self.reply(self.rfile.read(int(self.headers["Content-Length"])))


def reseed(*_):
    random.seed()
    Path("/dev/shm/reseeded").write_text("\n")


signal.signal(signal.SIGUSR1, reseed)
os.mkfifo("/dev/shm/reseeded")
Path("/dev/shm/app.pid").write_text(str(os.getpid()))
HTTPServer(("127.0.0.1", 80), Request).serve_forever()
