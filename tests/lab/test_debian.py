"""A whole Debian system: its stock kernel and initrd, systemd on an ext4 root, and DHCP."""

import http.server
import threading

import pytest
from harness import BUILD, PATIENCE

DEBIAN = BUILD / "tests/debian-root"
HOST = "192.168.33.1"


class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(f"{self.path}\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def port():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.long
def test_debian_boots_from_its_disk_with_a_network_and_forks(home, port):
    kernel = ("-k", DEBIAN / "vmlinuz", "-i", DEBIAN / "initrd.img", "-p", "quiet mitigations=off")
    devices = ("-d", f"{DEBIAN}/root.ext4,cow", "--network", "mode=user,allow=127.0.0.1")
    source = home.run(*kernel, *devices, "-m", 512)
    source.expect("@ready", 6 * PATIENCE)
    source.sh("/lib/systemd/systemd-networkd-wait-online -q; echo before >/root/note", 2 * PATIENCE)
    clone = source.fork()
    for vm in (clone, source):
        fetch = rf"exec 3<>/dev/tcp/{HOST}/{port}; printf 'GET /{vm.name} HTTP/1.0\r\n\r\n' >&3; cat <&3"
        vm.sh(f'bash -c "{fetch}" >>/root/note; sync; echo 1 >/proc/sys/vm/drop_caches')
        assert vm.sh("cat /root/note").split() == ["before", f"/{vm.name}"]
        vm.pause()
