"""A file of format version 1, which every release has to restore. It is never made again."""

import lzma
from pathlib import Path

import pytest
from puppet_guest import ask
from saved_guest import DISK, FIXED_DISK, WRITABLE, Queue, image, mark, marks, peek, restore, save

SAMPLE = Path(__file__).parent.parent / "saved/version-1.xz"

# Two disks, a shared folder, a card, vsock, a balloon and entropy.
VIRTIO_IDS = [2, 2, 9, 1, 19, 5, 4]


@pytest.mark.parametrize("as_template", [False, True])
def test_version_1_is_restored(home, tmp_path, as_template):
    (file := tmp_path / "vm").write_bytes(lzma.decompress(SAMPLE.read_bytes()))
    (tmp_path / "shared").mkdir()
    grants = "-d", f"{image(tmp_path / 'fixed', 4096, [21])},ro", "--9p", tmp_path / "shared"
    vm = restore(home, file, *grants, "--template").fork() if as_template else restore(home, file, *grants)
    assert (*marks(vm), DISK.read(vm, 1), FIXED_DISK.read(vm, 0)) == (1, 1, 12, 21)
    for slot, virtio_id in enumerate(VIRTIO_IDS, 1):
        assert ask(vm, f"{0xCF8}A{1 << 31 | slot << 11}O{0xCFC}AI", "got") >> 16 == 0x1040 + virtio_id
        assert Queue(slot).is_driven(vm)
    entropy = Queue(len(VIRTIO_IDS))
    entropy.serve(vm, (entropy.buffer, 8, WRITABLE))
    assert peek(vm, entropy.buffer) or peek(vm, entropy.buffer + 4)
    mark(vm, 2)
    assert marks(restore(home, save(vm, tmp_path / "again"), *grants)) == (2, 2)
