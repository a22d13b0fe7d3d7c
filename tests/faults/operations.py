"""The operations whose system calls the sweep fails. Each checks its own outcome."""

import collections
import contextlib
import errno
import itertools
import os
import re
import time

from control_groups import children, make_cgroup, remove_cgroup
from harness import PATIENCE, GuestError, Vm
from puppet_host import family, pid_of

from . import scribe
from .saboteur import CAUSE, Saboteur

WORKING_SET_REPORTS = 3


class Operation:
    """One family, whose `subject` is asked again and again. This class is the plain fork."""

    request = {}
    patience = PATIENCE

    def __init__(self, home):
        self.home, self.saboteur, self.numbers = home, Saboteur(home), itertools.count(1)
        (shared := home.path / "shared").mkdir()
        self.grants = ("--9p", f"{shared},tag", "--network", "mode=user,forward=80,deny=0.0.0.0/0")
        flags = "--rng", *self.grants, *self.limits()
        self.source = scribe.start(home, home.path / "disk", *flags, **self.saboteur.options)
        self.source.report = {"pid": pid_of(self.source)}
        self.keeper, self.subject = os.getsid(pid_of(self.source)), self.source
        self.value = self.store(self.source)
        self.set_up()
        self.stock = None

    def limits(self):
        return ()

    def close(self):
        """Once the family has ended."""

    def store(self, vm):
        return scribe.store(vm, next(self.numbers), self.patience)

    def value_of(self, vm):
        return scribe.value_of(vm, self.patience)

    def until(self, condition, complaint):
        deadline = time.monotonic() + self.patience
        while not condition():
            assert time.monotonic() < deadline, complaint()
            time.sleep(0.01)

    def call(self, vm, request):
        with vm.connect() as connection:
            connection.settimeout(self.patience)
            return vm._call(connection, request)

    def discard(self, vm):
        """The record of a VM that really ran is no leftover."""
        with contextlib.suppress(OSError):
            vm.end()
        vm.detach()
        self.until(lambda: scribe.is_gone(pid_of(vm)), lambda: f"{vm.name} did not go")
        (self.home.state / f"{vm.name}.record").unlink()

    def check_clone(self, clone):
        assert self.value_of(clone) == self.value
        self.store(clone)
        self.discard(clone)

    def take_stock(self):
        layers = scribe.layers_in_use(self.source)
        stock = collections.Counter(
            processes=len(family(self.keeper)),
            unused_layers=scribe.layers_held(pid_of(self.source)) - layers,
            other_files_in_the_journal=len(os.listdir(self.home.path / "disk.lkvm-journal")) - layers,
        )
        stock.update(
            name for name in os.listdir(self.home.state) if not name.endswith((".lineage", "verified"))
        )
        stock.update(os.listdir(self.home.path))
        for role, pid in self.residents().items():
            stock.update({f"{role}'s {kind}": count for kind, count in scribe.holdings(pid).items()})
        return stock

    def residents(self):
        return {"keeper": self.keeper, "source": pid_of(self.source)}

    def leftovers(self):
        return dict(self.take_stock() - self.stock)

    def trial(self, site=None):
        """Returns the error that the caller got, if any. With no site it only lists the calls."""
        self.before()
        error = None
        with self.saboteur.watching(pid_of(self.subject), self.keeper, site):
            try:
                outcome = self.act()
            except GuestError as refusal:
                error = str(refusal)
            self.await_rest()
        if error is None:
            self.check_success(outcome)
        else:
            self.check_failure(error)
        self.after()
        assert self.value_of(self.source) == self.value
        if self.stock:
            self.until(lambda: not self.leftovers(), lambda: f"left over: {self.leftovers()} after {error!r}")
        assert error is None or (self.saboteur.has_struck() and CAUSE.search(error)), (
            f"the caller got: {error}"
        )
        return error

    def observe(self):
        """Returns the sites of a run that follows another, so that they are those of every later run."""
        self.stock = self.take_stock()
        self.trial()
        self.trial()
        return self.saboteur.sites()

    def set_up(self):
        """Whatever a first use leaves for good is made here."""
        self.check_clone(self.source.fork())

    def before(self):
        self.value = self.store(self.source)

    def act(self):
        reply = self.call(self.subject, {"op": "fork", "name": self.home.new_name(), **self.request})
        return [Vm(self.home, clone["name"], report=clone) for clone in reply["clones"]]

    def await_rest(self):
        """For work that follows the answer."""

    def check_success(self, clones):
        assert len(clones) == self.request.get("count", 1)
        for clone in clones:
            self.check_clone(clone)

    def check_failure(self, error):
        """For what `trial` does not check itself."""

    def after(self):
        """Undoes `before`."""


class Several(Operation):
    request = {"count": 2}


class Limited(Several):
    def limits(self):
        self.cgroup = make_cgroup()
        return "--cgroup", self.cgroup, "--clone-memory", 64, "--clone-cpu", 2, "--timeout", 3600

    def take_stock(self):
        return super().take_stock() + collections.Counter(cgroups=len(children(self.cgroup)))

    def close(self):
        remove_cgroup(self.cgroup)


class FromGuest(Operation):
    """The guest gets only an errno value, and the cause is in the log."""

    def act(self):
        self.source.send("1f")
        if answer := int(self.source.expect(r"fork (-?\d+)\n", self.patience)[1]):
            assert answer == -errno.EIO
            raise GuestError(re.findall("Fork failed: .*", self.source.log())[-1])

    def check_success(self, _):
        (clone,) = (vm for vm in self.home.list() if vm["source"] == self.source.name)
        self.check_clone(Vm(self.home, clone["name"], report=clone))

    def observe(self):
        """The source writes to a file only to log the answer that the guest prints."""
        return [site for site in super().observe() if site[0] != "source pwrite64 -"]


class Resettable(Operation):
    request = {"resettable": True, "timeout": 3600}

    def check_success(self, clones):
        self.store(clones[0])
        clones[0].reset()
        super().check_success(clones)


class Command(Operation):
    def act(self):
        name = self.home.new_name()
        try:
            self.run_client("fork", "-n", self.source.name, "-d", name)
        except GuestError as error:
            # This clone has run, so it has a record, as any that was stopped.
            if "stdout" in str(error):
                assert Vm(self.home, name).wait() == 0
                (self.home.state / f"{name}.record").unlink()
            raise
        return [Vm(self.home, name)]

    def run_client(self, *arguments):
        self.home.lkvm(*arguments, timeout=self.patience, **self.saboteur.options)

    def check_success(self, clones):
        clones[0].report = {"pid": pid_of(clones[0])}
        super().check_success(clones)

    def observe(self):
        """The client's calls, from the end of the C library's start."""
        sites = [site for site in super().observe() if site[0].startswith("client")]
        return sites[sites.index(("client mprotect -", 1)) + 1 :]


class Freezing(Operation):
    def act(self):
        name = self.home.new_name()
        return Vm(self.home, name, report=self.call(self.source, {"op": "template", "name": name, "pool": 1}))

    def check_success(self, template):
        self.check_clone(template.fork())
        self.discard(template)


class FromTemplate(Operation):
    pool = 0

    def set_up(self):
        self.subject = self.source.template(pool=self.pool)
        for _ in range(WORKING_SET_REPORTS):
            self.check_clone(self.subject.fork())
            self.await_pool()

    def await_pool(self, or_strike=False):
        self.until(
            lambda: (
                not self.pool
                or (or_strike and self.saboteur.has_struck())
                or self.subject.info()["template"]["pool_ready"] == self.pool
            ),
            lambda: "the pool was not refilled",
        )

    def residents(self):
        return {**super().residents(), "template": pid_of(self.subject)}

    def before(self):
        pass


class FromPool(FromTemplate):
    pool = 1

    def await_rest(self):
        self.await_pool(or_strike=True)

    def after(self):
        """A refill that failed is tried again at the next fork."""

        def is_full():
            nonlocal failures
            if failures < (failures := self.subject.log().count("Refilling the pool failed")):
                self.check_clone(self.subject.fork())
            return self.subject.info()["template"]["pool_ready"] == self.pool

        failures = self.failures
        self.until(is_full, lambda: "the pool was not refilled")

    def before(self):
        self.failures = self.subject.log().count("Refilling the pool failed")


class FromLivePool(Operation):
    """A failure may cost the source its follower, and it then makes another."""

    def limits(self):
        return "--pool", 1, "--no-working-set"

    def set_up(self):
        self.source.await_pool()
        super().set_up()
        self.after()

    def is_full(self, clones=0):
        """Beside running clones there are the keeper, the source, its follower and the clone that waits."""
        return self.source.info()["pool_ready"] == 1 and len(family(self.keeper)) == 4 + clones

    def await_rest(self):
        self.until(lambda: self.saboteur.has_struck() or self.is_full(1), lambda: "the pool was not refilled")

    def after(self):
        """A refill that failed is tried again at the next fork. The second leaves the usual descriptors."""
        self.check_clone(self.source.fork())
        self.until(self.is_full, lambda: "the pool was not refilled")
        self.check_clone(self.source.fork())
        self.until(self.is_full, lambda: "the pool was not refilled")


class Saving(Command):
    def set_up(self):
        self.file = self.home.path / "saved"
        super().set_up()
        self.check_success(self.act())

    def act(self):
        self.run_client("save", "-n", self.source.name, self.file)

    def check_success(self, _):
        name = self.home.lkvm("restore", self.file, "--daemon", *self.grants).stdout.strip()
        assert self.value_of(restored := Vm(self.home, name)) == self.value
        restored.stop()
        (self.home.state / f"{name}.record").unlink()
        self.contents = self.file.read_bytes()

    def check_failure(self, error):
        if "is written" in error:
            self.check_success(None)
        assert self.file.read_bytes() == self.contents

    def observe(self):
        sites = Operation.observe(self)
        return sites[sites.index(("client mprotect -", 1)) + 1 :]


class Reset(Operation):
    """The subject is a new clone each time, since a first reset does more than later ones."""

    request = {"op": "reset"}

    def before(self):
        self.subject = self.source.fork(resettable=True)
        self.changed = self.store(self.subject)

    def act(self):
        return self.call(self.subject, self.request)

    def check_success(self, _):
        assert self.value_of(self.subject) == self.value
        self.store(self.subject)
        self.subject.reset()
        assert self.value_of(self.subject) == self.value

    def check_failure(self, error):
        """A clone that is half rewound must end. Any other runs on as it was."""
        if self.has_ended():
            return
        assert self.value_of(self.subject) == self.changed
        self.check_success(self.act())

    def has_ended(self):
        with contextlib.suppress(OSError, GuestError):
            self.value_of(self.subject)
            return False
        self.subject.wait()
        assert "halfway" in self.subject.info()["reason"]
        return True

    def after(self):
        self.discard(self.subject)


class Checkpoint(Reset):
    request = {"op": "checkpoint"}

    def check_success(self, _):
        self.store(self.subject)
        self.subject.reset()
        assert self.value_of(self.subject) == self.changed

    def check_failure(self, error):
        """A reset now returns to the old checkpoint or is refused, and a new checkpoint works."""
        assert self.value_of(self.subject) == self.changed
        with contextlib.suppress(GuestError):
            self.subject.reset()
            assert self.value_of(self.subject) == self.value
        self.changed = self.store(self.subject)
        self.check_success(self.act())


OPERATIONS = {
    "live": Operation,
    "count": Several,
    "resettable": Resettable,
    "limited": Limited,
    "guest": FromGuest,
    "command": Command,
    "live-pool": FromLivePool,
    "freeze": Freezing,
    "template": FromTemplate,
    "pool": FromPool,
    "save": Saving,
    "reset": Reset,
    "checkpoint": Checkpoint,
}
