"""virtine.h, for ctypes, which lets go of the GIL during each call."""

import ctypes
import functools
import platform
from ctypes import POINTER, c_char, c_char_p, c_int, c_long, c_size_t, c_ssize_t, c_uint, c_uint64, c_void_p

from ._errors import NotInstalled, Unsupported
from ._program import find

FAULT, DENIED, TIMEOUT, MEMORY_LIMIT, UNSUPPORTED, BAD_PROGRAM, HOST_ERROR, INTERRUPTED = range(1, 9)
FUNCTION, FOLDER = 1, 2
READ, WRITE = 1, 2
SNAPSHOT_AT_ENTRY, LENIENT, INTERRUPTIBLE = 1, 2, 4
MOST_MIB = 32768
MOST_SECONDS = 1e9

HostFunction = ctypes.CFUNCTYPE(c_long, c_void_p, c_void_p, c_size_t, c_void_p, c_size_t)


def read(address: int, size: int) -> bytes:
    """Unlike ctypes.string_at, this takes sizes from 2 GiB up."""
    return (c_char * size).from_address(address).raw if size >> 31 else ctypes.string_at(address, size)


class Grant(ctypes.Structure):
    _fields_ = [
        ("kind", c_int),
        ("flags", c_uint),
        ("name", c_char_p),
        ("function", HostFunction),
        ("context", c_void_p),
        ("host_fd", c_int),
        ("guest_fd", c_int),
    ]


class Policy(ctypes.Structure):
    _fields_ = [("grants", POINTER(Grant)), ("count", c_size_t)]


class Options(ctypes.Structure):
    _fields_ = [
        ("arguments", POINTER(c_char_p)),
        ("environment", POINTER(c_char_p)),
        ("directory", c_char_p),
        ("policy", Policy),
        ("memory", c_uint64),
        ("output_limit", c_uint64),
        ("timeout_ns", c_uint64),
        ("timeout_signal", c_int),
        ("pool", c_uint),
        ("flags", c_uint),
        ("kvm", c_char_p),
    ]


class Bytes(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("size", c_size_t)]

    def value(self) -> bytes:
        return read(self.data, self.size) if self.size else b""


class Result(ctypes.Structure):
    _fields_ = [
        ("error", c_int),
        ("status", c_int),
        ("signal", c_int),
        ("system_call", c_int),
        ("address", c_uint64),
        ("output", Bytes),
        ("errors", Bytes),
        ("returned", c_ssize_t),
        ("message", c_char * 400),
        ("vm", c_void_p),
    ]


def policy(grants: list[Grant]) -> Policy:
    return Policy((Grant * len(grants))(*grants), len(grants))


@functools.cache
def load() -> ctypes.CDLL:
    if platform.machine() != "x86_64":
        raise Unsupported("virtines need an x86-64 host; use a clone")
    try:
        library = ctypes.CDLL(str(find().parent / "virtine/lib/libvirtine.so.1"))
    except OSError as error:
        raise NotInstalled(f"cannot load libvirtine, which comes with lkvm: {error}") from None
    result = POINTER(Result)
    library.virtine_open.argtypes = [c_char_p, POINTER(Options), result]
    library.virtine_open.restype = c_void_p
    library.virtine_call.argtypes = [c_void_p, c_char_p, c_size_t, POINTER(Policy), result]
    library.virtine_resume.argtypes = library.virtine_release.argtypes = [result]
    library.virtine_close.argtypes = [c_void_p]
    return library
