"""Every test has its own HOME, and a fixture owns every VM in it, clones included."""

import contextlib
import os
from pathlib import Path

import pytest
from harness import GuestError, Home

# Downloads stay shared, although HOME changes.
os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def home():
    with Home() as home:
        yield home


@pytest.fixture
def hosted():
    """A mock VM named "vm", whose agent is the real one."""
    from sdk.hosted_vm import HostedVm  # the Intel lab has no SDK

    with HostedVm(Path.home()) as hosted:
        yield hosted


def pytest_addoption(parser):
    parser.addoption("--all-routes", action="store_true", help="clone Linux from templates and pools too")


def pytest_generate_tests(metafunc):
    """`every_route` runs a test with clones of the live source and of a template, with and without a pool.

    A template for each fork of Linux takes minutes in all, so `any_route` does that only on request.
    """
    everywhere = metafunc.config.getoption("--all-routes")
    if "every_route" in metafunc.fixturenames or ("any_route" in metafunc.fixturenames and everywhere):
        metafunc.parametrize("route", ["live", "live pool", "template", "pool"])


@pytest.fixture
def route():
    return "live"


@pytest.fixture
def chosen_route(route, monkeypatch):
    """A source that outlives the test loses its pool, which would serve and refill during later tests."""
    monkeypatch.setattr(Home, "route", route)
    yield
    while Home.given_pools:
        with contextlib.suppress(OSError, GuestError):
            Home.given_pools.pop().call({"op": "pool", "size": 0})


@pytest.fixture
def every_route(chosen_route):
    pass


@pytest.fixture
def any_route(chosen_route):
    pass


@pytest.fixture(scope="module")
def module_home():
    """For a guest that is booted once and forked for each test."""
    with Home() as home:
        yield home
