"""A template and a pool that have waited for minutes."""

import re
import time

import pytest

WAIT = 150


@pytest.mark.parametrize("kind", ["template", "pool"])
def test_clone_wakes_in_the_present(aged, kind):
    templates, frozen_at = aged
    time.sleep(max(frozen_at + WAIT - time.monotonic(), 0))
    clone = templates[kind].fork(name=f"from-{kind}")
    assert (clone.name, clone.report["pooled"]) == (f"from-{kind}", kind == "pool")
    clone.expect("overdue timer fired", timeout=60)

    before = time.time()
    date = int(clone.sh("date +%s"))
    assert before - 20 < date <= time.time() + 1
    assert float(clone.sh("cat /proc/uptime").split()[0]) > WAIT
    clone.sh("sleep 0.2; until dmesg | grep -q 'reseeded due to virtual machine fork'; do sleep 0.1; done")
    assert not re.findall(
        r".*\b(?:stalls?(?! warnings suppressed)|lockup|WARNING|unstable)\b.*", clone.sh("dmesg")
    )
    clone.stop()
