"""Includes point down the layers that docs/internals/architecture.md draws."""

import re
import subprocess

import pytest
from harness import BUILD

ROOT = BUILD.parent
# From the top. A folder includes only itself and the rows below its own.
LAYERS = [
    ["cli", "serve", "nat"],
    ["launch"],
    ["monitor"],
    ["keeper"],
    ["client"],
    ["platform"],
    ["devices", "family", "confine"],
    ["core"],
    ["protocol", "storage"],
    ["base"],
]
ROW = {folder: row for row, folders in enumerate(LAYERS) for folder in folders}
# What a folder may not reach even by way of another header.
NEVER = {
    "keeper": r"devices/|platform/",
    "client": r"devices/|platform/|core/",
    "devices": r"jansson",
    "platform": r"jansson|family/|confine/",
    "core": r"protocol/|storage/|jansson",
    "protocol": r"linux/kvm",
    "storage": r"linux/kvm",
}
SOURCES = {
    str(path.relative_to(top)): path.read_text()
    for top, folder in ((ROOT / "kvmtool", "."), (ROOT, "serve"), (ROOT, "nat"))
    for path in sorted((top / folder).rglob("*.[ch]"))
}


def folder_of(name):
    return name.partition("/")[0]


def includes(name):
    return re.findall(r'^\s*#\s*include\s*["<]([^">]+)', SOURCES.get(name, ""), re.MULTILINE)


def reach(name):
    found, waiting = set(), [name]
    while waiting:
        new = set(includes(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def test_every_folder_has_a_row():
    assert set(map(folder_of, SOURCES)) == set(ROW)


def test_includes_point_down():
    upward = [
        (name, header)
        for name in SOURCES
        for header in includes(name)
        if ".." in header
        or (
            header in SOURCES
            and folder_of(header) != folder_of(name)
            and ROW[folder_of(header)] <= ROW[folder_of(name)]
        )
    ]
    assert upward == []


@pytest.mark.parametrize("folder", NEVER)
def test_folder_keeps_clear_of(folder):
    names = [name for name in SOURCES if folder_of(name) == folder]
    assert [
        (name, header) for name in names for header in reach(name) if re.match(NEVER[folder], header)
    ] == []


@pytest.mark.parametrize("own", [("core/x86/", "platform/pc/", "cpuid.h"), ("core/arm64/", "platform/virt/")])
def test_architecture_and_its_platform_are_reached_through_their_interfaces(own):
    users = {
        name
        for name in SOURCES
        if not name.startswith(own) and any(header.startswith(own) for header in includes(name))
    }
    assert users == {"core/arch.h"}


def test_virtines_stand_on_core_and_base_alone():
    texts = [path.read_text() for path in (ROOT / "virtine").rglob("*.[ch]")]
    headers = {header for text in texts for header in re.findall(r'#include "([^"]+)', text)}
    assert {folder_of(header) for header in headers if header in SOURCES} == {"core", "base"}


def test_only_an_architecture_s_own_folder_asks_which_it_is():
    askers = {name for name, text in SOURCES.items() if re.search(r"__(x86_64|amd64|aarch64)__", text)}
    assert askers == {"core/x86/state.h", "core/arm64/state.h"}


def test_core_has_no_global_and_leaves_the_process_alone():
    built = [name for name in SOURCES if re.fullmatch(r"core/(?!arm64/).*\.c", name)]
    objects = [BUILD / "obj" / f"{name[:-2]}.o" for name in built]
    symbols = subprocess.check_output(["objdump", "--syms", *objects], text=True)
    assert re.findall(r" O \.t?(?:bss|data)(?!\.rel\.ro)\S*\s.*", symbols) == []
    assert re.findall(r"UND.* (\w*fork|_?exit|die\w*|sig\w+|pthread_\w+)$", symbols, re.MULTILINE) == []
