"""Fork, rewind and end the VM from a Python program, without starting a process. All calls need root."""

import ctypes
import operator
import os
import random
import sys

__all__ = ["checkpoint", "done", "fork", "rewind", "timer_reset"]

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
            # The SDK's interpreter writes to a pipe, which another process has yet to empty.
            if drain := getattr(getattr(stream, "buffer", None), "drain", None):
                drain()


def _reseeded(copy: int) -> int:
    if copy:
        random.seed()
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
    return copy


def fork(count: int = 1) -> int:
    """Clones the VM. Returns 0 in the source, and 1 to `count` in the clones.

    A clone reseeds `random` and NumPy's global generator, but no generator that the program made itself.
    """
    if not 1 <= operator.index(count) < 2**31:
        raise ValueError(f"cannot make {count} clones; ask for 1 or more")
    _flush()
    return _reseeded(_checked(_library.hyperfork_fork(operator.index(count))))


def checkpoint() -> int:
    """Sets the point that a resettable clone is rewound to.

    Returns 0, and again after each rewind, with how many there have been. It reseeds then as `fork` does.
    """
    _flush()
    return _reseeded(_checked(_library.hyperfork_checkpoint()))


def rewind() -> None:
    """Takes the whole VM back to its checkpoint. It does not return."""
    _flush()
    _checked(_library.hyperfork_rewind())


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
