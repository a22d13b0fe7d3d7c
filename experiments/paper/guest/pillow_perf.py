"""Runs the user's copy of pillow-perf, which lies beside this package, in place of our workload."""

import contextlib
import io
import os
import runpy
import sys
import time

import PIL.Image  # noqa: F401  (a clone made after the imports is to have it)

FOLDER = os.path.normpath(os.path.join(__file__, "../../../pillow-perf"))


class Workload:
    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size
        os.chdir(FOLDER)
        sys.path.insert(0, FOLDER)

    def run(self, suite: str) -> tuple[float, None]:
        """The time includes pillow-perf's set-up. It keeps no images, so there is no checksum."""
        sys.argv = ["run.py", suite, "--size", "{}x{}".format(*self.size), "--runs", "1"]
        start = time.perf_counter()
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                runpy.run_path("run.py", run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise
        return time.perf_counter() - start, None
