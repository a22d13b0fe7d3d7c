"""The state of one `map`, which its workers share, be they threads or tasks."""

import contextlib
import operator
import os
import threading
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from ._machine import Machine, leave
from ._steps import Steps

Item = TypeVar("Item")
Result = TypeVar("Result")


class Abandoned(Exception):
    """Another item has failed."""


class Batch(Generic[Item, Result]):
    def __init__(
        self, source: Machine, items: Iterable[Item], concurrency: int | None, progress: bool | None
    ) -> None:
        from tqdm import tqdm  # slow to import, and only `map` needs it

        concurrency = len(os.sched_getaffinity(0)) if concurrency is None else operator.index(concurrency)
        if concurrency < 1:
            raise ValueError(f"the concurrency must be 1 or more, not {concurrency}")
        total = operator.length_hint(items)
        self.workers = min(concurrency, total or concurrency)
        self._source = source
        self._items = enumerate(items)
        self._results: dict[int, Result] = {}
        self._clones: dict[int, Machine] = {}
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

    def start(self, index: int) -> Steps[Machine]:
        (clone,) = yield from self._source.fork(None, None)
        self._clones[index] = clone
        if self._failure:
            raise Abandoned
        return clone

    def finish(self, index: int, result: Result) -> Steps[None]:
        yield from leave([self._clones[index]])
        del self._clones[index]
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
            # This is add_note(), which Python 3.10 lacks.
            vars(error).setdefault("__notes__", []).append(f"while mapping item {index}")
            raise

    def end_clones(self) -> Steps[None]:
        return leave(list(self._clones.values()))

    def close(self) -> Steps[list[Result]]:
        """For when the workers have ended. Raises the first failure."""
        self._bar.close()
        yield from self.end_clones()
        if self._failure:
            raise self._failure
        return [self._results[index] for index in range(len(self._results))]
