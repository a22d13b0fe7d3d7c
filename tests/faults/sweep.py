"""Lists the system calls that an operation makes in every process, and then fails each in turn."""

import argparse
import collections
import re
import sys
import time

from harness import PATIENCE, GuestError, Home

from .operations import OPERATIONS, Operation

# Calls that the saboteur sees, but that the kernel cannot fail: they allocate nothing, and reach no device.
SURE = re.compile(
    r"\w+ (read (eventfd|signalfd|timerfd|pipe|socket)|write eventfd"
    r"|fcntl 0x[1-4]"  # a descriptor's flags
    r"|ioctl 0x4020aea5"  # KVM_SIGNAL_MSI
    r"|flock 0x8"  # unlocking
    r"|lseek -)$"
)


def sweep(name, choose=list, tell=lambda line: None):
    """Returns a count of each kind of outcome, and the failures. A family that fails a trial is replaced."""
    outcomes, failures, sites = collections.Counter(), [], None
    while sites is None or sites:
        with Home() as home:
            operation = OPERATIONS[name](home)
            seen = [site for site in operation.observe() if not SURE.match(site[0])]
            sites = choose(seen) if sites is None else sites
            try:
                while sites:
                    site = sites.pop(0)
                    error = operation.trial(site)
                    struck = operation.saboteur.has_struck()
                    outcomes["refused" if error else "survived" if struck else "not reached"] += 1
                    tell(f"{name}: {site}: {error or ('survived' if struck else 'not reached')}")
                site = None
                assert operation.trial() is None
            except (AssertionError, GuestError, OSError) as failure:
                failures.append(f"{name}: {site}: {type(failure).__name__}: {failure}")
                tell(f"FAILED {failures[-1]}")
        operation.close()
    return outcomes, failures


def main():
    parser = argparse.ArgumentParser(prog="sweep", description=__doc__)
    parser.add_argument("operations", nargs="*", metavar="OPERATION", help=", ".join(OPERATIONS))
    parser.add_argument("--only", default="", metavar="REGEX", help="the calls to fail, such as 'keeper .*'")
    parser.add_argument("--patience", type=float, default=PATIENCE, help="seconds until a wait is a hang")
    options, failed = parser.parse_args(), False
    if unknown := set(options.operations) - set(OPERATIONS):
        parser.error(f"{unknown.pop()!r} is not one of {', '.join(OPERATIONS)}")
    Operation.patience = options.patience
    for name in options.operations or OPERATIONS:
        start = time.monotonic()
        outcomes, failures = sweep(
            name,
            lambda sites: [site for site in sites if re.search(options.only, site[0])],
            lambda line: print(line, flush=True),
        )
        print(f"== {name}: {dict(outcomes)}, {len(failures)} failures in {time.monotonic() - start:.0f} s")
        failed |= bool(failures)
    return failed


if __name__ == "__main__":
    sys.exit(main())
