"""Buildah with a store of its own, and a registry on loopback."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path


def own_store(folder):
    """Returns the variables for it. They need no overlay or runtime, which a CI job may lack."""
    settings = folder / "storage.conf"
    settings.write_text(
        f'[storage]\ndriver = "vfs"\nrunroot = "{folder}/run"\ngraphroot = "{folder}/graph"\n'
    )
    return {"CONTAINERS_STORAGE_CONF": str(settings), "BUILDAH_ISOLATION": "chroot"}


def busybox_context(folder, dockerfile, name="Dockerfile"):
    """Writes a Dockerfile that starts from BusyBox, with an account for app."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy("/bin/busybox", folder)
    (folder / "passwd").write_text("root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/home/app:/bin/sh\n")
    start = "FROM scratch AS bare\nCOPY busybox /bin/\nCOPY passwd /etc/\n"
    (folder / name).write_text(f'{start}RUN ["/bin/busybox", "--install", "-s", "/bin"]\n{dockerfile}')
    return folder


@contextlib.contextmanager
def registry(folder):
    """Yields its address."""
    settings = folder / "registry.yml"
    storage = f"{{filesystem: {{rootdirectory: {folder}/registry}}}}"
    settings.write_text(f"version: 0.1\nstorage: {storage}\nhttp: {{addr: '127.0.0.1:0'}}\n")
    program = Path(os.environ["XDG_CACHE_HOME"], "hyperfork/docker-registry")
    log = folder / "registry.log"
    with (
        log.open("w") as output,
        subprocess.Popen([program, "serve", settings], stdout=output, stderr=output) as server,
    ):
        try:
            while not (found := re.search(r"listening on (127\.0\.0\.1:\d+)", log.read_text())):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    raise AssertionError(f"status {server.wait(0.05)}: {log.read_text()}")
            yield found[1]
        finally:
            server.kill()
