"""A device is declared once, and none of its state can be left out of a saved VM by mistake."""

import re
import subprocess

import pytest
from harness import BUILD

SOURCE = BUILD.parent / "kvmtool"
FILES = {
    path: path.read_text()
    for folder in ("devices", "platform")
    for path in sorted((SOURCE / folder).rglob("*.[ch]"))
}
TABLE = re.compile(r"const struct field (\w+)_fields\[\] = \{(.*?)\};", re.DOTALL)
SAVED = re.compile(r"\bSAVED(?:_AS|_BY)?\(\w+,\s*(\w+)[^,]*,\s*(\d+)")
TABLES = {name: (path, body) for path, text in FILES.items() for name, body in TABLE.findall(text)}


def members_of(struct, source):
    """As the compiler sees them."""
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-iquote", SOURCE, "-isystem", SOURCE.parent / "compat"]
    command = ["clang", *flags, "-fsyntax-only", "-Xclang", "-fdump-record-layouts", "-xc", "-"]
    layouts = subprocess.check_output(command, input=source, text=True)
    [layout] = re.findall(rf"0 \| struct {struct}\n(.*?)\[sizeof", layouts, re.DOTALL)
    return set(re.findall(r"\|   \S.* (\w+)$", layout, re.MULTILINE))


def named_in(table):
    [unsaved] = re.findall(r"NOT_SAVED\(([^)]*)\)", table)
    return {member for member, _ in SAVED.findall(table)} | set(re.findall(r"\w+", unsaved))


@pytest.mark.parametrize("struct", TABLES)
def test_table_names_every_member_of_its_struct(struct):
    path, table = TABLES[struct]
    assert named_in(table) == members_of(struct, FILES[path])


def test_member_that_is_added_and_forgotten_is_found():
    path, table = TABLES["uart_state"]
    source = FILES[path].replace("uint16_t input_count;", "bool forgotten; uint16_t input_count;")
    assert members_of("uart_state", source) - named_in(table) == {"forgotten"}


@pytest.mark.parametrize(
    ("struct", "path", "unsaved"),
    [
        ("cpu_state", "core/x86/saved.c", {"tsc_offset"}),  # the TSC itself is saved in its place
        ("connection_id", "devices/net/memory.c", set()),
        ("endpoint", "devices/net/memory.c", set()),
        ("frame", "devices/net/memory.c", set()),
    ],
)
def test_struct_that_is_archived_by_hand_loses_no_member(struct, path, unsaved):
    source = (SOURCE / path).read_text()
    calls = "".join(re.findall(r"\barchive_\w+\([^;{]*[;{]", source))
    assert members_of(struct, source) - set(re.findall(r"\w+", calls)) == unsaved


def test_every_device_and_every_state_has_a_table():
    structs = re.findall(
        r"struct (\w+_state) \{|struct (\w+) \{\s+struct virtio virtio;", "".join(FILES.values())
    )
    # A board's state is those of its devices, end to end.
    assert {state or device for state, device in structs} - set(TABLES) == {"board_state"}


def test_no_field_is_newer_than_the_format():
    [current] = re.findall(r"FORMAT_VERSION = (\d+)", (SOURCE / "protocol/saved_format.h").read_text())
    versions = {int(version) for _, table in TABLES.values() for _, version in SAVED.findall(table)}
    assert min(versions) == 1 and max(versions) <= int(current)


@pytest.mark.parametrize(("version", "loaded"), [("1", "1 9 2"), ("2", "1 2 3")])
def test_older_version_leaves_a_newer_field_as_it_was(version, loaded):
    assert subprocess.check_output([BUILD / "tests/core/fields", version], text=True).strip() == loaded


@pytest.mark.parametrize(
    ("kind", "registry"),
    [
        ("virtio_type", "devices/registry.c"),
        ("device_type", "platform/pc/board.c"),
        ("device_type", "platform/virt/board.c"),
    ],
)
def test_every_type_of_device_is_registered(kind, registry):
    folders = {SOURCE / "devices", (SOURCE / registry).parent}
    texts = [text for path, text in FILES.items() if folders & set(path.parents)]
    defined = set(re.findall(rf"const struct {kind} (\w+) = ", "".join(texts)))
    assert len(defined) > 5 and defined == set(re.findall(r"&(\w+_type)\b", FILES[SOURCE / registry]))


def test_every_virtio_type_has_every_operation():
    [declaration] = re.findall(
        r"struct virtio_type \{(.*?)\n\};", FILES[SOURCE / "devices/virtio/virtio.h"], re.DOTALL
    )
    needed = {"flags", "fields", *re.findall(r"\(\*(\w+)\)", declaration)}
    for name, body in re.findall(
        r"const struct virtio_type (\w+) = (.*?)\n\};", "".join(FILES.values()), re.DOTALL
    ):
        assert needed <= set(re.findall(r"\.(\w+) =", body)), name
