"""Runs the image builder as a user who is not root, with apt and pip pointed at local folders."""

import os
import shutil
import stat
import subprocess
import tempfile
import zipapp
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHON = "/usr/bin/python3"
NOBODY = 65534
GUEST_FILES = ("init", "overlay/bin/fork", "python/hyperfork_guest.py", "python/libhyperfork-guest.so")


@dataclass
class Entry:
    inode: int
    mode: int
    uid: int
    gid: int
    data: bytes


def read_cpio(path):
    """Returns the entries by absolute path, in the archive's order."""
    data, offset, entries = path.read_bytes(), 0, {}
    while True:
        assert data[offset : offset + 6] == b"070701"
        fields = [int(data[start : start + 8], 16) for start in range(offset + 6, offset + 110, 8)]
        end = offset + 110 + fields[11]
        name = os.fsdecode(data[offset + 110 : end - 1])
        if name == "TRAILER!!!":
            return entries
        start = end + -end % 4
        entries[f"/{name}"] = Entry(*fields[:4], data[start : start + fields[6]])
        offset = start + fields[6] + -fields[6] % 4


def e2fsprogs(*argv):
    environment = {"PATH": "/usr/sbin:/sbin:/usr/bin"}
    return subprocess.run(argv, env=environment, capture_output=True, text=True, check=True).stdout


def command_of(image):
    return image["/etc/hyperfork/command"].data.decode().split("\0")[:-1]


class Workshop:
    """A folder with the builder, stand-ins for the guest's files, a mirror, wheels and a cache."""

    def __init__(self, path):
        self.path = path
        self.mirror, self.wheels = path / "mirror", path / "wheels"
        for folder in (self.mirror, self.wheels, path / "apt", path / "tool"):
            folder.mkdir()
        self.tool = path / "tool/lkvm-image"
        zipapp.create_archive(
            ROOT / "guest-image",
            self.tool,
            main="lkvm_image.cli:main",
            filter=lambda name: name.parts[0] == "lkvm_image" and "__pycache__" not in name.parts,
        )
        for name in GUEST_FILES:
            self.write(f"tool/guest/{name}", f"# our {name}\n", 0o755)
        (path / "tool/guest/overlay/fork").symlink_to("bin/fork")
        self.use_mirror("copy")
        self.write("apt/apt.conf", f'Dir::Etc "{path}/apt";\n')
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(path),
            "APT_CONFIG": str(path / "apt/apt.conf"),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.wheels),
        }

    def add_uv(self):
        (self.path / "bin").mkdir()
        shutil.copy(ROOT / "build/venv/bin/uv", self.path / "bin")
        self.env["PATH"] = f"{self.path}/bin:{self.env['PATH']}"

    def use_mirror(self, scheme):
        """With `copy`, apt fetches files as from a remote mirror. With `file`, it reads them in place."""
        self.write("apt/sources.list", f"deb [trusted=yes] {scheme}:{self.mirror} ./\n")

    def write(self, name, content, mode=0o644):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)
        return path

    def run(self, *arguments, umask=0o022):
        identity = {}
        if os.geteuid() == 0:
            subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", self.path], check=True)
            identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        options = {"cwd": self.path, "env": self.env, "umask": umask, "timeout": 60, **identity}
        return subprocess.run([PYTHON, self.tool, *arguments], capture_output=True, text=True, **options)

    def make(self, recipe, *options, output="out.cpio", umask=0o022):
        """Builds a recipe and returns the image's path. `log` then holds the diagnostics."""
        self.write("recipe.toml", recipe)
        result = self.run("build", "recipe.toml", "-o", output, *options, umask=umask)
        self.log = result.stderr
        assert result.returncode == 0, result.stderr
        status = (self.path / output).stat()
        assert stat.S_ISREG(status.st_mode) and status.st_uid != 0
        return self.path / output

    def build(self, recipe, *options):
        return read_cpio(self.make(recipe, *options))

    def refusal(self, recipe, *options):
        """Returns the one line with which a build fails."""
        self.write("recipe.toml", recipe)
        result = self.run("build", "recipe.toml", "-o", "refused", *options)
        lines = [line for line in result.stderr.splitlines() if not line.startswith(("  Info", "  Warning"))]
        assert result.returncode == 128 and len(lines) == 1 and lines[0].startswith("  Fatal: "), (
            result.stderr
        )
        assert not (self.path / "refused").exists() and not list(self.path.glob(".lkvm-image-*"))
        return lines[0]

    def clear_cache(self):
        shutil.rmtree(self.path / ".cache")


@contextmanager
def workshop():
    """pytest's own temporary folders are closed to other users, so this makes one under /tmp."""
    with tempfile.TemporaryDirectory(prefix="lkvm-image-test-", dir="/tmp") as path:
        yield Workshop(Path(path))
