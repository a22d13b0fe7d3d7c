"""Gives each test a fresh clone of a warmed guest. pytest loads this once the package is installed."""

from collections.abc import Iterator

import pytest

from . import Vm, boot


@pytest.fixture(scope="session")
def hyperfork_source() -> Iterator[Vm]:
    """The VM or template that `hyperfork_vm` forks. Override this to boot and warm your own."""
    with boot("python") as vm:
        vm.python("")
        template = vm.template(pool=2)
        vm.stop()
        yield template


@pytest.fixture
def hyperfork_vm(hyperfork_source: Vm) -> Iterator[Vm]:
    """A clone of `hyperfork_source` for this test alone. It and its descendants end with the test."""
    with hyperfork_source.fork() as clone:
        yield clone
