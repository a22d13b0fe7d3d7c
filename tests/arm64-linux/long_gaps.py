"""A saved Linux sees its whole age as one step of the counter, and its clocks must take that."""

import struct

import saved_format
from guest_date import date_lag
from harness import BUILD
from saved_guest import restore, save

HOUR = 3600
STATE = saved_format.SECTIONS[1]
WALL_TIME_IN_STATE, STATE_SUM_IN_HEADER = 8, 128


def make_older(path, seconds):
    """It edits the file in place, since writing all of RAM again is slow in the lab."""
    start, size = saved_format.spans(path)[STATE]
    with open(path, "r+b") as file:
        header = bytearray(file.read(saved_format.PAGE - 8))
        file.seek(start)
        state = bytearray(file.read(size))
        [saved_at] = struct.unpack_from("<q", state, WALL_TIME_IN_STATE)
        struct.pack_into("<q", state, WALL_TIME_IN_STATE, saved_at - seconds * 10**9)
        struct.pack_into("<Q", header, STATE_SUM_IN_HEADER, saved_format.section_sum(state))
        file.seek(start)
        file.write(state)
        file.seek(0)
        file.write(header + struct.pack("<Q", saved_format.xxh3(header)))


def test_every_clock_takes_a_step_of_hours_or_weeks(home, tmp_path):
    source = home.boot("-c", 2, "-m", 96, image=BUILD / "tests/workloads.cpio")
    # The vDSO's window closes at the first tick, too soon for a test to be sure of falling in it.
    source.sh("zcat /proc/config.gz | grep -x CONFIG_GENERIC_VDSO_OVERFLOW_PROTECT=y")
    source.send("clock-hopper &\n")
    source.expect("working\n")
    source.pause()
    file, age = save(source, tmp_path / "vm"), 0
    source.stop()
    for more in (3 * HOUR, 30 * 24 * HOUR):
        make_older(file, more)
        age += more
        vm = restore(home, file)
        vm.sh("kill $!; wait $!")
        least, most = date_lag(vm)
        assert least - 5 < -age < most + 5
        # The kernel stamps its messages with the scheduler's clock.
        stamp = vm.sh("echo now >/dev/kmsg; timeout 3 cat /dev/kmsg | grep ';now$'").split(",")[2]
        assert age < int(stamp) / 1e6 < age + HOUR
        vm.stop()
