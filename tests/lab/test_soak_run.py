"""`make soak`, with tiny counts."""

import json
import os
import subprocess
import sys

from harness import BUILD


def test_tiny_soak_passes(tmp_path):
    file = tmp_path / "report.json"
    subprocess.run(
        [sys.executable, "-m", "soak", "--clones=6", "--depth=3", f"--report={file}"],
        env={**os.environ, "PYTHONPATH": str(BUILD.parent / "experiments")},
        check=True,
    )
    report = json.loads(file.read_text())
    assert (report["passed"], report["clones"]["right"], report["chain"]["right"]) == (True, 6, 3)
    assert min(report["load"].values()) > 0
