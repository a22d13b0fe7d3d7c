"""How a saved VM's read-only disks are found again, and what a forged plan cannot get."""

import ctypes
import os
import random
import shutil
import struct
import subprocess

import pytest
from disk_images import MIB, blank
from harness import BUILD, PATIENCE
from puppet_guest import until

SIZE = 2 * MIB + 512
NO_STAMP = bytes(32)


def plan(*words, given=b""):
    argv = [BUILD / "tests/disk/plan", *words]
    return subprocess.run(argv, input=given, capture_output=True, timeout=PATIENCE)


def save(*specs):
    result = plan("save", *specs)
    assert result.returncode == 0, result.stderr
    return result.stdout


def bytes_read(saved, *specs):
    result = plan("load", *specs, given=saved)
    assert result.returncode == 0, result.stderr
    return int(result.stdout)


def refusal(saved, *specs):
    result = plan("load", *specs, given=saved)
    assert result.returncode == 1
    return result.stderr.decode()


def forge(path, size=SIZE, digest=bytes(16), stamp=NO_STAMP):
    return struct.pack("<?QI", True, size, len(os.fsencode(path))) + os.fsencode(path) + digest + stamp


def stamp_of(path):
    status = path.stat()
    return struct.pack("<4Q", status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


def digest_of(contents):
    """As docs/internals/saved-state.md describes it."""

    class Hash(ctypes.Structure):
        _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]

    blocks = ((at, contents[at : at + 4096]) for at in range(0, len(contents), 4096))
    stream = b"".join(struct.pack("<Q", at) + block for at, block in blocks if any(block))
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    xxh3.restype = Hash
    result = xxh3(stream, ctypes.c_size_t(len(stream)))
    return struct.pack(">QQ", result.high, result.low)


def overwrite(path, at, data):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), data, at)


@pytest.fixture
def image(tmp_path):
    """A hole, data, and a last block that is short."""
    image = blank(tmp_path / "image", SIZE)
    overwrite(image, MIB, random.Random(1).randbytes(MIB + 512))
    return image


@pytest.fixture
def saved(image):
    """With a stamp, which a file that has only just changed does not get."""
    return until(lambda: (saved := save(f"{image},ro"))[-32:] != NO_STAMP and saved)


def test_the_bytes_are_as_documented(image, saved):
    assert saved == forge(image, SIZE, digest_of(image.read_bytes()), stamp_of(image))
    assert save(f"{image},cow") == struct.pack("<?Q", False, SIZE)


def test_only_a_disk_that_the_user_names_is_spared_the_reading(image, saved):
    assert bytes_read(saved) > MIB
    assert all(bytes_read(saved, f"{image}{options}") < 4096 for options in ("", ",ro"))
    image.touch()
    assert bytes_read(saved, image) > MIB


def test_holes_are_not_read(tmp_path):
    assert bytes_read(save(f"{blank(tmp_path / 'vast', 1 << 40)},ro")) < MIB


def test_grants_go_to_the_read_only_disks_in_order(image, tmp_path):
    other = blank(tmp_path / "other")
    saved = save(f"{other},cow", f"{image},ro", f"{other},ro")
    moved = tmp_path / "moved"
    moved.write_bytes(image.read_bytes())
    image.unlink()
    assert f"{image}: No such file or directory; say where it is with -d" in refusal(saved)
    assert bytes_read(saved, moved) >= SIZE
    assert f"{other} has changed" in refusal(saved, other, moved)
    assert "leave ,cow off" in refusal(saved, f"{moved},cow")


@pytest.mark.parametrize("at", [0, MIB + 5000, SIZE - 1, SIZE + 511])
def test_a_changed_disk_is_refused_even_with_its_time_put_back(image, saved, at):
    before = image.stat()
    overwrite(image, at, b"\x01")
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert all(f"{image} has changed" in refusal(saved, *grant) for grant in ([], [image]))


def test_a_forged_stamp_opens_no_file(image, saved, tmp_path):
    assert "has changed" in refusal(forge(image, stamp=stamp_of(image)))
    assert "has changed" in refusal(forge(shutil.copy(image, tmp_path / "copy"), 512, digest_of(bytes(512))))


def test_only_plain_files_are_opened_unasked(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for path in (tmp_path / "fifo", tmp_path, "/dev/zero"):
        assert "not a plain file" in refusal(forge(path))
    assert "not a file or a block device" in refusal(forge("/x"), tmp_path / "fifo")


@pytest.mark.parametrize(
    ("forged", "complaint"),
    [
        (forge("relative"), "impossible disk path"),
        (forge("/" * 4096), "impossible text"),
        (forge("/x")[:-1], "ends too soon"),
        *((struct.pack("<?Q", False, size), "impossible disk size") for size in (0, 513, (8 << 40) + 512)),
        (struct.pack("<?Q", False, 512) * 9, "8 disks"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_impossible_plans(forged, complaint):
    assert complaint in refusal(forged)
