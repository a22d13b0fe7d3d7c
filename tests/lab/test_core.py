"""The core, with no monitor around it."""

import subprocess

from harness import BUILD, PATIENCE


def test_two_vms_run_reset_and_end_in_one_process():
    lines = subprocess.check_output([BUILD / "tests/core/two_vms"], text=True, timeout=PATIENCE).splitlines()
    first, second = lines[:8], lines[8:]
    assert first[:7] == ["101 1", "201 1", "102 2", "103 3", "restored 1", "102 2", "202 2"]
    assert second == first  # so a VM that is destroyed leaves no descriptor or mapping
