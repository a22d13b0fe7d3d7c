"""The soak's verdicts, on made-up samples and a mock guest."""

import os
import socket
import subprocess
from types import SimpleNamespace

import pytest
from soak import clones, growth
from soak.report import Report, Stage


@pytest.mark.parametrize(
    "what, later, amount, ok",
    [
        ("source: descriptors", [10, 12, 10, 10, 10, 10, 10, 12], 0, True),
        ("source: descriptors", [10, 10, 11, 11, 11, 11, 11, 11], 1, False),
        ("source: memory, KiB", [14] * 8, 4, True),
        ("source: memory, KiB", range(20, 180, 20), 130, False),
        ("link: memory, KiB", range(20, 180, 20), 130, True),
        ("link: memory, KiB", [400] * 8, 390, False),
        ("source: mappings", [12] * 8, 2, False),
        ("source: disk layers", [12, 3, 12, 12], 2, True),
        ("source: disk layers", [12, 23, 3, 3], 0, False),
    ],
)
def test_growth_is_a_risen_floor(tmp_path, what, later, amount, ok):
    stage = Stage(
        "clones",
        1,
        forks=200,
        right=1,
        warm=[{what: 9}, {what: 10}],
        later=[{what: value} for value in later],
    )
    assert [row.growth for row in stage.growth()] == [amount]
    assert Report(tmp_path / "report", [], [stage]).has_passed() == ok


def test_sample_sees_a_descriptor_a_layer_and_memory(tmp_path):
    before = growth.sample_process("we", os.getpid())
    with open(tmp_path / "file", "w"), open(tmp_path / "1.layer", "w"):
        held = b"x" * (64 << 20)
        after = growth.sample_process("we", os.getpid())
    assert after["we: descriptors"] - before["we: descriptors"] == 1
    assert after["we: disk layers"] - before["we: disk layers"] == 1
    assert after["we: memory, KiB"] - before["we: memory, KiB"] > len(held) >> 11


@pytest.mark.parametrize("error, said", [(0, None), (1, "in place of"), (None, "ended before it answered")])
def test_only_the_right_answer_counts(home, error, said):
    with (
        socket.socket(type=socket.SOCK_DGRAM) as server,
        socket.socket(type=socket.SOCK_DGRAM) as client,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process,
    ):
        server.bind(("127.0.0.1", 0))
        examiner = clones.Examiner(home, server)
        guest = examiner.adopt(SimpleNamespace(name="mock", log=str), process.pid, answer=5)
        if error is None:
            process.kill()
        else:
            answer = (5 * clones.MULTIPLIER + guest.challenge + error) % 2**64
            client.sendto(clones.STATUS.pack(b"mock", answer, 0, 0), server.getsockname())
        assert examiner.hear([guest]) == (not said)
        assert [said in failure for failure in examiner.failures] == [True] * bool(said)
        os.close(guest.process)
