"""Valid inputs for each target, from which the fuzzer starts. Each target's source gives its format."""

import re
import struct
from pathlib import Path

import stories
import virtine_seeds
from stories import piece


def loader():
    bzimage = bytearray(1024 + 64)
    struct.pack_into("<BHI", bzimage, 0x1F1, 1, 0, 4)
    struct.pack_into("<4sH", bzimage, 0x202, b"HdrS", 0x20F)
    struct.pack_into("<B", bzimage, 0x211, 1)
    struct.pack_into("<I", bzimage, 0x22C, 0x7FFFFFFF)
    struct.pack_into("<I", bzimage, 0x238, 2047)
    struct.pack_into("<QI", bzimage, 0x258, 2 << 20, 1 << 20)
    elf = struct.pack("<16sHHIQQQIHHH6x", b"\x7fELF\2\1\1", 2, 62, 1, 1 << 20, 64, 0, 0, 64, 56, 2)
    for address in 1 << 20, 2 << 20:
        elf += struct.pack("<IIQQQQQQ", 1, 5, 0, 0, address, 64, 4096, 4096)
    params = b"reboot=t,panic_w no-kvmclock tsc_early_khz=1 -- noapic acpi=off"
    for kernel in bytes(bzimage), elf, b"\xf4":
        for choices in 0, 7, 14:
            yield struct.pack("<BH", choices, 100) + piece(params) + kernel


def ninep():
    file, folder, hidden, secret, out, up, a, b = range(8)

    def step(kind, form, *fields):
        return struct.pack(f"<BB{form}", kind, kind & 2 == 0, *fields)

    def walk(to, *names):
        return step(110, "BBB", 0, to, len(names)) + bytes(names)

    def use(fid, flags):
        return [
            step(12, "BI", fid, flags),
            step(116, "BQI", fid, 0, 100),
            step(40, "BQI", fid, 0, 500),
            step(118, "BQ", fid, 9000) + piece(b"data"),
            step(26, "B4I5Q", fid, 0x1BF, 0o6755, 1, 1, 5, 1, 1, 1, 1),
            step(24, "BQ", fid, 0),
            step(50, "BI", fid, 1),
            step(54, "BBQQI", fid, 0, 0, 0, 0),
            *(step(kind, "B", fid) for kind in (8, 22, 52)),
        ]

    names = [
        step(72, "BBII", 0, a, 0o755, 0),
        step(16, "BBBI", 0, b, 9, 0),
        step(74, "4B", 0, b, 2, a),
        step(70, "3B", 0, 1, b),
        step(20, "3B", 1, 2, b),
        step(18, "BBIQI", 2, file, 0o10644, 0, 0),
        step(76, "BBI", 0, a, 0x200),
        step(122, "B", 1),
        step(120, "B", 2),
    ]
    unlinked = [walk(1), step(14, "BB3I", 1, a, 2, 0o644, 0), *use(1, 2), b"\xfb", step(76, "BBI", 0, a, 0)]
    stories = [
        [walk(1, file), walk(2, folder), *names],
        [*unlinked, *use(1, 2)],
        [*unlinked, b"\xf8", *use(1, 2), b"\xf9", *use(1, 2)],
        [walk(1, file), walk(2, folder), walk(3, folder, secret), b"\xf8", *names, b"\xf9", *use(3, 0)],
        [walk(1, folder, secret), b"\xfc\x85", *use(1, 0), b"\xfd", step(100, "IB", 8192, 8)],
        *([walk(1, *path), *use(1, 0)] for path in ([folder], [hidden], [hidden, secret], [out], [up, file])),
    ]
    for story in stories:
        for read_only in b"\0", b"\1":
            yield read_only + b"".join(story)


def agent():
    def frame(kind, payload=b""):
        return bytes([kind]) + piece(payload)

    def entry(mode, path):
        return frame(20, struct.pack("<IIq", mode, 1, 1) + path)

    done, error = frame(21, bytes(4)), frame(22, b"\2\0\0\0no")
    file = entry(0o100644, b"") + frame(16, b"data") + done
    tree = entry(0o40755, b"") + entry(0o40500, b"a") + entry(0o100644, b"a/b") + frame(16, b"data")
    tree += entry(0o120777, b"c\0../outside") + entry(0o100644, b"file")
    streams = frame(16, b"in\n") + frame(18, b"\2\0\0\0") + frame(19, bytes(4)) + frame(16)
    requests = [
        frame(1),
        frame(2, b"arg=a\0env=A=b\0cwd=folder\0") + streams,
        frame(2, b"arg=a\0tty=24,80\0"),
        frame(2, b"arg=a\0detach=\0"),
        frame(3, b"."),
        frame(4, b"folder\0name") + tree + done,
        frame(4, b"link\0") + file,
        frame(5, b"program"),
        frame(35, b"link\0follow="),
        frame(36, b"."),
        frame(37, b"folder\0recursive="),
        frame(38, b"a/b\0parents=\0exist_ok=\0mode=700"),
        frame(6, b"P\0") + frame(255, b"!request"),
    ]
    yield from (b"\0" + request for request in requests)
    escapes = [entry(0o100644, path) for path in (b"c/secret", b"out/secret", b"../secret", b"a" * 4095)]
    for answer in file, frame(16, b"out") + frame(17, b"err") + done, done, error:
        yield from (bytes([reader]) + frame(255, b"OK 1\n") + answer for reader in range(1, 6))
    for last in b"", *escapes:
        yield from (bytes([reader]) + frame(255, b"OK 1\n") + tree + last + done for reader in (1, 2))


def wali():
    """Each row of the table with plain arguments, and then calls that hold pointers."""
    inside, end = 0x100, 0x20000

    def story(name, arguments, *words):
        padded = [*arguments, *[0] * (6 - len(arguments))]
        return name.encode() + struct.pack("<x6q", *padded) + piece(struct.pack(f"<{len(words)}I", *words))

    table = (Path(__file__).parents[2] / "guest-tools/wali/calls.c").read_text()
    for name in re.findall(r"^\t(?:DIRECT|AS|SERVED)\((\w+)", table, re.MULTILINE):
        yield (
            story(f"SYS_{name}", [3, inside, 8, inside, inside, 8], inside, 4)
            + story(f"SYS_{name}", [inside, 1, inside, inside, 8, inside], 16)
            + b"".join(story(f"SYS_{name}", [end - short] * 6) for short in (1, 4, 8, 16, 32, 128))
        )
    yield story("SYS_readv", [3, inside, 2], inside, 4, end - 4, 4)
    for name in "SYS_sendmsg", "SYS_recvmsg":
        yield story(name, [3, inside], inside, 16, inside + 36, 1, 0, inside, 24, 0, 0, end - 4, 4)
    yield story("SYS_pselect6", [64, inside, 0, 0, 0, inside], inside, 0, 8, 0)
    yield story("SYS_execve", [inside, inside, inside], inside, end - 1, 0)
    yield story("SYS_setsockopt", [3, 1, 26, inside, 8], 1, end - 8)
    yield story("SYS_ioctl", [3, 0x5413, end - 8])
    yield story("SYS_fcntl", [3, 6, end - 32])
    yield story("SYS_prctl", [16, end - 16])
    mapped = story("SYS_mmap", [0, 0x3000, 3, 0x22, -1]) + story("SYS_mmap", [0, 0x1000, 0, 0x21, -1])
    yield mapped + story("SYS_mremap", [end, 0x3000, 0x20000, 1]) + story("SYS_readv", [3, end, 1])
    yield mapped + story("SYS_munmap", [end, 0x1000]) + story("SYS_mprotect", [end + 0x1000, 0x1000, 1])


TARGETS = {
    "9p": ninep,
    "agent": agent,
    "control": stories.control,
    "elf": virtine_seeds.elf,
    "loader": loader,
    "machine": stories.machine,
    "saved": stories.saved,
    "syscalls": virtine_seeds.syscalls,
    "wali": wali,
}
