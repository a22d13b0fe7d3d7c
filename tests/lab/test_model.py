"""Every way to get a VM from a VM, mixed at random, against a model of counters in RAM and on disks.

MODEL_TREES=N makes the run longer, and MODEL_SEED=N makes it another.
"""

import itertools
import os
import struct
from dataclasses import dataclass

from disk_images import MIB, blank, sector
from harness import BUILD, LKVM, MESSAGE_STATE, Home, Vm, receive
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from puppet_guest import message, until

GUEST = ("-k", BUILD / "tests/disk/counter.elf", "-m", 16, "--no-vsock", "--network", "mode=none")
COUNTERS, SECTORS_APART, FIXED_WORD = 4, 1777, 77
MOST_VMS = 6
MESSAGE_RESUME = 5
REQUEST_CHECKPOINT, REQUEST_REWIND = 5, 6

picks, flags = st.integers(0, 59), st.booleans()
edits = st.sampled_from([(counter, sign) for sign in "++-" for counter in range(COUNTERS)])


@dataclass
class Node:
    vm: Vm
    counters: tuple
    template: bool = False
    paused: bool = False
    checkpoint: tuple | None = None
    rewinds: int | None = None  # since a checkpoint that the guest set

    @property
    def runs(self):
        return not (self.template or self.paused)


def is_paused(vm, first=b""):
    with vm.connect() as connection:
        connection.sendall(first + message(MESSAGE_STATE))
        return receive(connection, 4) != bytes(4)


def assert_holds(image, disk, counters):
    for counter in range(disk - 1, COUNTERS, 2):
        found = sector(image, counter * SECTORS_APART).ljust(4, b"\0")
        assert struct.unpack_from("<I", found) == (counters[counter],)


def running(tree):
    return [node for node in tree.nodes if node.runs]


def paused(tree):
    return [node for node in tree.nodes if node.paused]


def choose(nodes, pick):
    return nodes[-1 - pick % len(nodes)]


class Tree(RuleBasedStateMachine):
    """Each step writes before and after its operation. With `busy`, the operation lands amid disk I/O."""

    def __init__(self):
        super().__init__()
        self.home, self.numbers, self.files = Home(), itertools.count(1), []
        fixed, self.image, cow = (self.home.path / name for name in ("fixed", "image", "cow"))
        fixed.write_bytes(struct.pack("<I", FIXED_WORD) * 128)
        disks = ("-d", f"{fixed},ro", "-d", blank(self.image, 32 * MIB), "-d", f"{blank(cow, 32 * MIB)},cow")
        self.first = Node(self.home.run(*GUEST, *disks), (0,) * COUNTERS)
        self.first.vm.expect("ready\n")
        self.nodes = [self.first]

    def teardown(self):
        with self.home:
            while self.nodes:
                self.end(self.nodes[0])
            until(lambda: not self.home.list("--run"))
            # The next use waits for the merge.
            self.home.run(*GUEST, "-d", f"{self.image},ro")
            assert_holds(self.image, 1, self.first.counters)

    def check(self, node, commands=""):
        question = next(self.numbers)
        node.vm.send(f"{commands}{question}?")
        faults, fixed, *found = map(int, node.vm.expect(rf"state {question} (.*)\n")[1].split())
        in_ram, on_disk = tuple(found[::2]), tuple(found[1::2])
        assert (faults, fixed, in_ram, on_disk) == (0, FIXED_WORD, node.counters, node.counters), node

    def write(self, node, edit, busy=False):
        """Checks the VM too, if it runs. A busy one stays so until its next check."""
        if not node.runs:
            return
        counter, sign = edit
        value = node.counters[counter] + 1 if sign == "+" else 0
        node.counters = (*node.counters[:counter], value, *node.counters[counter + 1 :])
        self.check(node, f"{counter}{sign}")
        if busy:
            node.vm.send(f"{(number := next(self.numbers))}*")
            node.vm.expect(f"busy {number}\n")

    def export(self, node, disk):
        path = self.home.path / "export"
        self.home.lkvm("export-disk", "-n", node.vm.name, "--index", disk, path)
        assert_holds(path, disk, node.counters)
        path.unlink()

    def resettable(self, pick, edit):
        """One is made if need be, or few runs would get as far as a reset."""
        if not any(node.checkpoint for node in self.nodes):
            self.fork(pick, edit, False, 1, resettable=True)
        return choose([node for node in self.nodes if node.checkpoint], pick)

    def adopt(self, node, edit):
        self.nodes.append(node)
        self.write(node, edit)

    def make_room(self):
        while len(self.nodes) > MOST_VMS:
            self.end(self.nodes[0])

    def wake(self, node):
        assert is_paused(node.vm) and not is_paused(node.vm, message(MESSAGE_RESUME))
        node.paused = False

    def end(self, node):
        self.nodes.remove(node)
        if node.template:
            self.nodes.append(Node(node.vm.fork(), node.counters))
            self.end(self.nodes[-1])
        else:
            if node.paused:
                self.wake(node)
            self.check(node)
        node.vm.end()

    @rule(pick=picks, edit=edits, busy=flags, count=st.sampled_from([1, 1, 2, 3]))
    def fork(self, pick, edit, busy, count, **options):
        source = choose(self.nodes, pick)
        self.write(source, edit, busy)
        counters, clones = source.counters, source.vm.fork_many(count, **options)
        self.write(source, edit)
        for number, clone in enumerate(clones, edit[0] + 1):
            node = Node(clone, counters, checkpoint=counters if options else None)
            self.adopt(node, (number % COUNTERS, "+"))
        self.make_room()

    @rule(pick=picks, edit=edits, busy=flags, count=st.sampled_from([1, 1, 2]))
    def fork_resettable(self, pick, edit, busy, count):
        self.fork(pick, edit, busy, count, resettable=True)

    @rule(pick=picks, edit=edits, busy=flags, pool=st.integers(0, 2))
    def template(self, pick, edit, busy, pool):
        source = choose(self.nodes, pick)
        self.write(source, edit, busy)
        self.nodes.append(Node(source.vm.template(pool=pool), source.counters, template=True))
        self.write(source, edit)
        self.fork(0, edit, False, 1)

    @precondition(running)
    @rule(pick=picks, edit=edits, busy=flags, pool=st.integers(1, 2), count=st.sampled_from([1, 1, 3]))
    def fork_from_a_live_pool(self, pick, edit, busy, pool, count):
        """The VM keeps its pool through whatever follows."""
        source = choose(running(self), pick)
        source.vm.call({"op": "pool", "size": pool})
        source.vm.await_pool()
        self.fork(self.nodes[::-1].index(source), edit, busy, count)

    @precondition(running)
    @rule(pick=picks, edit=edits, busy=flags)
    def pause(self, pick, edit, busy):
        node = choose(running(self), pick)
        self.write(node, edit, busy)
        node.vm.pause()
        node.paused = True

    @precondition(paused)
    @rule(pick=picks, edit=edits)
    def resume(self, pick, edit):
        self.wake(node := choose(paused(self), pick))
        self.write(node, edit)

    @rule(pick=picks, edit=edits, busy=flags)
    def checkpoint(self, pick, edit, busy):
        self.write(node := self.resettable(pick, edit), edit, busy)
        node.vm.checkpoint()
        node.checkpoint, node.rewinds = node.counters, None
        self.write(node, edit)

    @rule(pick=picks, edit=edits, busy=flags, times=st.integers(1, 3), export=flags)
    def reset(self, pick, edit, busy, times, export):
        node = self.resettable(pick, edit)
        for _ in range(times):
            self.write(node, edit, busy)
            node.vm.reset()
            node.counters, node.rewinds = node.checkpoint, None
            if export:
                self.export(node, 1 + edit[0] % 2)
        self.write(node, edit)

    @rule(pick=picks, edit=edits)
    def rewind_from_the_guest(self, pick, edit):
        if (node := self.resettable(pick, edit)).paused:
            self.wake(node)
        self.check(node)
        if node.rewinds is None:
            node.vm.send(f"{REQUEST_CHECKPOINT}a")
            node.vm.expect("answer 0\n")
            node.checkpoint, node.rewinds = node.counters, 0
        self.write(node, edit)
        node.vm.send(f"{REQUEST_REWIND}a")
        node.counters, node.rewinds = node.checkpoint, node.rewinds + 1
        node.vm.expect(f"answer {node.rewinds}\n")
        self.write(node, edit)

    @rule(pick=picks, edit=edits, busy=flags, overwrite=flags)
    def save(self, pick, edit, busy, overwrite):
        node = choose(self.nodes, pick)
        path = self.files.pop()[0] if overwrite and self.files else self.home.path / self.home.new_name()
        self.write(node, edit, busy)
        self.home.lkvm("save", "-n", node.vm.name, path)
        self.files.append((path, node.counters))
        self.write(node, edit)

    @rule(pick=picks, edit=edits, options=st.sampled_from([(), ("--template",), ("--template", "--pool", 1)]))
    def restore(self, pick, edit, options):
        if not self.files:
            self.save(pick, edit, True, False)
        (path, counters), name = choose(self.files, pick), self.home.new_name()
        self.home.lkvm("restore", path, "--name", name, "--daemon", *options)
        self.adopt(Node(Vm(self.home, name), counters, template=bool(options)), edit)
        self.make_room()

    @precondition(running)
    @rule(pick=picks, edit=edits, busy=flags)
    def migrate(self, pick, edit, busy):
        node, name = choose(running(self), pick), self.home.new_name()
        self.write(node, edit, busy)
        self.home.lkvm("migrate", "-n", node.vm.name, "--", LKVM, "restore", "-", "--name", name, "--daemon")
        self.nodes.remove(node)
        self.adopt(Node(Vm(self.home, name), node.counters), edit)

    @precondition(lambda tree: len(tree.nodes) > 1)
    @rule(pick=picks, disk=st.integers(1, 2))
    def stop(self, pick, disk):
        self.export(node := choose(self.nodes, pick), disk)
        self.end(node)


def test_one_line_of_descent_through_every_step():
    """A short random run may leave some out."""
    tree, newest, edit = Tree(), 0, (1, "+")
    try:
        tree.template(newest, edit, busy=True, pool=1)
        tree.fork_resettable(newest, edit, busy=True, count=2)
        tree.checkpoint(newest, edit, busy=True)
        tree.save(newest, edit, busy=True, overwrite=False)
        tree.pause(newest, edit, busy=True)
        tree.reset(newest, edit, busy=False, times=1, export=True)
        tree.resume(newest, (0, "+"))
        tree.rewind_from_the_guest(newest, (1, "-"))
        tree.restore(newest, edit, options=())
        tree.fork_from_a_live_pool(newest, edit, busy=True, pool=1, count=1)
        tree.migrate(newest, edit, busy=True)
        tree.stop(newest, disk=2)
    finally:
        tree.teardown()


def test_a_tree_of_vms_matches_the_model(tmp_path):
    set_hypothesis_home_dir(tmp_path)
    plan = settings(
        max_examples=int(os.environ.get("MODEL_TREES", 4)),
        stateful_step_count=25,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(int(os.environ.get("MODEL_SEED", 4)))(Tree), settings=plan)
