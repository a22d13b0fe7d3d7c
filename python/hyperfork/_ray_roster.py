"""Follows Ray's list of nodes from a thread of the driver's, and gives each node an actor and the guest."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import ray
from ray.exceptions import ActorUnavailableError, RayActorError, RayError, RayTaskError
from ray.util.placement_group import PlacementGroup

from . import _saved as saved
from ._errors import Error, Timeout, excerpt
from ._ray_node import NodeActor
from ._ray_terms import Terms, only, reservations
from ._ray_vm import Line
from ._steps import Deadline

State: TypeAlias = Literal["loading", "ready", "unfit", "dead"]
Delivery: TypeAlias = asyncio.Future[Exception | None]  # to one node, with its failure

POLL_INTERVAL = 1.0
RESTARTS = 3
MAX_CALLS = 10_000  # that one node serves at once
CLOSE_PATIENCE = 90.0

log = logging.getLogger("hyperfork.ray")


@dataclass
class Node:
    id: str
    address: str
    slots: int
    state: State = "loading"
    reason: str | None = None  # why it is unfit
    sent: int = 0  # bytes of the guest
    actor: Any = None
    # Those that Ray has placed here for `Cluster.fork`. Ray would move them to another node if this one died.
    rooms: set[PlacementGroup] = field(default_factory=set)

    def line(self) -> Line:
        return Line(self.actor, self.id, self.slots)


def _cause(error: BaseException) -> str:
    """The last line of what Ray says, where that is a whole traceback."""
    if isinstance(error, RayTaskError):
        return str(error.cause)
    if isinstance(error, asyncio.TimeoutError):
        return "it did not answer in time; give `spread` a longer timeout"
    return excerpt(str(error).strip().rpartition("\n")[2]) or type(error).__name__


class Sender:
    """Sends the guest in rounds, each to all the nodes that are waiting.

    A piece is stored once for them all, so Ray can pass it from node to node. It goes when they have it.
    """

    def __init__(self, guest: saved.SavedGuest, timeout: float | None) -> None:
        self._guest, self._timeout = guest, timeout
        self._waiting: list[tuple[Node, Delivery]] = []
        self._turn = asyncio.Lock()

    async def _give(self, node: Node, outcome: Delivery, piece: Any, size: int) -> None:
        try:
            await asyncio.wait_for(node.actor.take.remote(piece), self._timeout)
            node.sent += size
        except (RayError, asyncio.TimeoutError) as error:
            if not outcome.done():
                outcome.set_result(error)

    async def _round(self) -> None:
        async with self._turn:
            takers, self._waiting, failure = self._waiting, [], None
            try:
                for piece in saved.pieces(self._guest.file):
                    if not (takers := [taker for taker in takers if not taker[1].done()]):
                        return
                    stored, size = ray.put(piece), saved.size_of(piece)
                    await asyncio.gather(*(self._give(*taker, stored, size) for taker in takers))
            except Exception as error:
                failure = error
            for _, outcome in takers:
                if not outcome.done():
                    outcome.set_result(failure)

    async def send(self, node: Node) -> None:
        outcome: Delivery = asyncio.get_running_loop().create_future()
        if not self._waiting:
            self._next_round = asyncio.create_task(self._round())
        self._waiting.append((node, outcome))
        if failure := await outcome:
            raise failure


class Roster:
    def __init__(self, guest: saved.SavedGuest, terms: Terms, restore: dict[str, Any]) -> None:
        self._guest, self._terms, self._restore = guest, terms, restore
        self._actor_class: Any = ray.remote(NodeActor)
        self._sender = Sender(guest, terms.timeout)
        self._nodes: dict[str, Node] = {}
        self._changed = threading.Condition()
        self._polls = 0
        self._ended = False
        # Derived from the nodes' states, since `map` needs them for each item.
        self.slots, self.unfit = 0, frozenset[str]()
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, name=terms.cluster, daemon=True)
        self._thread.start()

    def nodes(self) -> list[Node]:
        with self._changed:
            return list(self._nodes.values())

    def check_open(self) -> None:
        if self._ended or self._closing.is_set():
            raise Error("this cluster has been closed, or Ray has been shut down; call `spread` again")

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._ended or condition())
        self.check_open()

    def settle(self) -> None:
        """Waits until each node that Ray has now is ready, or known not to be."""
        polls = self._polls
        self._wait_for(lambda: self._polls > polls)
        nodes = self.nodes()
        self._wait_for(lambda: all(node.state != "loading" for node in nodes))

    def line_to(self, node_id: str, room: PlacementGroup) -> Line | None:
        """Waits for a node that Ray has chosen for a clone. None if it can have none."""
        self._wait_for(lambda: node_id in self._nodes and self._nodes[node_id].state != "loading")
        with self._changed:
            node = self._nodes[node_id]
            if len(node.rooms) > 2 * node.slots + 1000:
                node.rooms &= reservations(self._terms.cluster).keys()
            node.rooms.add(room)
            return node.line() if node.state == "ready" else None

    def why_none(self) -> str:
        reasons = [f"\n  {node.address}: {node.reason or 'it has died'}" for node in self.nodes()]
        return f"no node can run this guest:{''.join(reasons)}"

    def watch_for_none(self) -> Callable[[], None]:
        """Gives a check for a caller that waits. It fails once no node has been usable for the timeout."""
        deadline = Deadline(self._terms.timeout)

        def check() -> None:
            nonlocal deadline
            self.check_open()
            if self.slots:
                deadline = Deadline(self._terms.timeout)
            elif not deadline.left() and all(node.state != "loading" for node in self.nodes()):
                raise Timeout(f"for {deadline.timeout:g} s, {self.why_none()}")

        return check

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # if the loop has ended
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _set(self, node: Node, state: State, reason: str | None = None) -> None:
        if state == "unfit":
            log.warning("hyperfork: node %s (%s) gets no clones: %s", node.address, node.id[:8], reason)
        with self._changed:
            self.slots += node.slots * ((state == "ready") - (node.state == "ready"))
            self.unfit = self.unfit | {node.id} if state == "unfit" else self.unfit - {node.id}
            node.state, node.reason = state, reason
            self._changed.notify_all()

    async def _load(self, node: Node) -> None:
        guest, terms = self._guest, self._terms
        options = {"name": terms.name_on(node.id), "label_selector": only(node.id)}
        node.actor = self._actor_class.options(num_cpus=0, max_concurrency=MAX_CALLS, **options).remote(
            terms, node.id, node.slots, self._restore
        )
        if not await asyncio.wait_for(node.actor.prepare.remote(guest.checksum, guest.size), terms.timeout):
            await self._sender.send(node)
            await asyncio.wait_for(node.actor.finish.remote(), terms.timeout)

    async def _await_loss(self, node: Node) -> str:
        while True:
            try:
                await node.actor.watch.remote()
                return "its template was stopped"
            except ActorUnavailableError:
                await asyncio.sleep(POLL_INTERVAL)

    def _dismiss(self, node: Node) -> None:
        """Ends the actor, and so the VMs, and frees what they had reserved."""
        if node.actor is not None:
            ray.kill(node.actor)
        with self._changed:
            rooms, node.rooms = node.rooms, set()
        for room, name in reservations(self._terms.cluster).items():
            if room in rooms or name.startswith(self._terms.name_on(node.id)):
                ray.util.remove_placement_group(room)

    async def _tend(self, node: Node) -> None:
        """An actor or a template that is lost is started again, since its node may well be sound."""
        for _ in range(1 + RESTARTS):
            try:
                await self._load(node)
                self._set(node, "ready")
                reason = await self._await_loss(node)
            except Exception as error:
                reason = _cause(error)
                if not isinstance(error, RayActorError) or error.actor_init_failed:
                    break
            self._set(node, "loading")
            self._dismiss(node)
        self._set(node, "unfit", reason)
        self._dismiss(node)

    def _poll(self, tasks: dict[str, asyncio.Task[None]]) -> None:
        for entry in ray.nodes():  # type: ignore[no-untyped-call]
            node, resources = self._nodes.get(entry["NodeID"]), entry["Resources"]
            if entry["Alive"] and not node:
                node = Node(entry["NodeID"], entry["NodeManagerAddress"], self._terms.slots(resources))
                with self._changed:
                    self._nodes[node.id] = node
                if node.slots:
                    tasks[node.id] = asyncio.create_task(self._tend(node))
                else:
                    has = f"{resources.get('CPU', 0):g} CPU and {int(resources.get('memory', 0)) >> 20} MiB"
                    self._set(node, "unfit", f"it offers {has}, and a clone reserves {self._terms}")
            elif node and not entry["Alive"] and node.state != "dead":
                if node.id in tasks:
                    tasks.pop(node.id).cancel()
                self._set(node, "dead")
                self._dismiss(node)
        with self._changed:
            self._polls += 1
            self._changed.notify_all()

    async def _follow(self) -> None:
        tasks: dict[str, asyncio.Task[None]] = {}
        while ray.is_initialized() and not self._closing.is_set():
            with contextlib.suppress(RayError):  # its control service may be restarting
                self._poll(tasks)
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._closing.wait(), POLL_INTERVAL)
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        if ray.is_initialized():
            await self._end_nodes()

    async def _end_nodes(self) -> None:
        actors = [node.actor for node in self.nodes() if node.actor and node.state in ("loading", "ready")]
        closing = [node.actor.close.remote() for node in self.nodes() if node.state == "ready"]
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.gather(*closing, return_exceptions=True), CLOSE_PATIENCE)
        for actor in actors:
            ray.kill(actor)
        for room in reservations(self._terms.cluster):
            ray.util.remove_placement_group(room)

    def _run(self) -> None:
        try:
            with contextlib.closing(self._loop), self._guest.file:
                self._loop.run_until_complete(self._follow())
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()
