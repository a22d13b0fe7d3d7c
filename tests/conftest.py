"""Every test has its own HOME, and a fixture owns every VM in it, clones included."""

import os
from pathlib import Path

import pytest
from harness import Home

# Downloads stay shared, although HOME changes.
os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def home():
    with Home() as home:
        yield home


@pytest.fixture(params=["live", "template", "pool"])
def every_route(request, monkeypatch):
    """Runs a test with clones of the live source, of a template of it, and from that template's pool."""
    monkeypatch.setattr(Home, "route", request.param)


@pytest.fixture(scope="module")
def module_home():
    """For a guest that is booted once and forked for each test."""
    with Home() as home:
        yield home
