"""Reads what a 64-bit ELF file asks of the dynamic loader."""

import struct
from dataclasses import dataclass, field

from .arch import Architecture
from .report import MIB
from .tree import MAX_PATH, Node

MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
HEADER = struct.Struct("<18xH12xQ16xH6x")  # e_machine, e_phoff, e_phnum
SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # p_type, p_offset, p_vaddr, p_filesz
DYNAMIC = struct.Struct("<qQ")  # d_tag, d_val
PT_LOAD, PT_DYNAMIC, PT_INTERP = 1, 2, 3
DT_NULL, DT_NEEDED, DT_STRTAB, DT_RPATH, DT_RUNPATH = 0, 1, 5, 15, 29


@dataclass
class Needs:
    libraries: list[str] = field(default_factory=list)  # The loader is among them, by its path.
    search_path: list[str] = field(default_factory=list)


def machine_of(start: bytes) -> int | None:
    """The e_machine of a file that begins with these bytes."""
    return HEADER.unpack_from(start)[0] if len(start) >= HEADER.size and start.startswith(MAGIC) else None


def needs(node: Node, arch: Architecture) -> Needs:
    """Any other file needs nothing, and a damaged one only what can still be read."""
    found = Needs()
    header = node.read(0, HEADER.size)
    if machine_of(header) != arch.elf_machine:
        return found
    _, table, count = HEADER.unpack(header)
    segments = _records(node, SEGMENT, table, count * SEGMENT.size)
    found.libraries = [_string(node, offset) for kind, offset, _, _ in segments if kind == PT_INTERP][:1]
    entries = _dynamic_entries(node, segments)
    address = dict(entries).get(DT_STRTAB, -1)
    for kind, offset, start, size in segments:
        if kind == PT_LOAD and start <= address < start + size:
            strings = offset + address - start
            for tag, value in entries:
                if tag == DT_NEEDED:
                    found.libraries.append(_string(node, strings + value))
                elif tag in (DT_RPATH, DT_RUNPATH):
                    found.search_path += _string(node, strings + value).split(":")
            break
    return found


def _dynamic_entries(node: Node, segments: list[tuple[int, ...]]) -> list[tuple[int, int]]:
    offset, size = next(((offset, size) for kind, offset, _, size in segments if kind == PT_DYNAMIC), (0, 0))
    entries = []
    for tag, value in _records(node, DYNAMIC, offset, size):
        if tag == DT_NULL:
            break
        entries.append((tag, value))
    return entries


def _records(node: Node, layout: struct.Struct, offset: int, size: int) -> list[tuple[int, ...]]:
    data = node.read(offset, min(size, MIB))
    return list(layout.iter_unpack(data[: len(data) - len(data) % layout.size]))


def _string(node: Node, offset: int) -> str:
    return node.read(offset, MAX_PATH).partition(b"\0")[0].decode(errors="surrogateescape")
