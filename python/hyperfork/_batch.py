"""The state of one `map`, which its workers share, be they threads or tasks."""

import contextlib
import operator
import os
import threading
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from ._errors import add_note
from ._machine import Machine, leave
from ._steps import Steps

Item = TypeVar("Item")
Result = TypeVar("Result")


class Abandoned(Exception):
    """Another item has failed."""


class Tally(Generic[Item, Result]):
    """The items, their results and the progress bar, wherever the clones are."""

    def __init__(self, items: Iterable[Item], concurrency: int | None, progress: bool | None) -> None:
        from tqdm import tqdm  # slow to import, and only `map` needs it

        concurrency = len(os.sched_getaffinity(0)) if concurrency is None else operator.index(concurrency)
        if concurrency < 1:
            raise ValueError(f"the concurrency must be 1 or more, not {concurrency}")
        total = operator.length_hint(items)
        self.workers = min(concurrency, total or concurrency)
        self._items = enumerate(items)
        self._results: dict[int, Result] = {}
        self._failure: BaseException | None = None
        self._taking, self._lock = threading.Lock(), threading.Lock()
        self._bar = tqdm(
            total=total or None, unit="clone", disable=None if progress is None else not progress
        )

    def jobs(self) -> Iterator[tuple[int, Item]]:
        """Each worker takes items from one of these, until they run out or one fails."""
        while not self._failure:
            with self._taking:
                job = next(self._items, None)
            if not job:
                return
            yield job

    def go_on(self) -> None:
        if self._failure:
            raise Abandoned

    def record(self, index: int, result: Result) -> None:
        with self._lock:
            self._results[index] = result
            self._bar.update()

    def fail(self, error: BaseException) -> None:
        with self._lock:
            self._failure = self._failure or error

    @contextlib.contextmanager
    def blame(self, index: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            add_note(error, f"while mapping item {index}")
            raise

    def results(self) -> list[Result]:
        """For when the workers have ended. Raises the first failure."""
        self._bar.close()
        if self._failure:
            raise self._failure
        return [self._results[index] for index in range(len(self._results))]


class Batch(Tally[Item, Result]):
    """With the clones of a source on this host."""

    def __init__(
        self, source: Machine, items: Iterable[Item], concurrency: int | None, progress: bool | None
    ) -> None:
        super().__init__(items, concurrency, progress)
        self._source = source
        self._clones: dict[int, Machine] = {}

    def start(self, index: int) -> Steps[Machine]:
        (clone,) = yield from self._source.fork(None, None)
        self._clones[index] = clone
        self.go_on()
        return clone

    def finish(self, index: int, result: Result) -> Steps[None]:
        yield from leave([self._clones[index]])
        del self._clones[index]
        self.record(index, result)

    def end_clones(self) -> Steps[None]:
        return leave(list(self._clones.values()))

    def close(self) -> Steps[list[Result]]:
        self._bar.close()
        yield from self.end_clones()
        return self.results()
