"""Fork and end the VM from inside a Python program, without starting a process. All calls need root."""

import ctypes
import operator
import os
import random
import sys

__all__ = ["done", "fork", "timer_reset"]

_library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libhyperfork-guest.so"), use_errno=True)
_library.hyperfork_strerror.restype = ctypes.c_char_p


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, _library.hyperfork_strerror(code).decode())
    return result


def _flush() -> None:
    """What is still buffered would be lost at `done`, and printed again by every clone."""
    for stream in (sys.stdout, sys.stderr):
        if stream is not None and not stream.closed:
            stream.flush()


def fork(count: int = 1) -> int:
    """Clones the VM. Returns 0 in the source, and 1 to `count` in the clones.

    A clone reseeds `random` and NumPy's global generator, but no generator that the program made itself.
    """
    if not 1 <= operator.index(count) < 2**31:
        raise ValueError(f"cannot make {count} clones; ask for 1 or more")
    _flush()
    index = _checked(_library.hyperfork_fork(operator.index(count)))
    if index:
        random.seed()
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
    return index


def done(status: int = 0) -> None:
    """Ends this VM with a status from 0 to 255. It does not return."""
    if not 0 <= operator.index(status) <= 255:
        raise ValueError(f"the status must be from 0 to 255, not {status}")
    _flush()
    _checked(_library.hyperfork_done(operator.index(status)))


def timer_reset() -> None:
    """Has the monitor log a `Counter` line with the microseconds since the last one."""
    _flush()
    _checked(_library.hyperfork_timer_reset())
