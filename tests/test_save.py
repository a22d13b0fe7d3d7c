"""What `restore` makes of a file before it needs KVM, and the flags of save, restore and migrate."""

import bz2
import gzip
import lzma
import os
import pty
import random
import struct
import subprocess
import time

import pytest
import saved_format
from puppet_guest import USAGE, assert_refused, refused
from saved_format import MAGIC, MIB, PAGE, PLAN, flip, make_stream, spans

# The plan below is no VM's, so a file that passes every checksum is refused for that.
WHOLE = "cannot restore"


@pytest.fixture
def sections():
    noise = random.Random(1).randbytes
    ram = noise(3 * PAGE).ljust(4 * MIB - PAGE, b"\0") + noise(PAGE) + bytes(2 * MIB)
    small = {"plan": b"\xff", "CPU and device state": noise(5000), "map of holes": b"\0\0\1"}
    disks = {"disk 0": noise(512).ljust(MIB + 512, b"\0"), "disk 7": noise(1024)}
    return small | {"working set": struct.pack("<IHH", 1, 2, 1), "RAM": ram} | disks


@pytest.fixture
def file(tmp_path, sections):
    return saved_format.write(tmp_path / "vm", sections)


def restore(home, path, saying, *flags, **options):
    refused(home, "restore", path, "--dev", "/dev/null", *flags, saying=saying, **options)


def restore_piped(home, path, saying):
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        restore(home, "-", saying, stdin=cat.stdout)


def test_a_whole_file_passes_with_or_without_its_holes_and_from_a_pipe(home, file, tmp_path):
    (tmp_path / "dense").write_bytes(file.read_bytes())
    restore(home, file, WHOLE)
    restore(home, tmp_path / "dense", WHOLE)
    restore_piped(home, file, WHOLE)


def test_a_changed_byte_in_any_section_its_holes_or_its_padding_is_named(home, file):
    places = [(name, start, size) for name, (start, size) in spans(file).items() if size]
    ends = [start for _, start, _ in places[1:]] + [file.stat().st_size]
    for (name, start, size), end in zip(places, ends, strict=True):
        for at in {start, start + size // 2, start + size - 1, end - 1}:
            flip(file, at)
            restore(home, file, f"{file} is damaged in its {name};")
            flip(file, at)
    restore(home, file, WHOLE)


def test_a_changed_byte_in_the_header_is_refused(home, file):
    for at in (*range(17), 119, 120, 223, 224, 2000, PAGE - 1):
        flip(file, at)
        restore(home, file, f"{file} .*damaged")
        flip(file, at)


def test_a_page_that_has_moved_is_damage(home, file):
    start, _ = spans(file)["RAM"]
    data = bytearray(file.read_bytes())
    data[start : start + 4 * PAGE] = bytes(PAGE) + data[start : start + 3 * PAGE]
    file.write_bytes(data)
    restore(home, file, "damaged in its RAM")
    restore_piped(home, file, "stdin is damaged in its RAM")


def test_a_file_of_the_wrong_length_is_refused(home, file):
    whole = file.stat().st_size
    for size in (whole + 1, whole - 1, 3 * MIB, PAGE, PAGE - 1, 16, 15, 3):
        os.truncate(file, size)
        saying = "goes on past" if size > whole else "is truncated"
        restore(home, file, saying)
        restore_piped(home, file, saying)


def test_damage_is_found_in_a_file_that_was_whole_before_and_has_its_old_times(home, file):
    deadline = time.monotonic() + 60
    while not (home.state / "verified").exists():
        assert time.monotonic() < deadline
        restore(home, file, WHOLE)
    assert (home.state / "verified").stat().st_mode & 0o777 == 0o600
    before = file.stat()
    flip(file, spans(file)["RAM"][0])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    restore(home, file, "damaged in its RAM")


@pytest.mark.parametrize(
    ("section", "contents"),
    [
        ("working set", b"\1"),
        ("working set", struct.pack("<IHH", 0, 65535, 1)),
        ("working set", bytes(8 * 8193)),
        ("map of holes", b"\0"),
        ("map of holes", b"\0\0\2"),
    ],
    ids=range(5),
)
def test_impossible_hints_are_refused(home, tmp_path, sections, section, contents):
    restore(
        home, saved_format.write(tmp_path / "vm", sections | {section: contents}), f"impossible {section}"
    )


FOREIGN = {
    "is empty": b"",
    "gzip -dc": gzip.compress(MAGIC),
    "xz -dc": lzma.compress(MAGIC),
    "bzip2 -dc": bz2.compress(MAGIC),
    "zstd -dc": b"\x28\xb5\x2f\xfd" + bytes(20),
    "QEMU's": b"QEVM\0\0\0\3",
    "lkvm run": b"\x7fELF" + bytes(60),
    "as text": MAGIC.replace(b"\r\n", b"\n") + bytes(60),
    "not a saved VM": b"\xef\xbb\xbfhello\r\n",
    "version 3.*newer lkvm": MAGIC + struct.pack("<II", 3, 1),
    "holds an arm64 VM, and this host is x86-64": MAGIC + struct.pack("<IHH", 2, 1, 183),
    "migration .* is truncated": make_stream([(PLAN, b"plan")])[:-1],
    "wrong checksum": make_stream([(PLAN, b"plan")])[:-1] + b"!",
    "out of order": make_stream([(saved_format.GO, b"")]),
    "impossible header": make_stream([]) + struct.pack("<IIQ", PLAN, 2**32 - 1, 0),
    "impossible name": make_stream([(PLAN, struct.pack("<I4s9Q", 4, b"../x", *[0] * 9))]),
}


@pytest.mark.parametrize("saying", FOREIGN)
def test_other_input_is_named(home, tmp_path, saying):
    (tmp_path / "vm").write_bytes(FOREIGN[saying])
    restore(home, tmp_path / "vm", saying)


def test_what_cannot_be_read_is_named(home, tmp_path):
    restore(home, tmp_path / "none", "none: No such file")
    restore(home, tmp_path, "Is a directory")
    master, terminal = pty.openpty()
    with open(master), open(terminal):
        restore(home, "-", "stdin is a terminal", stdin=terminal)


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        ("save file", "name a VM"),
        ("save -n vm", "name the file"),
        ("save -n vm -", "not to stdout"),
        ("restore", "name a saved file"),
        ("restore file --pool 513", "0 to 512"),
        ("migrate", "name a VM"),
        ("migrate -n vm --timeout 0", "above 0"),
    ],
)
def test_bad_flags(home, arguments, saying):
    refused(home, *arguments.split(), saying=saying, status=USAGE)


def test_a_vm_that_is_not_there_leaves_no_file(home, tmp_path):
    assert_refused(home.lkvm("save", "-n", "vm", tmp_path / "vm", check=False), "no live VM")
    refused(home, "migrate", "-n", "vm", "--", "touch", tmp_path / "ran", saying="no live VM")
    assert not list(tmp_path.iterdir())
