"""Diagnostics, in the form that lkvm prints them."""

import sys

MIB = 1 << 20


class BuildError(Exception):
    """Stops the build. The text names the cause and the remedy."""


def say(level: str, text: str) -> None:
    """Prints one line. Names come from untrusted files, so control characters are escaped."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    print(f"  {level}: {shown}", file=sys.stderr, flush=True)


def info(text: str) -> None:
    say("Info", text)


def warn(text: str) -> None:
    say("Warning", text)


def mebibytes(size: int) -> str:
    return f"{size / MIB:.1f} MiB"
