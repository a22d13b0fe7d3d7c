"""Sequential disk throughput beside QEMU's virtio-blk. Both go through the host's page cache."""

import contextlib
import random
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Home

from .measure import boot, progress
from .peer import launch
from .table import Baseline, Row, row

RAM_MIB, SAMPLE_MIB, MOST_RUNS = 256, 32, 11
# The rows are times, so this is 0.8 of QEMU's throughput.
TARGET = 1.25

Shell = Callable[[str], str]


def blank_image(path: Path, mib: int) -> Path:
    with path.open("wb") as image:
        image.truncate(mib << 20)
    return path


@contextlib.contextmanager
def qemu_shell(image: Path) -> Iterator[Shell]:
    drive = f"file={str(image).replace(',', ',,')},format=raw,if=virtio,cache=writeback"
    with launch("q35", RAM_MIB, "disk", "-drive", drive) as guest:
        guest.talk("", "(@ready)")
        yield lambda command: guest.talk(f"{command}\necho @\n", r"(.*)\n@\n")


def stream(shell: Shell, turn: int) -> list[float]:
    """Milliseconds to write a part of the disk that is still blank, and to read it back."""
    output = shell(f"disk-stream {turn * SAMPLE_MIB} {SAMPLE_MIB} {random.randrange(1 << 30)}")
    return [int(time) / 1000 for time in output.split()]


def run(runs: int) -> Iterator[Row]:
    """The guests take turns, so that they share any noise. The first turn only warms them."""
    turns = 1 + min(runs, MOST_RUNS)
    with tempfile.TemporaryDirectory() as folder, Home() as home:
        images = [blank_image(Path(folder, f"{number}.img"), turns * SAMPLE_MIB) for number in range(3)]
        unforked, source = (boot(home, RAM_MIB, "-d", image, image="disk") for image in images[:2])
        with qemu_shell(images[2]) as qemu:
            shells: dict[str, Shell] = {
                "QEMU": qemu,
                "before a fork": unforked.sh,
                "in a source": source.sh,
                "in a clone": source.fork().sh,
            }
            samples = [
                {name: stream(shell, turn) for name, shell in shells.items()}
                for turn in progress(range(turns), "disk")
            ][1:]
    for column, verb in enumerate(("write", "read")):
        times = {name: [sample[name][column] for sample in samples] for name in shells}
        peer = Baseline("QEMU's virtio-blk", statistics.median(times.pop("QEMU")))
        for name, own in times.items():
            yield row(f"disk, {verb} {SAMPLE_MIB} MiB {name}", own, peer, TARGET)
