"""Saved files and migration streams, written from docs/internals/formats.md and sharing no code with lkvm."""

import ctypes
import platform
import struct

MAGIC = b"\x89LKVM\r\n\x1a"
# What this host's lkvm writes
VERSION, MACHINE = (2, 183) if platform.machine() == "aarch64" else (1, 0)
PAGE, MIB = 4096, 1 << 20
SECTIONS = ["plan", "CPU and device state", "working set", "map of holes", "RAM"]
SECTIONS += [f"disk {number}" for number in range(8)]
PLAN, CONTENTS, MARK, STATE, GO, FILLER = range(1, 7)

_xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
_xxh3.argtypes, _xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64], ctypes.c_uint64


def xxh3(data, seed=0):
    return _xxh3(bytes(data), len(data), seed % 2**64)


def starts(sizes):
    """Where each section begins, and then the size of the file."""
    places = [PAGE]
    for name, size in zip(SECTIONS, sizes, strict=True):
        unit = 2 * MIB if name == "map of holes" else PAGE
        places.append(-(-(places[-1] + size) // unit) * unit)
    return places


def section_sum(data):
    pages = (data[at : at + PAGE].ljust(PAGE, b"\0") for at in range(0, len(data), PAGE))
    return xxh3(b"".join(struct.pack("<Q", n) + page for n, page in enumerate(pages) if page != bytes(PAGE)))


def spans(path):
    """Maps each section's name to its start and size."""
    with open(path, "rb") as file:
        sizes = struct.unpack_from("<13Q", file.read(PAGE), 16)
    return dict(zip(SECTIONS, zip(starts(sizes), sizes, strict=False), strict=True))


def read(path):
    data = path.read_bytes()
    return {name: data[start : start + size] for name, (start, size) in spans(path).items()}


def write(path, sections, version=VERSION, machine=MACHINE):
    contents = [sections.get(name, b"") for name in SECTIONS]
    sizes = list(map(len, contents))
    fields = struct.pack("<IHH26Q", version, 1, machine, *sizes, *map(section_sum, contents))
    header = (MAGIC + fields).ljust(PAGE - 8, b"\0")
    with open(path, "wb") as file:
        file.write(header + struct.pack("<Q", xxh3(header)))
        for start, data in zip(starts(sizes), contents, strict=False):
            file.seek(start)
            file.write(data.rstrip(b"\0"))
        file.truncate(starts(sizes)[-1])
    return path


def flip(path, at):
    with open(path, "r+b", buffering=0) as file:
        file.seek(at)
        byte = file.read(1)[0]
        file.seek(at)
        file.write(bytes([byte ^ 0x10]))


def read_frame(stream):
    """Returns its type, its checksum and all its bytes."""
    header = stream.read(16)
    kind, size, checksum = struct.unpack("<IIQ", header)
    return kind, checksum, header + stream.read(size)


def make_stream(frames, kind=2):
    """`frames` holds pairs of a type and a payload."""
    parts, checksum = [MAGIC + struct.pack("<IHH", VERSION, kind, MACHINE)], kind
    for frame_type, payload in frames:
        checksum = xxh3(payload, checksum + frame_type)
        parts.append(struct.pack("<IIQ", frame_type, len(payload), checksum) + payload)
    return b"".join(parts)
