"""A snapshot fuzzer, which runs in the guest. Each input meets the same machine, however the last left it.

lkvm run --daemon --name warm -i python
lkvm cp examples/fuzzer.py warm:/
lkvm exec -n warm -- python3 /fuzzer.py
lkvm fork -n warm -d fuzzer --resettable
lkvm wait -n fuzzer; lkvm logs -n fuzzer
"""

import errno
import os
import random
import time
from pathlib import Path

import hyperfork_guest

ROUNDS = 10_000
ACCOUNT = Path("/tmp/account")


def target(command: str) -> None:
    """The code under test. It destroys the file that it needs, and has a bug."""
    balance = int(ACCOUNT.read_text())
    ACCOUNT.unlink()
    verb, amount = command.split()
    balance = balance // int(amount) if verb == "split" else balance + int(amount)
    Path("/tmp/closed").write_text(str(balance))


def leave_the_caller() -> None:
    """A rewind resets connections, that of `lkvm exec` too. The console's log is kept."""
    if os.fork():
        os._exit(0)
    os.setsid()
    console = os.open("/dev/console", os.O_RDWR | os.O_NOCTTY)
    for stream in range(3):
        os.dup2(console, stream)


def checkpoint_in_a_clone() -> int:
    """The warm VM waits here for ever, and each resettable clone of it goes on."""
    while True:
        try:
            return hyperfork_guest.checkpoint()
        except OSError as error:
            if error.errno != errno.ENOTRECOVERABLE:
                raise
            time.sleep(0.2)


def main() -> None:
    ACCOUNT.write_text("100")
    leave_the_caller()
    number = checkpoint_in_a_clone()
    if number == ROUNDS:
        hyperfork_guest.done(0)
    # Each rewind reseeds `random`. Before the first, all clones would try the same input.
    if number:
        command = f"{random.choice(['add', 'split'])} {random.randrange(8)}"
        try:
            target(command)
        except Exception as error:
            print(f"Round {number}: {command!r} raises {error!r}")
            hyperfork_guest.done(1)
    hyperfork_guest.rewind()


if __name__ == "__main__":
    main()
