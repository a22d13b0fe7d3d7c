"""A cluster's `map`: a Ray task for each item, which gives the function a fork of its node's template."""

import contextlib
import os
import queue
import socket
import time
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias

import ray
from ray import cloudpickle
from ray.exceptions import NodeDiedError, RayActorError, RayError, RayTaskError, WorkerCrashedError

from ._batch import Item, Result, Tally
from ._blocking import Vm, attach
from ._errors import Error, NoSuchVm, Timeout, VmEnded, add_note
from ._owner import owners
from ._ray_roster import POLL_INTERVAL, Roster
from ._ray_terms import Terms, all_but
from ._steps import Deadline

ACTOR_PATIENCE = 5.0  # for the driver to notice a new node
SPARE_TASKS = 64  # that queue in Ray beyond those for the nodes that it has, so that it sees the demand

_templates: dict[str, tuple[Any, Vm]] = {}  # in a worker: the actor and the template of its latest cluster


class TemplateLost(Exception):
    """The node's actor or template ended under an item. Ray retries the task, as it does if a node dies."""


@dataclass
class Misplaced:
    """In place of a result: the node has no template, so the item has not begun."""

    node: str | None = None


@dataclass
class Raised:
    """In place of a result. Ray would wrap the function's exception in a class of its own."""

    error: BaseException

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        where = f"on {socket.gethostname()}:\n{''.join(traceback.format_tb(error.__traceback__))}"
        try:
            cloudpickle.loads(cloudpickle.dumps(error))  # type: ignore[no-untyped-call]
        except Exception:
            error = Error(f"{type(error).__name__}, which cannot be pickled: {error}")
        add_note(error, where.rstrip())
        return cls(error)


Outcome: TypeAlias = tuple[Any] | Raised | Misplaced


def _template_name(actor: Any) -> str | None:
    """Unlike `ray.get`, this does not lend the task's CPU to another while it waits."""
    with contextlib.suppress(RayActorError):
        name: str | None = actor.template.remote().future().result()
        return name
    return None


def _find_template(terms: Terms) -> tuple[Any, Vm] | None:
    if (found := _templates.get(terms.cluster)) and found[1]._machine.link.is_live():
        return found
    _templates.clear()
    patience = Deadline(ACTOR_PATIENCE)
    while patience.left():
        with contextlib.suppress(ValueError, NoSuchVm, VmEnded):
            actor = ray.get_actor(terms.name_on(ray.get_runtime_context().get_node_id()))
            if name := _template_name(actor):
                template = attach(name)
                if member := (link := template._machine.link).member():
                    owners.of(link.home).cluster_families.add(member.identity.family)
                return _templates.setdefault(terms.cluster, (actor, template))
        time.sleep(0.2)
    return None


def run_item(terms: Terms, prefix: str, function: Callable[[Vm, Any], Any], wrapped: tuple[Any]) -> Outcome:
    """The item and the result are each in a tuple, which Ray pickles as it is.

    It would replace a bare reference by its value, and refuse bare text that is not valid Unicode.
    """
    if not (found := _find_template(terms)):
        return Misplaced(ray.get_runtime_context().get_node_id())
    (actor, template), intact = found, False
    outcome: Outcome
    try:
        with template.fork(name=f"{prefix}{os.urandom(6).hex()}") as clone:
            outcome = (function(clone, *wrapped),)
            intact = clone._machine.link.is_live()
    except (Exception, SystemExit) as error:  # Ray would take an exit for a crash, and retry
        outcome = Raised.of(error)
    # A dying node takes the clone with it. What the function made of that is not the item's outcome.
    if not intact and not _template_name(actor):
        raise TemplateLost
    return outcome


class RayMap(Generic[Item, Result]):
    """Hands Ray the items a few at a time, so there may be any number of them."""

    def __init__(self, roster: Roster, terms: Terms, retries: int, function: Callable[[Vm, Item], Result]):
        self._roster, self._terms, self._retries = roster, terms, retries
        self._function = ray.put(function)
        self._prefix = f"map-{os.urandom(6).hex()}-"
        options: dict[str, Any] = {"max_retries": retries, "retry_exceptions": [TemplateLost]}
        self._task: Any = ray.remote(num_cpus=terms.cpus, memory=terms.memory, **options)(run_item)
        # By index: the task, its item, and the nodes that it was kept from.
        self._pending: dict[int, tuple[Any, Item, frozenset[str]]] = {}
        self._misplaced: dict[int, Deadline] = {}  # the items that a ready node has turned away
        self._finished: queue.SimpleQueue[tuple[int, Future[Outcome]]] = queue.SimpleQueue()

    def _submit(self, index: int, item: Item) -> None:
        unfit = self._roster.unfit
        task = self._task.options(label_selector=all_but(unfit)) if unfit else self._task
        reference = task.remote(self._terms, self._prefix, self._function, (item,))
        self._pending[index] = reference, item, unfit
        reference.future().add_done_callback(lambda future: self._finished.put((index, future)))

    def _outcome(self, future: Future[Outcome], unfit: frozenset[str]) -> Outcome:
        try:
            return future.result()
        except (TemplateLost, WorkerCrashedError, NodeDiedError) as error:
            raise VmEnded(
                f"the item's node or worker died each time, with retries={self._retries}", None
            ) from error
        except RayTaskError:
            # On a new node that lacks this package, the task cannot even say that it is misplaced.
            self._roster.settle()
            if self._roster.unfit - unfit:
                return Misplaced()
            raise

    def _collect(self, tally: Tally[Item, Result], index: int, future: Future[Outcome]) -> None:
        _, item, unfit = self._pending.pop(index)
        outcome = self._outcome(future, unfit)
        if isinstance(outcome, Misplaced):
            is_ready = any(node.id == outcome.node and node.state == "ready" for node in self._roster.nodes())
            if is_ready and not self._misplaced.setdefault(index, Deadline(self._terms.timeout)).left():
                raise Timeout(
                    f"Ray's workers on node {outcome.node} cannot find its template; is HOME the same?"
                )
            self._submit(index, item)
        elif isinstance(outcome, Raised):
            raise outcome.error
        else:
            tally.record(index, *outcome)

    def _abandon(self) -> None:
        """Cancelling does not interrupt a call to a guest, but that returns when its clone ends."""
        running = [reference for reference, _, _ in self._pending.values()]
        for reference in running:
            ray.cancel(reference)
        while True:
            nodes = [node for node in self._roster.nodes() if node.state == "ready"]
            for ending in [node.actor.end_clones.remote(self._prefix) for node in nodes]:
                with contextlib.suppress(RayError):
                    ray.get(ending)
            if not running:
                return
            _, running = ray.wait(running, num_returns=len(running), timeout=POLL_INTERVAL, fetch_local=False)

    def run(self, items: Iterable[Item], concurrency: int | None, progress: bool | None) -> list[Result]:
        tally = Tally[Item, Result](items, concurrency, progress)
        jobs, check = tally.jobs(), self._roster.watch_for_none()
        try:
            while True:
                most = concurrency or 2 * self._roster.slots + SPARE_TASKS
                while len(self._pending) < most and (job := next(jobs, None)):
                    with tally.blame(job[0]):
                        self._submit(*job)
                if not self._pending:
                    break
                check()
                try:
                    index, future = self._finished.get(timeout=POLL_INTERVAL)
                except queue.Empty:
                    continue
                with tally.blame(index):
                    self._collect(tally, index, future)
        except BaseException as error:
            tally.fail(error)
            if ray.is_initialized():
                self._abandon()
        return tally.results()
