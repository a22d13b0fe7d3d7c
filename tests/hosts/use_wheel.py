"""Uses each program of an installed wheel, with no lkvm on the PATH. It prints nothing if all is well."""

import shutil
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import hyperfork

LKVM = Path(sys.executable).with_name("lkvm")
assert not shutil.which("lkvm")

with hyperfork.boot("python", network="forward=80") as vm:
    vm.python("import numpy; data = numpy.arange(10)")
    assert vm.map(lambda clone, i: clone.python(f"int(data[{i}])").value, [3, 4]) == [3, 4]
    vm.exec(["sh", "-c", "echo served >/index.html; httpd -h /"])
    assert urllib.request.urlopen(f"http://127.0.0.1:{vm.host_port(80)}", timeout=60).read() == b"served\n"
    Path("busybox").write_bytes(vm.read_file("/bin/busybox"))

Path("busybox").chmod(0o755)
Path("page").write_text("built")
Path("web.toml").write_text(
    'command = ["/busybox", "httpd", "-f", "-h", "/"]\n[files]\n"/busybox" = "busybox"\n"/page" = "page"\n'
)
subprocess.run([LKVM, "image", "build", "web.toml"], check=True, capture_output=True)
assert b"bin/timer-reset\0" in Path("web.cpio").read_bytes()

with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]
argv = [
    LKVM,
    "serve",
    "--listen",
    f"127.0.0.1:{port}",
    "--guest-port",
    "80",
    "--concurrency",
    "1",
    "-i",
    "web.cpio",
]
with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as server:
    try:
        assert any(b"erving" in line for line in server.stderr)
        assert urllib.request.urlopen(f"http://127.0.0.1:{port}/page", timeout=60).read() == b"built"
    finally:
        server.terminate()
