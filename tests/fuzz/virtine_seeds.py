"""Valid inputs for the virtines' targets, elf.c and syscalls.c."""

import struct

from stories import piece

DATA, CWD, FOLDER = 0x1E2000, -100, 0x10000


def elf():
    for kind, base in (2, 0x400000), (3, 0):
        header = struct.pack(
            "<16sHHIQQQIHHH6x", b"\x7fELF\2\1\1", kind, 62, 1, base + 200, 64, 0, 0, 64, 56, 3
        )
        segments = (
            (1, 5, 0, base, 0, 232, 232),
            (1, 6, 64, base + 4160, 0, 64, 9000),
            (0x6474E551, 6, 0, 0, 0, 0, 0),
        )
        yield (
            b"\3" + piece(b"word") + header + b"".join(struct.pack("<IIQQQQQ8x", *each) for each in segments)
        )


def argument(value):
    if isinstance(value, str):
        return b"\4" + piece(value.encode())
    return struct.pack("<Bb", 0, value) if -128 <= value < 128 else struct.pack("<Bq", 1, value)


def call(number, *arguments):
    return struct.pack("<BH", 2, number) + b"".join(map(argument, [*arguments, *[0] * 6][:6]))


def store(address, form, *values):
    return b"\1" + argument(address) + piece(struct.pack(form, *values))


def syscalls():
    paths = (
        "ro/secret",
        "ro/../outside/secret",
        "rw/out/secret",
        "rw/in/../across",
        "rw/fifo",
        "/dev/stdin",
        "/",
    )
    stories = [
        # brk, mmap, mprotect, mremap, madvise and munmap
        [
            call(12, 0x1F0000),
            store(0x1E9000, "B", 1),
            call(9, 0x1FF000, 8192, 3, 0x32),
            store(0x1FF000, "B", 1),
        ]
        + [call(10, 0x1FF000, 4096, 0), call(25, 0x1E9000, 4096, 65536, 1), call(28, 0x200000, 4096, 4)]
        + [call(11, 0x1FF000, 4096), call(12, 0x1E8000)],
        # open, write, lseek, read, mmap, ftruncate, dup2, rename, mkdir, unlink and close
        [call(2, "rw/new", 0o102, 0o644), call(1, 4, "text", 4), call(8, 4, 0, 0), call(0, 4, DATA, 99)]
        + [call(9, 0, 4096, 1, 2, 4, 0), call(77, 4, 2), call(33, 4, 0), call(82, "rw/new", "rw/old")]
        + [call(83, "rw/made", 0o755), call(87, "rw/old"), call(3, 4)],
        # open, getdents64, fchdir, getcwd, newfstatat, readlink, access and chdir
        [call(2, "rw", FOLDER), call(217, 4, DATA, 999), call(81, 4), call(79, DATA, 99)]
        + [call(262, 4, "in", DATA, 0), call(89, "out", DATA, 99), call(21, "once", 2), call(80, "../ro")],
        *([call(257, CWD, path, flags), call(0, 4, DATA, 9)] for path in paths for flags in (0, 0o1002)),
        # readv, writev, poll, recvfrom, sendto and nanosleep
        [store(DATA, "<4Q", DATA + 99, 2, DATA + 199, 9), call(19, 0, DATA, 2), call(20, 1, DATA, 2)]
        + [
            store(DATA, "<ihhihh", 3, 1, 0, 0, 1, 0),
            call(7, DATA, 2, 5),
            call(45, 3, DATA, 2),
            call(44, 3, DATA, 2),
        ]
        + [call(35, DATA + 999)],
        # open, fcntl, flock, fchmod, utimensat, chmod and select
        [call(2, "rw/new", 0o102, 0o644), call(72, 4, 6, DATA), call(73, 4, 1), call(91, 4, 0o600)]
        + [call(280, CWD, "ro/secret"), call(90, "rw/across", 0o600), call(23, 5, DATA, DATA)],
        # rt_sigaction, rt_sigprocmask and kill; then virtine_host and virtine_return
        [store(DATA, "<Q", 1), call(13, 2, DATA, DATA), call(14, 0, DATA, DATA), call(62, 2, 6)],
        [call(0x7601, "reflect", "text", 4, DATA, 9), call(0x7600, 0, DATA, 4)],
        *(
            [call(number, 0, DATA, DATA) for number in range(first, first + 42)]
            for first in range(0, 336, 42)
        ),
    ]
    for index, story in enumerate(stories):
        yield bytes([index % 2]) + b"".join(story) + b"\0" + b"".join(story)
