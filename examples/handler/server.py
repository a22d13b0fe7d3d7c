"""Serves handler.handle over HTTP/1.0, so that each request has a connection, and a clone, of its own."""

import json
import random
import traceback
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import handler


class Request(BaseHTTPRequestHandler):
    wbufsize = -1  # Head and body leave in one write.

    def answer(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not length.isdecimal():
            self.send_error(HTTPStatus.LENGTH_REQUIRED)
            return
        body = self.rfile.read(int(length))
        # A rewind puts Python's generator back as it was, but never the kernel's, which this draws on.
        random.seed()
        try:
            response = json.dumps(handler.handle(self.command, self.path, body)).encode() + b"\n"
        except Exception:
            traceback.print_exc()
            self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR)
            return
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(response)))
        self.end_headers()
        self.wfile.write(response)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Each byte on the serial console is an exit from the guest, so only errors are logged."""


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 8000), Request).serve_forever()
