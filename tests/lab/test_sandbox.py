"""`sandbox`, `setup`, and `run` with no image: guests that run the host's own programs."""

import os
import re
import subprocess

from harness import BUILD, PATIENCE

AWKWARD = [b"", b"a b", b"'\"$HOME`id`\\", b"--", b"-k", b"line\nline", b"\xff\xfe", b"x" * 5000]


def test_sandbox_passes_arguments_and_returns_the_status(home):
    program = home.path / "show"
    program.write_text('#!/bin/sh\ncat - beside\nprintf "<%s>\\n" "$@"\nexit 42\n')
    program.chmod(0o755)
    (home.path / "beside").write_text("text\n")
    words = map(os.fsdecode, AWKWARD)
    sandbox = home.spawn("sandbox", "--", "./show", *words, cwd=home.path, stdout=subprocess.PIPE)
    output = sandbox.communicate(timeout=PATIENCE)[0]
    assert (sandbox.returncode, output) == (42, b"text\n" + b"".join(b"<%s>\n" % word for word in AWKWARD))


def test_missing_command_on_a_vmlinux(home):
    result = home.lkvm("sandbox", "-k", BUILD / "guest/vmlinux", "no-such-program", check=False)
    assert result.returncode == 127
    assert "cannot run no-such-program" in result.stdout


def test_sandboxes_on_one_root_at_once(home):
    home.lkvm("setup", "box")
    job = "echo {0} >/tmp/own; touch ~/{0}; until [ -e ~/{1} ]; do sleep 0.1; done; exit $(cat /tmp/own)"
    (home.path / "script").write_text(job.format(4, 3))
    first = home.spawn("sandbox", "-d", "box", "--", "sh", "-c", job.format(3, 4))
    second = home.spawn("run", "-d", "box", "--sandbox", home.path / "script")
    assert (first.wait(PATIENCE), second.wait(PATIENCE)) == (3, 4)
    assert sorted(os.listdir(home.state / "box/virt/home")) == ["3", "4"]
    assert (home.state / "box/etc/resolv.conf").read_text() == ""


def test_run_with_no_image_shows_the_host_read_only(home):
    (home.path / "file").write_text("host's")
    home.lkvm("run", "--daemon", "--name", "vm", "-p", "quiet")

    def sh(line, *flags):
        return home.lkvm("exec", "-n", "vm", *flags, "--", "sh", "-c", line, "sh", f"/host{home.path}").stdout

    assert "Read-only" in sh(
        'mount -o remount,rw hostfs /host && grep -q "9p rw" /proc/mounts && ! (echo x >$1/file) 2>&1'
    )
    assert sh("find /host/proc /host/sys $1/.lkvm -mindepth 1; cat $1/file; echo source >~/own") == "host's"
    assert sh("echo clone >>~/own; cat ~/own", "--fork") == "source\nclone\n"
    assert re.fullmatch(r"source\nnameserver [\d.]+\n", sh("cat ~/own /etc/resolv.conf"))
    assert home.list("--rootfs") == []
