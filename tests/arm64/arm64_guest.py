"""Starts and questions the guest in tests/arm64/guest, whose main.c lists the commands."""

import functools

from harness import BUILD, Home
from saved_guest import migrate, restore, save

GUEST = BUILD / "tests/arm64/state.elf"
FLAGS = ("-k", GUEST, "--rng", "--no-vsock", "--network", "mode=none")
NO_INTERRUPT, TIMER, VMGENID, FIRST_LPI = 1023, 27, 36, 8192
FORK, DONE, CHECKPOINT, REWIND = 0x100, 0x200, 0x500, 0x600


def answer(vm):
    return int(vm.expect(r"=([0-9a-f]+)\n")[1], 16)


def ask_all(vm, orders):
    """Each order is a vCPU's digit, a command and perhaps an argument."""
    vm.send("".join(f"{order}\n" for order in orders.split()))
    return [answer(vm) for _ in orders.split()]


def ask(vm, command, argument=0, cpu=0):
    return ask_all(vm, f"{cpu}{command}{argument:x}")[0]


def start(home, *flags, cpus=4):
    vm = home.run(*FLAGS, "-m", 64, "-c", cpus, *flags)
    answer(vm)
    return vm


def scramble(vm, seed):
    for cpu in (0, 1):
        ask_all(vm, " ".join(f"{cpu}{command}{seed + cpu:x}" for command in "SVKRC"))
    ask_all(vm, f"0D{seed:x} 0X{seed:x} 0Y{seed % 4}")


def prepare(vm):
    """Leaves vCPU 1 running, 2 turned off again and 3 never on, with interrupts of every kind under way."""
    ask_all(vm, "0O1 0O2 2F")
    scramble(vm, 0x11)
    assert all(ask_all(vm, "0L 0M0 0M1 0M2 0M3 0M4 0U4 0m2"))
    assert ask_all(vm, "0i3e8 1P1 1h3e8") == [FIRST_LPI + 2, 0, 1]
    ask_all(vm, "0P3 1P2 1Q38 0N0 0N1 1T1")
    while not ask(vm, "o", 2):
        pass
    return vm


def disturb(vm):
    """Changes all that `prepare` has set, and ends with the timer's interrupt active."""
    observe(vm)
    scramble(vm, 0x26)
    ask_all(vm, "0U2 0M5 0N5 0N3 0Q39 0P0 0O3 1T1")
    assert ask(vm, "h", 1000, cpu=1) == TIMER


def drain(vm, cpu):
    return sorted(iter(lambda: ask(vm, "i", cpu=cpu), NO_INTERRUPT))


def observe(vm):
    """Uses up the interrupts that are pending."""
    seen = {"off": ask_all(vm, "0o1 0o2 0o3"), "distributor": ask(vm, "d")}
    seen |= {"code": ask(vm, "x"), "mapping": ask(vm, "y"), "vector length": ask(vm, "b")}
    commands = {"system": "s", "vectors": "v", "keys": "k", "redistributor": "r", "interface": "c"}
    seen |= {name: ask_all(vm, f"0{command} 1{command}") for name, command in commands.items()}
    seen["pending"] = [drain(vm, 0), drain(vm, 1)]
    seen["active"] = [ask(vm, "E", 1, cpu=1), drain(vm, 1)]
    ask_all(vm, "0N2 0N4 0N5 0m3")
    seen["messages"] = [drain(vm, 0), drain(vm, 1)]
    return seen


def by_fork(route):
    def copy(source):
        source.home.route = route
        return prepare(source).fork()

    return copy


def by_grandchild(source):
    clone = prepare(source).fork()
    grandchild = clone.fork()
    clone.stop()
    return grandchild


def by_waiting_pool(source):
    """The pool's clone is older than all of the state."""
    source.call({"op": "pool", "size": 1})
    source.await_pool()
    clone = prepare(source).fork()
    assert clone.report["pooled"]
    return clone


def by_trained_pool(source):
    """The clone's first vCPU has run the monitor's loop over the working set."""
    template = prepare(source).template(pool=1)
    source.pause()
    while (status := template.info()["template"])["learning"] or not status["pool_ready"]:
        if status["learning"]:
            ask(clone := template.fork(), "x")
            clone.stop()
    clone = template.fork()
    assert status["working_set_kib"] and clone.report["pooled"]
    return clone


def by_file(source):
    return restore(source.home, save(prepare(source), source.home.path / "saved"), "--name", "copy")


def by_migration(source):
    return migrate(prepare(source), "--name", "copy")


def rewound(clone):
    for _ in range(2):
        disturb(clone)
        clone.reset()
    return clone


def by_reset(source):
    clone = prepare(source).fork(resettable=True)
    source.pause()
    return rewound(clone)


def by_checkpoint(source):
    clone = source.fork(resettable=True)
    source.pause()
    prepare(clone).checkpoint()
    return rewound(clone)


ROUTES = {
    "clone": by_fork("live"),
    "grandchild": by_grandchild,
    "template": by_fork("template"),
    "pool": by_fork("pool"),
    "trained pool": by_trained_pool,
    "live pool": by_waiting_pool,
    "file": by_file,
    "migration": by_migration,
    "reset": by_reset,
    "checkpoint": by_checkpoint,
}


def observe_copy(home, route, *flags):
    source = start(home, *flags)
    copy = ROUTES[route](source)
    if route != "migration":
        source.stop()
    return observe(copy)


@functools.cache
def expected(*flags):
    """What a VM shows that was never copied."""
    with Home() as home:
        return observe(prepare(start(home, *flags)))
