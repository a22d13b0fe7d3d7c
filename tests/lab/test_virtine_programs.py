"""lkvm call on Debian's static busybox, programs from virtine-cc, and the examples."""

import base64
import http.client
import os
import signal
import subprocess

import pytest
from harness import BUILD, PATIENCE

BUSYBOX = "/bin/busybox"
EXAMPLES = BUILD / "examples"
TEXT = b"".join(b"%d line %x\n" % (number * 7919 % 1000, number) for number in range(1000))


def run(*argv, stdin=b"", **options):
    return subprocess.run(argv, input=stdin, capture_output=True, timeout=PATIENCE, **options)


def call(*arguments, **options):
    return run(BUILD / "lkvm", "call", *arguments, **options)


def outcome(result):
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize(
    "command",
    [
        "cat",
        "sort -n",
        "sha256sum",
        "gzip",
        "bzip2",
        "sed s/line/row/",
        "awk {sum+=$1}END{print(sum)}",
        "grep absent",
        "tac",
        "date +%Y",
        "sh -c exit\t9",
        "sh -c read\ta\tb;echo\t$b",
        "no-such-applet",
        "cat folder/file folder/../folder/link",
        "find folder",
        "ls -R folder",
        "tail -c 9 folder/file",
        "cat folder/absent",
        "realpath folder/link",
        "du -a folder",
        "readlink -f /dev/null",
    ],
)
def test_busybox_does_what_it_does_on_linux(command, tmp_path):
    (tmp_path / "folder/inner").mkdir(parents=True)
    (tmp_path / "folder/file").write_bytes(TEXT)
    (tmp_path / "folder/link").symlink_to("file")
    argv, options = [BUSYBOX, *command.split(" ")], {"stdin": TEXT, "cwd": tmp_path}
    assert outcome(call("--allow-read", "folder", *argv, **options)) == outcome(run(*argv, env={}, **options))


def test_writing_needs_its_own_grant(tmp_path):
    (tmp_path / "old").write_text("text")
    for command in (
        "tee new",
        "rm old",
        "mkdir made",
        "mv old new",
        "truncate -s 0 old",
        "touch old",
        "chmod 0 old",
    ):
        assert call("--allow-read", ".", BUSYBOX, *command.split(), cwd=tmp_path).returncode == 125
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old", "text")]
    for command in (
        f"mkdir -p {tmp_path}/a/b",
        "cp old a/b/copy",
        "mv a/b/copy a/new",
        "tee -a a/new",
        "rm -r old a/b",
    ):
        result = call("--allow-write", ".", BUSYBOX, *command.split(), cwd=tmp_path, stdin=b"!")
        assert result.returncode == 0, result.stderr
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "a", tmp_path / "a/new"]
    assert (tmp_path / "a/new").read_text() == "text!"


def test_modes_times_and_slashes(tmp_path):
    def status(*command):
        return call("--allow-write", ".", BUSYBOX, *command, cwd=tmp_path).returncode

    (tmp_path / "file").write_text("old")
    assert status("mv", "file", "absent/") == status("unlink", "file/") == 1
    assert status("sed", "-i", "s/old/new/", "file") == status("chmod", "4750", "file") == 0
    assert status("touch", "-d", "@1000", "file") == 0
    (path,) = tmp_path.iterdir()
    assert (path.read_text(), path.stat().st_mode, path.stat().st_mtime) == ("new", 0o100750, 1000)


def test_a_limit_on_file_sizes_is_named():
    result = run("sh", "-c", 'ulimit -f 9999; "$@"', "sh", BUILD / "lkvm", "call", BUSYBOX, "true")
    assert result.returncode == 128
    assert b"raise ulimit -f" in result.stderr


def test_each_line_is_a_call_from_the_same_state():
    script = 'BEGIN { print "started"; fflush(); n = 10 } /loop/ { while (1); } { print ++n, $0 }'
    result = call("--lines", "--timeout", "5", "busybox", "awk", script, stdin=b"a\r\n\nloop\nb")
    assert (result.returncode, result.stdout) == (124, b"started\n11 a\r\n11 \n11 b\n")
    assert b"line 3: the program timed out after 5 s" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([BUSYBOX, "cat", "/etc/passwd"], 125, b"openat is denied: /etc/passwd"),
        (["--lenient", BUSYBOX, "cat", "/etc/passwd"], 1, b"Permission denied"),
        (["--timeout", "0.5", BUSYBOX, "sleep", "999"], 124, b"timed out"),
        (["-m", "8", BUSYBOX, "dd", "bs=20M"], 137, b"memory limit"),
        ([BUSYBOX, "sh", "-c", "(exit); (exit)"], 126, b"lkvm serve"),
        ([BUSYBOX, "sh", "-c", "kill -SEGV $$"], 139, b"signal 11"),
        (["--lines", BUSYBOX, "true"], 126, b"before it read stdin"),
        (["-e", "NAME=a b", BUSYBOX, "sh", "-c", 'echo "$NAME$HOME" >&2'], 0, b"a b\n"),
    ],
)
def test_statuses(arguments, status, words):
    result = call(*arguments)
    assert result.returncode == status
    assert words in result.stderr


def test_a_closed_pipe_ends_it_quietly():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([BUILD / "lkvm", "call", BUSYBOX, "yes"], **pipes) as process:
        assert process.stdout.read(2) == b"y\n"
        process.stdout.close()
        assert (process.wait(PATIENCE), process.stderr.read()) == (128 + signal.SIGPIPE, b"")


def test_marked_functions():
    result = run(BUILD / "tests/virtine/marked", text=True, stdin="")
    assert result.stdout.splitlines() == [
        "6765",
        "1 1 0 77",
        "-4.5 40 scaled",
        "28 9",
        "AA",
        "greet you",
        "greet nobody",
        "0 OK 1",
        "0 OK 2",
        "0 OK 1",
        "0 cannot copy the arguments: Argument list too long",
        "55 1",
    ]
    reports = result.stderr.splitlines()
    assert reports[0] == "virtine misbehave: the function did not return, but exited with status 3"
    assert reports[1].startswith("virtine misbehave: openat is denied: /etc/passwd")
    assert reports[2].startswith("virtine misbehave: segmentation fault: read of 0x2 ")


@pytest.mark.parametrize("size", [0, 16384, 40001])
def test_aes_agrees_with_openssl(size):
    key, iv, plain = os.urandom(32).hex(), os.urandom(16).hex(), os.urandom(size)
    expected = run("openssl", "enc", "-aes-256-cbc", "-K", key, "-iv", iv, stdin=plain, check=True).stdout
    assert outcome(run(EXAMPLES / "aes", key, iv, stdin=plain)) == (0, expected, b"")


def test_duktape_encodes():
    words = [b"", b"a", b"ab", b"abc", "naïve ☃".encode() * 99]
    assert run(EXAMPLES / "duktape", *words).stdout.splitlines() == [base64.b64encode(word) for word in words]


def test_http_handler_is_kept_to_its_folder(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/page").write_bytes(TEXT)
    (tmp_path / "secret").write_text("secret")
    argv = [EXAMPLES / "http_server", EXAMPLES / "http_handler", tmp_path / "site"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as server:
        try:
            connection = http.client.HTTPConnection("127.0.0.1", int(server.stdout.readline()), PATIENCE)
            answers = []
            for path in "/page", "/../secret", "/absent", "/page":
                connection.request("GET", path)
                response = connection.getresponse()
                answers.append((response.status, response.read()))
        finally:
            server.kill()
    assert answers == [(200, TEXT), (403, b""), (404, b""), (200, TEXT)]


def test_a_sqlite_function_that_crashes_or_loops_fails_one_query():
    queries = "".join(f"select collatz({number});\n" for number in (27, -(10**9), 0, 6))
    result = run("sqlite3", "-cmd", f".load {EXAMPLES}/sqlite_function", stdin=queries, text=True)
    assert result.stdout == "111\n8\n"
    crash, loop = result.stderr.splitlines()
    assert "segmentation fault" in crash
    assert "timed out" in loop
