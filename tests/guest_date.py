"""Linux loses timer ticks while it boots on a busy host, so a copy's date is judged by its source's."""

import time


def date_lag(vm):
    """The least and the most seconds by which the guest's date may be behind the host's."""
    before = time.time()
    date = int(vm.sh("date +%s"))
    return before - date - 1, time.time() - date


def assert_same_lag(vm, lag):
    least, most = date_lag(vm)
    assert least - 0.5 < lag[1] and lag[0] < most + 0.5, (lag, least, most)
