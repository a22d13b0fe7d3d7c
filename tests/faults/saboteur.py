"""Drives saboteur.c."""

import collections
import contextlib
import errno
import mmap
import os
import re
import struct

from harness import BUILD

IDLE, LISTING, STRIKING = range(3)
HEAD, CALL_SIZE, MOST_CALLS = struct.Struct("<6i64s"), 64, 4096
# Almost any call can really give it, and lkvm expects it of none.
CODE = errno.ENOMEM
# pthread_create turns it into EAGAIN, and some messages have their own words for it.
CAUSE = re.compile(f"{os.strerror(CODE)}|thread.*{os.strerror(errno.EAGAIN)}|has no memory")


class Saboteur:
    def __init__(self, home):
        path = home.path / "plan"
        path.write_bytes(bytes(HEAD.size + CALL_SIZE * MOST_CALLS))
        with path.open("r+b") as file:
            self._plan = mmap.mmap(file.fileno(), 0)
        # For Home's `run` and `lkvm`
        self.options = {
            "executable": BUILD / "tests/faults/saboteur",
            "env": {**home.env, "SABOTEUR_PLAN": str(path)},
        }

    @contextlib.contextmanager
    def watching(self, source, keeper, site=None):
        """Fails the call at the site, which is its name and which of that name it is, or else lists all."""
        call, nth = site or ("", 0)
        HEAD.pack_into(self._plan, 0, IDLE, nth, 0, CODE, source, keeper, call.encode())
        self._plan[0] = STRIKING if site else LISTING
        try:
            yield
        finally:
            self._plan[0] = IDLE

    def has_struck(self):
        _, countdown, *_, target = HEAD.unpack_from(self._plan)
        return any(target) and countdown <= 0

    def sites(self):
        count, seen, sites = HEAD.unpack_from(self._plan)[2], collections.Counter(), []
        assert count <= MOST_CALLS
        for at in range(HEAD.size, HEAD.size + count * CALL_SIZE, CALL_SIZE):
            call = self._plan[at : at + CALL_SIZE].rstrip(b"\0").decode()
            seen[call] += 1
            sites.append((call, seen[call]))
        return sites
