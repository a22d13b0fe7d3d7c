"""Virtines, as far as they need no KVM: bad programs, the library's files, and virtine-cc."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, LKVM

import hyperfork
from hyperfork import _virtine

PREFIX = BUILD / "virtine"
PROBE = BUILD / "tests/virtine/probe-glibc"


def run(*argv, **options):
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "not an ELF executable"),
        (b"#!/bin/sh\n", "is a script"),
        (Path("/bin/true").read_bytes(), "dynamic executable.*lkvm serve"),
        ((PREFIX / "lib/libvirtine.so.1").read_bytes(), "is it a library"),
        ((BUILD / "obj/base/fd.o").read_bytes(), "not an executable"),
        (PROBE.read_bytes()[:5000], "cut short"),
        (PROBE.read_bytes()[:18] + b"\xb7" + PROBE.read_bytes()[19:], "not for x86-64"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_run_is_refused_by_name(contents, words, tmp_path):
    (tmp_path / "program").write_bytes(contents)
    result = run(LKVM, "call", "--dev", "absent", tmp_path / "program")
    assert result.returncode == 126
    assert re.search(words, result.stderr)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 129, "name a static program"),
        (["-m", "0", PROBE], 129, "from 1 to 32768"),
        (["--timeout", "soon", PROBE], 129, "seconds above 0"),
        (["-e", "NAME", PROBE], 129, "NAME=VALUE"),
        (["no-such-program"], 126, "No such file"),
        (["/"], 126, "Is a directory"),
        (["-m", "1", PROBE], 137, "memory limit of 1 MiB"),
        (["--allow-read", PROBE, PROBE], 128, "Not a directory"),
        ([PROBE], 128, "cannot open the KVM device absent"),
    ],
)
def test_bad_arguments(arguments, status, words):
    result = run(LKVM, "call", "--dev", "absent", *arguments)
    assert result.returncode == status
    assert words in result.stderr


def test_python_refuses_before_it_needs_kvm(monkeypatch):
    monkeypatch.setenv("LKVM", str(LKVM))
    with pytest.raises(hyperfork.Unsupported, match="lkvm serve"):
        hyperfork.Function("/bin/true")
    with pytest.raises(hyperfork.BadProgram, match="No such file"):
        hyperfork.Function("absent")
    for options in {"mem": 0}, {"timeout": 0}, {"timeout": float("nan")}, {"args": ["a\0b"]}:
        with pytest.raises(ValueError):
            hyperfork.Function(PROBE, **options)


def test_pythons_structs_are_the_headers(tmp_path):
    lines = ["#include <virtine.h>"]
    for name in "grant", "policy", "options", "bytes", "result":
        kind, struct = getattr(_virtine, name.title()), f"struct virtine_{name}"
        lines.append(f"static_assert(sizeof({struct}) == {ctypes.sizeof(kind)});")
        lines += [
            f"static_assert(offsetof({struct}, {f}) == {getattr(kind, f).offset});" for f, _ in kind._fields_
        ]
    constants = [name for name in vars(_virtine) if re.fullmatch(r"(?!MOST|POINTER)[A-Z_]+", name)]
    lines += [f"static_assert(VIRTINE_{name} == {getattr(_virtine, name)});" for name in constants]
    (tmp_path / "check.cc").write_text("\n".join(lines))
    result = run(
        "clang++", "-std=c++17", "-fsyntax-only", "-Werror", "-I", PREFIX / "include", tmp_path / "check.cc"
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("library", ["libvirtine.a", "libvirtine.so.1"])
def test_the_library_exports_only_its_calls(library):
    symbols = run("nm", "--extern-only", "--defined-only", PREFIX / "lib" / library, check=True).stdout
    calls = "open", "open_fd", "call", "resume", "release", "close"
    assert set(re.findall(r" \w (\S+)", symbols)) == {f"virtine_{name}" for name in calls}


def test_the_library_has_no_global_and_loads_on_debian_11():
    symbols = run("objdump", "--syms", PREFIX / "lib/libvirtine.a", check=True).stdout
    assert re.findall(r" O \.(?:bss|data)(?!\.rel\.ro)\S*\s.*", symbols) == []
    needed = run("objdump", "--dynamic-syms", PREFIX / "lib/libvirtine.so.1", check=True).stdout
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needed))) <= 31


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("VIRTINE int f(int *p) { return *p; }", "a.c:3: 'p' has no size"),
        ("VIRTINE int f(int p[]) { return *p; }", "'p' has no size"),
        ("VIRTINE int f(char *p[2]) { return **p; }", "'p' holds pointers"),
        ("VIRTINE int f(int (*p)(void)) { return p(); }", "cannot cross"),
        ("VIRTINE int f(int n, ...) { return n; }", "cannot cross"),
        ("VIRTINE char *f(void) { return 0; }", "f returns a pointer"),
        ("VIRTINE int f(void);", "on a function's definition"),
        ("VIRTINE int n = 3;", "on a function's definition"),
        ("typedef int *P; VIRTINE int f(P p) { return *p; }", "p is a pointer with no size"),
        ("typedef int *P; VIRTINE P f(void) { return 0; }", "what f returns is a pointer"),
        ("typedef int *P; VIRTINE int f(P p[2]) { return **p; }", "an item of p is a pointer"),
        ("VIRTINE int f(void)\n{\nreturn 1;\n}\nint g(void) { return unknown; }", "a.c:7:"),
    ],
)
def test_what_cannot_cross_is_refused(code, words, tmp_path):
    (tmp_path / "a.c").write_text(f"#include <virtine.h>\n\n{code}\n")
    result = run(BUILD / "virtine-cc", "-c", "a.c", cwd=tmp_path)
    assert result.returncode == 1
    assert words in result.stderr


def test_a_mark_is_never_ignored_by_a_plain_compiler(tmp_path):
    (tmp_path / "a.c").write_text("#include <virtine.h>\nVIRTINE int f(void) { return 1; }\n")
    assert (
        "a .c file that virtine-cc compiles"
        in run("cc", "-I", PREFIX / "include", "-c", "a.c", cwd=tmp_path).stderr
    )


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_it_serves_as_makes_compiler(compiler, tmp_path):
    folder = tmp_path / "it's here"
    folder.mkdir()
    (folder / "main.c").write_bytes(
        b'#include <stdio.h>\r\n#include <virtine.h>\r\n#include "own.h"\r\n/* caf\xe9 */\r\n'
        b"VIRTINE static int brace(const char *text, int n[1])\r\n"
        b"{ return text[*n] == '}' || *text == *\"{(\"; }\r\n"
        b"void virtine_configure(struct virtine_options *options) { options->kvm = DEVICE; }\r\n"
        b'int main(void) { int n = 0; printf("%d", brace("}", &n)); return virtine_failure()->error; }\r\n'
    )
    (folder / "own.h").write_text('#define DEVICE "absent"\n')
    flags = "CFLAGS=-MMD -O2 -std=c99 -pedantic -Wall -Wextra -Werror"
    env = {"PATH": os.environ["PATH"], "VIRTINE_CC": compiler}
    result = run("make", f"CC={BUILD}/virtine-cc", flags, "main.o", "main", cwd=folder, env=env)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.match(r"main\.o: main\.c.*own\.h", (folder / "main.d").read_text(), re.DOTALL)
    result = run(folder / "main")
    assert (result.returncode, result.stdout) == (_virtine.HOST_ERROR, "0")
    assert result.stderr.startswith("virtine brace: cannot open the KVM device absent")
