import time

import pytest
from harness import Home


@pytest.fixture(scope="session")
def aged():
    """Templates of a guest with a timer pending, and the time at which they were frozen."""
    with Home() as home:
        source = home.boot()
        source.sh("( (sleep 100; echo overdue timer fired) & )")
        source.sh("until grep -q nanosleep /proc/[0-9]*/wchan; do :; done")
        templates = {"template": source.template(), "pool": source.template(pool=1)}
        source.stop()
        yield templates, time.monotonic()


@pytest.fixture(scope="session", autouse=True)
def start_ageing(request):
    """They do their waiting while the other tests run."""
    if any("aged" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("aged")
