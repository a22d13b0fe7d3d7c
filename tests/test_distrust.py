"""A monitor that has been taken over cannot lead its clients to a stranger."""

import struct

import pytest
from puppet_guest import refused
from sdk.mock_vm import MockVm

import hyperfork


@pytest.fixture
def liar(home, monkeypatch):
    """Its source claims to have made "stranger", which is of another family."""
    monkeypatch.setenv("HOME", str(home.path))
    with MockVm(home.path, "source", "stranger") as mock:
        for name, family in (("source", 1), ("stranger", 2)):
            with (home.state / f"{name}.record").open("r+b") as record:
                record.write(struct.pack("<8sQIi1000x", b"lkvmrec1", family, family - 1, 0))
        copy = {"name": "stranger", "pid": 0}
        mock.reply = {"clones": [copy], **copy}
        yield mock


@pytest.mark.parametrize(
    "command",
    [
        ["exec", "--fork", "-n", "source", "true"],
        ["fork", "-n", "source"],
        ["template", "-n", "source", "-d", "stranger"],
    ],
)
def test_command_refuses_a_strangers_name(home, liar, command):
    refused(home, *command, saying="named 'stranger' as its copy, which it is not")
    assert not liar.commands


def test_record_that_says_its_vm_has_ended_is_checked_too(home, liar):
    """The new file has no lock, which is how the record of a killed VM looks."""
    record = home.state / "source.record"
    contents = record.read_bytes()
    record.unlink()
    record.write_bytes(contents)
    refused(home, "fork", "-n", "source", saying="named 'stranger' as its copy")


@pytest.mark.parametrize("name", [None, "stranger"])
def test_sdk_refuses_a_strangers_name(liar, name):
    with pytest.raises(hyperfork.ProtocolError, match="do not trust"):
        hyperfork.attach("source").fork(name=name)
