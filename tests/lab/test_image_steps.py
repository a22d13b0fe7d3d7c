"""A recipe's steps, which the builder runs in a VM. test_image_debian.py has the real dpkg, apt and pip."""

import os
import stat
from pathlib import Path

import pytest
from image_inputs import capable, entry, program, symlink, tar
from image_workshop import command_of, e2fsprogs, read_cpio
from net_world import GATEWAY, TcpServer, own_network, serving

LONG_NAME = "n" * 200
CHANGES = rf"""
cat /app/needs >/copy; ln /copy /again; ln -s {LONG_NAME} /{LONG_NAME}.link; mkfifo /pipe
id -u app >/uid; echo "$GREETING" >here; chown 5:6 here; chmod 4750 here
rm /old/gone; rm -r /old/folder; mkdir /old/folder; touch "/old/folder/$(printf 'new \377')"
touch /bin/ping; unshare -U true; nc {GATEWAY} $PORT </dev/null >/fetched
(trap 'echo stopped >/server; exit' TERM; touch /server; while sleep 1; do :; done) &
until [ -e /server ]; do :; done; echo said aloud
"""


@pytest.fixture
def build(home, tmp_path):
    """Builds a recipe on a root with BusyBox."""
    root = [program("bin/busybox", Path("/bin/busybox").read_bytes()), symlink("bin/sh", "busybox")]
    root += [capable("bin/ping"), entry("old/gone"), entry("old/stays"), entry("old/folder/hidden")]
    (tmp_path / "root.tar").write_bytes(tar(*root))

    def run(recipe, *flags, **options):
        (tmp_path / "r.toml").write_text(f'from = "root.tar"\n{recipe}')
        env = home.env | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        options |= {"cwd": tmp_path, "env": env, "timeout": 600}
        return home.lkvm("image", "build", "r.toml", "--mem", 256, *flags, **options)

    return run


def test_steps_are_kept_and_repeat_only_for_files_that_they_looked_at(build, home, tmp_path):
    def write(**files):
        for name, text in files.items():
            (tmp_path / "app" / name).write_text(text)

    (tmp_path / "app/deep").mkdir(parents=True)
    write(needs="one\n", measured="123", main="first")
    with own_network(), serving(TcpServer, ("127.0.0.1", 0), lambda peer, _: peer.sendall(b"hello")) as port:
        recipe = f"run = ['''{CHANGES}''', 'stat -c %s /app/measured >/size; cat /again >>/size']\n"
        recipe += f'env = {{ GREETING = "$(hi)", PORT = "{port}" }}\nuser = "app"\nworkdir = "/work"\n'
        recipe += 'files = { "/app" = "app" }'
        said = build(recipe, "--network", "allow=127.0.0.1").stderr
    assert "said aloud\n" in said and "Exit" not in said and home.list("--run", "--ended") == []
    image = read_cpio(tmp_path / "r.cpio")
    assert [image[name].data for name in ("/size", "/fetched", "/server")] == [
        b"3\none\n",
        b"hello",
        b"stopped\n",
    ]
    here = image["/work/here"]
    assert (here.data, here.mode, here.uid, here.gid) == (b"$(hi)\n", stat.S_IFREG | 0o4750, 5, 6)
    assert image["/work"].uid == int(image["/uid"].data) == 1000 and "user=app" in command_of(image)
    assert image["/copy"].inode == image["/again"].inode and stat.S_ISFIFO(image["/pipe"].mode)
    assert image[f"/{LONG_NAME}.link"].data == LONG_NAME.encode() and image["/etc/resolv.conf"].data == b""
    odd = os.fsdecode(b"/old/folder/new \xff")
    assert [name for name in image if name.startswith("/old/")] == ["/old/folder", odd, "/old/stays"]

    write(main="second", **{"deep/added": ""})
    said = build(recipe).stderr
    assert said.count("reusing") == 2 and read_cpio(tmp_path / "r.cpio")["/app/main"].data == b"second"
    write(measured="12345")
    said = build(recipe, "-o", "r.ext4", "--free", 0).stderr
    assert said.count("reusing") == 1 and "running 'stat -c" in said
    assert e2fsprogs("debugfs", "-R", "cat /size", tmp_path / "r.ext4") == "5\none\n"
    assert "security.capability (20)" in e2fsprogs("debugfs", "-R", "ea_list /bin/ping", tmp_path / "r.ext4")


@pytest.mark.parametrize(
    ("line", "message"),
    [("(exit 3); true", "failed with status 3"), ("poweroff -f", "ended its VM before it was done")],
)
def test_step_that_does_not_finish_fails_the_build_and_is_not_kept(build, tmp_path, line, message):
    result = build(f"run = [\n{line!r}]", check=False)
    assert result.returncode == 128 and f"Fatal: r.toml:3: '{line}' {message}" in result.stderr
    assert not (tmp_path / "r.cpio").exists() and not list(tmp_path.glob("cache/*/images/steps/*/result-*"))
