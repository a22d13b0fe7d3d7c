"""`hyperfork.ray` on real Ray, in a network namespace. The nodes have a mock lkvm, so none needs KVM."""

import errno
import logging
import os
import pickle
import random
import signal
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import saved_format
from harness import PATIENCE
from local_nodes import local_nodes
from net_world import own_network
from saved_format import MIB, PAGE
from sdk import mock_lkvm
from sdk.lab import SDK, eventually, live_on

import hyperfork

MEMORY = 24 * MIB
# Plan, header and RAM: the RAM has a run that crosses two pieces, and a page by itself.
USED = 2 * PAGE + 9 * MIB + PAGE


def saved_guest(path, seed=0):
    """Its zeroes are written out, as in a copy that has lost its holes."""
    noise = random.Random(seed).randbytes
    ram = (bytes(MIB) + noise(9 * MIB) + bytes(10 * MIB) + noise(PAGE)).ljust(MEMORY, b"\0")
    saved_format.write(path, {"plan": struct.pack("<Q?I", MEMORY, True, 1), "RAM": ram})
    path.write_bytes(path.read_bytes())
    return path


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    return saved_guest(tmp_path_factory.mktemp("guest") / "warm.vm")


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    program = mock_lkvm.install(tmp_path_factory.mktemp("bin"))
    with own_network(), local_nodes(LKVM=str(program), PYTHONPATH=SDK) as nodes:
        nodes.pair = [nodes.add(2), nodes.add(2)]
        nodes.connect()
        import ray

        ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
        yield nodes


@pytest.fixture(scope="module")
def ray(nodes):
    return sys.modules["ray"]


@pytest.fixture(scope="module")
def cluster(nodes, guest):
    with hyperfork.ray.spread(guest) as cluster:
        yield cluster


@pytest.fixture
def vm(cluster):
    with cluster.fork() as vm:
        yield vm


@pytest.fixture
def join(nodes, ray):
    """Adds nodes for one test."""
    added = []

    def join(cpus=1, **env):
        added.append(nodes.add(cpus, **env))
        return added[-1]

    yield join
    for node in added:
        if node.processes.any_processes_alive():
            nodes.kill(node)
    eventually(lambda: sum(node["Alive"] for node in ray.nodes()) == 2)


def entry(cluster, node):
    return next((entry for entry in cluster.nodes() if entry["id"] == node.id), {})


def clones(*nodes):
    return {name for name in live_on(*nodes) if not name.startswith("py-")}


def free_cpus(ray):
    return ray.available_resources().get("CPU", 0)


def home_of(clone):
    return clone.exec(["sh", "-c", "echo $HOME"]).stdout.decode().strip()


def meet(folder, index, count):
    """Returns once that many items have begun, so each has a slot of its own."""
    (folder / str(index)).touch()
    deadline = time.monotonic() + PATIENCE
    while len(os.listdir(folder)) < count:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_package_loads_ray_only_on_use_and_names_the_extra():
    code = "import sys, hyperfork; assert 'ray' not in sys.modules; print('loaded'); hyperfork.ray"
    env = {"PYTHONPATH": SDK}
    result = subprocess.run([sys.executable, "-S", "-c", code], env=env, capture_output=True, text=True)
    assert result.stdout == "loaded\n" and "install the extra, hyperfork[ray]" in result.stderr


@pytest.mark.parametrize(
    ("source", "options", "error", "saying"),
    [
        (7, {}, TypeError, "takes a hyperfork.Vm"),
        ("absent.vm", {}, FileNotFoundError, "absent.vm"),
        (__file__, {}, hyperfork.BootError, "is not a saved VM"),
        ("/", {}, hyperfork.BootError, "not a regular file"),
        ("", {"cpus": 1.5}, ValueError, "whole number"),
        ("", {"cpus": 0}, ValueError, "whole number"),
        ("", {"memory": 0}, ValueError, "1 MiB or more"),
        ("", {"retries": -1}, ValueError, "negative"),
        ("", {"timeout": 0}, ValueError, "positive"),
        ("", {"flags": "--verify"}, TypeError, "brackets"),
    ],
)
def test_bad_arguments_are_named(nodes, source, options, error, saying):
    with pytest.raises(error, match=saying):
        hyperfork.ray.spread(source, **options)


def test_map_uses_every_slot_keeps_the_order_and_sends_the_guest_once(nodes, cluster, guest, tmp_path, capfd):
    def job(clone, index):
        meet(tmp_path, index, 4)
        return clone.python("n * n", {"n": index}).value, home_of(clone), clone.name

    squares, homes, names = zip(*cluster.map(job, range(10), progress=True), strict=True)
    assert squares == tuple(n * n for n in range(10)) and len(set(names)) == 10
    assert set(homes) == {str(node.home) for node in nodes.pair} and not clones(*nodes.pair)
    assert "10/10" in capfd.readouterr().err
    assert cluster.map(job, []) == []
    for node in nodes.pair:
        assert entry(cluster, node)["sent"] == USED
        (copy,) = node.home.glob(".cache/hyperfork/guests/*.vm")
        assert copy.read_bytes() == guest.read_bytes()


def test_map_takes_items_only_as_its_concurrency_allows(cluster, tmp_path):
    def items():
        for index in range(4):
            assert len(os.listdir(tmp_path)) == index
            yield tmp_path / str(index)

    assert cluster.map(lambda _, path: path.touch(), items(), concurrency=1) == [None] * 4


def test_the_first_exception_ends_the_other_items_and_is_raised_as_it_is(nodes, cluster, tmp_path):
    def job(clone, index):
        meet(tmp_path, index, 3)
        return clone.python("1 / 0") if index == 2 else clone.exec(["sleep", "inf"])

    with pytest.raises(hyperfork.PythonError) as raised:
        cluster.map(job, range(1000))
    assert (
        type(raised.value) is hyperfork.PythonError and "ZeroDivisionError" in raised.value.result.traceback
    )
    assert raised.value.__notes__[-1] == "while mapping item 2" and "in job" in raised.value.__notes__[0]
    assert not clones(*nodes.pair)


def test_an_exit_is_an_exception_like_any_other(cluster, tmp_path):
    def job(*_):
        (tmp_path / os.urandom(4).hex()).touch()
        sys.exit(3)

    with pytest.raises(SystemExit, match="3"):
        cluster.map(job, [0])
    assert len(list(tmp_path.iterdir())) == 1


def test_an_items_clone_cannot_be_kept(cluster):
    with pytest.raises(hyperfork.Refused, match="cannot outlast"):
        cluster.map(lambda clone, _: clone.fork().keep(), [0])


def test_what_cannot_be_pickled_is_named(cluster):
    def job(*_):
        raise ValueError(threading.Lock())

    with pytest.raises(hyperfork.Error, match="ValueError, which cannot be pickled"):
        cluster.map(job, [0])
    with pytest.raises(TypeError, match="pickle"):
        cluster.map(lambda *_: threading.Lock(), [0])
    with pytest.raises(TypeError, match="stays in the process"):
        pickle.dumps(cluster)


def test_an_item_that_ends_its_own_clone_is_not_run_again(cluster, tmp_path):
    def job(clone, _):
        (tmp_path / clone.name).touch()
        clone.stop()
        clone.exec(["true"])

    with pytest.raises(hyperfork.VmEnded, match="has ended with status"):
        cluster.map(job, [0])
    assert len(os.listdir(tmp_path)) == 1


def test_a_remote_vm_has_every_call_of_a_local_one(vm):
    process = vm.spawn(["true"])
    for remote, local in ((vm, hyperfork.Vm), (process, hyperfork.Process)):
        calls = {name for name in vars(local) if name[0] != "_"}
        assert isinstance(remote, local) and calls <= vars(type(remote)).keys()


def test_calls_give_the_same_results_and_exceptions(vm):
    assert vm.python("x = b'\\0', {1: 2.5}; x").value == (b"\0", {1: 2.5})
    assert vm.exec(["cat"], input=memoryview(b"in"), env=os.environ).stdout == b"in"
    vm.write_file("a/b", "text")
    assert (vm.read_file("a/b"), vm.listdir("a"), vm.stat("a/b").size) == (b"text", ["b"], 4)
    with pytest.raises(hyperfork.GuestOSError) as missing:
        vm.read_file("absent")
    assert missing.value.errno == errno.ENOENT
    with pytest.raises(hyperfork.Timeout) as late:
        vm.exec(["sh", "-c", "echo step; sleep inf"], timeout=3)
    assert late.value.result.stdout == b"step\n"
    with pytest.raises(TypeError, match="list of words"):
        vm.exec("true")
    with pytest.raises(hyperfork.Refused, match="cannot outlast"):
        vm.keep()


def test_items_arguments_and_results_arrive_unchanged(ray, cluster, vm):
    odd = ["\udcff", 2**70, b"\x80", {None: (1,)}, [float("inf")], None]
    assert cluster.map(lambda clone, x: clone.python("x", {"x": x}).value, odd) == odd
    assert vm.python("x", {"x": odd}).value == odd
    assert cluster.map(lambda _, reference: ray.get(reference), [ray.put(7)]) == [7]


def test_nothing_from_a_guest_is_unpickled(cluster, vm, tmp_path):
    code = f"""
import os, pickle
class Trap:
    def __reduce__(self):
        return os.mkdir, ({str(tmp_path / "sprung")!r},)
Trap(), pickle.dumps(Trap())
"""
    for thing, pickled in (vm.python(code).value, *cluster.map(lambda vm, _: vm.python(code).value, [0])):
        assert isinstance(thing, hyperfork.Opaque) and b"sprung" in pickled
    assert not os.listdir(tmp_path)


def test_output_streams_while_the_guest_runs(vm):
    script, said = "echo first; until [ -e go ]; do sleep 0.05; done; echo last >&2", []
    vm.exec(["sh", "-c", script], on_stdout=lambda _: vm.write_file("go", ""), on_stderr=said.append)
    vm.python("print('é')", on_stdout=said.append)
    assert said[0] == b"last\n" and "".join(said[1:]) == "é\n"


def test_a_slow_callback_holds_the_guest_up_and_a_failing_one_stops_it(vm):
    def hold(_):
        time.sleep(1)
        assert "done" not in vm.listdir()
        raise KeyError

    with pytest.raises(KeyError):
        vm.exec(["sh", "-c", "echo $$ >pid; head -c 50M /dev/zero; touch done; sleep inf"], on_stdout=hold)
    assert vm.exec(["sh", "-c", "kill -0 $(cat pid)"], check=False).status
    sizes = []
    vm.exec(["head", "-c", "20M", "/dev/zero"], on_stdout=lambda data: sizes.append(len(data)))
    assert sum(sizes) == 20 * MIB


def test_ctrl_c_stops_the_guests_work(vm):
    def interrupt():
        eventually(lambda: "begun" in vm.listdir())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        vm.python("import time; x = 1; open('begun', 'w'); time.sleep(9999)")
    assert vm.python("x", timeout=PATIENCE).value == 1


def test_files_are_the_callers(vm, guest, tmp_path):
    data = random.randbytes(9 * MIB)
    (tmp_path / "tree/sub").mkdir(parents=True)
    (tmp_path / "tree/sub/large").write_bytes(data)
    (tmp_path / "tree/link").symlink_to("sub/large")
    vm.upload(tmp_path / "tree", "new/parent")
    vm.download("new/parent", tmp_path / "back")
    assert (tmp_path / "back/link").is_symlink() and (tmp_path / "back/link").read_bytes() == data
    with pytest.raises(hyperfork.TooLarge):
        vm.download("new", tmp_path / "less", limit=MIB)
    vm.save(tmp_path / "again.vm")
    assert (tmp_path / "again.vm").read_bytes() == guest.read_bytes()


def test_a_vm_and_its_processes_can_be_passed_to_a_task(ray, vm):
    @ray.remote(num_cpus=0)
    def task(vm, shell):
        said = []
        shell.write("exit 42\n")
        vm.python("print(x)", on_stdout=said.append)
        return "".join(said), vm.fork()

    vm.python("x = 7")
    shell = vm.spawn(["sh"])
    assert shell.poll() is None and [process.pid for process in vm.processes()] == [shell.pid]
    said, clone = ray.get(task.remote(vm, shell))
    assert said == "7\n" and home_of(clone) == home_of(vm)
    assert shell.wait().status == shell.status == 42


def test_clones_reserve_cpu_and_memory_until_they_end(nodes, ray, cluster):
    eventually(lambda: free_cpus(ray) == 4)
    memory = ray.available_resources()["memory"]
    with cluster.fork(name="parent") as parent:
        child = parent.fork(name="child")
        assert child.info()["node"] == parent.info()["node"]
        eventually(lambda: free_cpus(ray) == 2)
        assert ray.available_resources()["memory"] == memory - 2 * MEMORY
        with pytest.raises(hyperfork.Refused, match="can never hold over 1 clones"):
            parent.fork(2)
        with cluster.fork(2, name="pair") as pair:
            assert [vm.name for vm in pair] == ["pair-1", "pair-2"] and home_of(pair[0]) != home_of(parent)
        child.stop()
        assert parent.map(lambda clone, _: home_of(clone), range(2)) == [home_of(parent)] * 2
        parent.fork(name="left")
        cluster.fork(timeout=0.1)
    assert not clones(*nodes.pair)
    eventually(lambda: free_cpus(ray) == 4)
    with pytest.raises(hyperfork.VmEnded, match="has ended with status 0"):
        child.exec(["true"])
    with pytest.raises(TypeError, match="colour"):
        cluster.fork(colour="red")
    eventually(lambda: free_cpus(ray) == 4)


def test_a_second_spread_uses_the_cache_unless_that_is_damaged_and_close_ends_all(nodes, ray, cluster, guest):
    (copy,) = nodes.pair[1].home.glob(".cache/hyperfork/guests/*.vm")
    saved_format.flip(copy, 4 * MIB)
    before = live_on(*nodes.pair)
    with hyperfork.ray.spread(guest, pool=3, cpus=2, flags=["--no-guest-fork"]) as second:
        assert [entry(second, node)["sent"] for node in nodes.pair] == [0, USED]
        vms = second.fork(2)
        assert {"--pool=3", "--no-guest-fork"} <= set(vms[0].info()["flags"])
        object.__setattr__(second._terms, "timeout", 0.5)
        with pytest.raises(hyperfork.Timeout, match="no room for a clone .2 CPU and 24 MiB"):
            second.fork()
    assert live_on(*nodes.pair) == before
    eventually(lambda: free_cpus(ray) == 4)
    with pytest.raises(hyperfork.VmEnded):
        vms[0].exec(["true"])
    with pytest.raises(hyperfork.Error, match="has been closed"):
        second.map(print, [0])


def test_a_guest_that_no_node_can_run_is_refused_with_the_reasons(nodes, guest, tmp_path):
    saved_format.flip(saved_guest(tmp_path / "bad.vm", seed=1), 4 * MIB)
    with pytest.raises(hyperfork.BootError, match="(?s)no node can.*guest is damaged.*guest is damaged"):
        hyperfork.ray.spread(tmp_path / "bad.vm")
    with pytest.raises(hyperfork.BootError, match="offers 2 CPU and 4096 MiB, and a clone reserves 3 CPU"):
        hyperfork.ray.spread(guest, cpus=3)


def test_an_item_runs_again_as_often_as_stated(nodes, guest, tmp_path):
    def job(clone, _):
        (tmp_path / clone.name).touch()
        os._exit(1)

    lost = pytest.raises(hyperfork.VmEnded, match="died each time, with retries=1")
    with hyperfork.ray.spread(guest, retries=1) as cluster, lost:
        cluster.map(job, [0])
    assert len(os.listdir(tmp_path)) == 2 and not clones(*nodes.pair)


def test_a_lost_actor_is_replaced_and_its_item_runs_again(nodes, ray, cluster, tmp_path):
    """The function hides the failure, as one that carries on past errors does."""

    def job(clone, terms):
        (tmp_path / clone.name).touch()
        if len(os.listdir(tmp_path)) > 1:
            return "again"
        ray.kill(ray.get_actor(terms.name_on(ray.get_runtime_context().get_node_id())))
        try:
            clone.exec(["sleep", "inf"])
        except hyperfork.Error:
            return "hidden"

    assert cluster.map(job, [cluster._terms]) == ["again"]
    with cluster.fork(4) as vms:
        assert len(set(map(home_of, vms))) == 2
    assert [entry(cluster, node)["sent"] for node in nodes.pair] == [USED, USED]


def test_unfit_nodes_that_join_during_a_map_are_named_once_and_get_no_items(
    nodes, cluster, join, tmp_path, caplog
):
    def items():
        yield from range(12)
        unfit["cannot use /dev/kvm: Permission denied; remedy: join"] = join(MOCK_HOST="no-kvm")
        unfit["this host lacks: avx2"] = join(MOCK_HOST="old-cpu")
        unfit["No module named 'hyperfork'"] = join(PYTHONPATH="")
        eventually(lambda: all(entry(cluster, node).get("state") == "unfit" for node in unfit.values()))
        (tmp_path / "go").touch()

    def job(clone, _):
        while not (tmp_path / "go").exists():
            time.sleep(0.05)
        return home_of(clone)

    unfit = {}
    with caplog.at_level(logging.WARNING, "hyperfork.ray"):
        homes = cluster.map(job, items())
    assert len(homes) == 12 and set(homes) == {str(node.home) for node in nodes.pair}
    for reason, node in unfit.items():
        (message,) = [message for message in caplog.messages if node.id[:8] in message]
        assert reason in message and reason in entry(cluster, node)["reason"]
        assert entry(cluster, node)["sent"] == (USED if "avx2" in reason else 0)


def test_a_node_that_joins_gets_clones_and_its_death_loses_no_item(nodes, ray, cluster, join, tmp_path):
    late = join(2)
    late_home = str(late.home)
    with cluster.fork(6) as vms:
        vm = next(vm for vm in vms if vm.info()["node"] == late.id)
        for other in vms:
            if other is not vm:
                other.stop()

        def job(clone, index):
            if (home := home_of(clone)) == late_home:
                (tmp_path / "doomed").write_text(str(index))
                clone.exec(["sleep", "inf"])
            while not (tmp_path / "killed").exists():
                time.sleep(0.05)
            return index, home

        def kill():
            eventually((tmp_path / "doomed").exists)
            nodes.kill(late)
            (tmp_path / "killed").touch()

        (killer := threading.Thread(target=kill)).start()
        indices, homes = zip(*cluster.map(job, range(8)), strict=True)
        killer.join()
        assert indices == tuple(range(8)) and late_home not in homes
        with pytest.raises(hyperfork.VmEnded, match=late.id):
            vm.exec(["true"])
        eventually(lambda: entry(cluster, late)["state"] == "dead" and not live_on(late))
        assert entry(cluster, late)["sent"] == USED
        with cluster.fork(4):  # so the dead clone's reservation has not moved to a live node
            pass


DRIVER = """
import sys, ray, hyperfork
ray.init(sys.argv[1])
cluster = hyperfork.ray.spread(sys.argv[2])
vm = cluster.fork(name="held")
cluster.map(lambda clone, _: clone.exec(["sleep", "inf"]), range(9))
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.long)])
def test_no_vm_outlives_the_driver(nodes, ray, cluster, guest, number):
    before = live_on(*nodes.pair)
    with subprocess.Popen([sys.executable, "-c", DRIVER, nodes.address, guest], cwd=Path.home()) as driver:
        try:
            eventually(lambda: len(clones(*nodes.pair)) == 4)
            driver.send_signal(number)
            driver.wait(PATIENCE)
        finally:
            driver.kill()
    eventually(lambda: live_on(*nodes.pair) == before)
    eventually(lambda: free_cpus(ray) == 4)
