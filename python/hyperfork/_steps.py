"""Every operation is written once, as a generator that yields what it waits for.

`run` drives one by blocking, and `hyperfork.aio` from an event loop. Either may resume it early, and throws
an interruption (Ctrl-C, a cancellation) into it, after which it may go on waiting in order to clean up.
"""

import contextlib
import math
import select
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from typing import NamedTuple, TypeAlias, TypeVar

from ._errors import Error

T = TypeVar("T")

LONGEST_WAIT = 3600.0  # poll(2) cannot take every float


class Wait(NamedTuple):
    """Until `fd` is readable, or writable if `writing`, or `seconds` have passed.

    With `awaitable`, which a user's callback has returned, until that is done or `seconds` have passed.
    """

    seconds: float
    fd: int | None = None
    writing: bool = False
    awaitable: Awaitable[object] | None = None


Steps: TypeAlias = Generator[Wait, None, T]


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not timeout > 0:
            raise ValueError(f"the timeout must be a positive number of seconds or None, not {timeout!r}")
        self.timeout = math.inf if timeout is None else timeout
        self._end = time.monotonic() + self.timeout

    def remaining(self) -> float:
        """0 once it has passed, and infinite if there is no timeout."""
        return max(self._end - time.monotonic(), 0)

    def left(self) -> float:
        """Seconds to wait for at a time, or 0 once it has passed."""
        return min(self.remaining(), LONGEST_WAIT)

    def within(self, seconds: float) -> "Deadline":
        """This one, or one in `seconds` if that is sooner."""
        return self if self._end <= time.monotonic() + seconds else Deadline(seconds)


def naps(deadline: Deadline, longest: float) -> Iterator[Wait]:
    """Ever longer waits, for what has no descriptor to watch."""
    seconds = 0.001
    while left := deadline.left():
        yield Wait(min(seconds, left))
        seconds = min(seconds * 1.5, longest)


def on_failure(steps: Steps[T], undo: Callable[[], Steps[None]]) -> Steps[T]:
    try:
        return (yield from steps)
    except GeneratorExit:
        raise
    except BaseException:
        with contextlib.suppress(Error):
            yield from undo()
        raise


def uninterrupted(steps: Steps[T], undo: Callable[[T], Steps[None]] | None = None) -> Steps[T]:
    """Holds one interruption back until `steps` is done, and its result undone. A second gets through."""
    held: BaseException | None = None
    try:
        while True:
            wait = next(steps)
            try:
                yield wait
            except BaseException as interruption:
                if held or isinstance(interruption, GeneratorExit):
                    raise
                held = interruption
    except StopIteration as stop:
        result: T = stop.value
    except Error:
        if held:
            raise held from None
        raise
    finally:
        steps.close()
    if held:
        if undo:
            yield from undo(result)
        raise held
    return result


def refuse_to_await(awaitable: Awaitable[object]) -> None:
    if isinstance(awaitable, Coroutine):
        awaitable.close()
        raise TypeError(
            "a blocking call cannot await its callback; give a plain function, or use hyperfork.aio"
        )


def run(steps: Steps[T]) -> T:
    try:
        wait = next(steps)
        while True:
            try:
                if wait.awaitable is not None:
                    refuse_to_await(wait.awaitable)
                poller = select.poll()
                if wait.fd is not None:
                    poller.register(wait.fd, select.POLLIN | (select.POLLOUT if wait.writing else 0))
                poller.poll(wait.seconds * 1000)
            except BaseException as interruption:
                wait = steps.throw(interruption)
            else:
                wait = next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result
