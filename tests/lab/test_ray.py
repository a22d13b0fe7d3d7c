"""`hyperfork.ray` with real guests on two real nodes. tests/test_sdk_ray.py has what needs no KVM."""

import os
import re
import shutil
import subprocess
import sys
import threading
import time

import pytest
from harness import BUILD, LKVM
from local_nodes import local_nodes
from net_world import own_network
from sdk.lab import SDK, eventually, inside, live, live_on

import hyperfork

pytestmark = pytest.mark.long

TIMEOUT = 900  # an emulator takes a minute to start one of Ray's workers
NO_ADX = "7.0.1-80000"  # which x86-64-v3 does without
TOTAL = 10**6 * (10**6 - 1) // 2


def test_the_example_starts_two_nodes(home):
    with own_network():
        result = subprocess.run(
            [sys.executable, BUILD.parent / "examples/cluster.py"],
            env=home.env | {"LKVM": str(LKVM), "PYTHONPATH": SDK},
            stdout=subprocess.PIPE,
            text=True,
            check=True,
            timeout=2 * TIMEOUT,
        )
    assert f"total: {TOTAL}\n" in result.stdout and "largest: 999999\n" in result.stdout
    assert len(re.findall(r"sent [1-9]\d* MiB", result.stdout)) == 2 and not live(home)


@pytest.fixture(scope="module")
def warm(module_home):
    """It boots before Ray starts, and has no Python, to spare the emulator. The example has NumPy."""
    with inside(module_home), hyperfork.boot(memory=256, cpu_model="x86-64-v3") as vm:
        vm.write_file("/tmp/kept", "7")
        template = vm.template()
        vm.stop()
        yield template


def sh(vm, script):
    return vm.exec(["sh", "-c", script]).stdout.decode().strip()


@pytest.fixture(scope="module")
def nodes(module_home, warm):
    """The second has an older CPU."""
    older = shutil.copy(BUILD / "tests/hosts/lkvm-other-cpu", module_home.path / "lkvm")
    shutil.copy(BUILD / "lkvm-nat", module_home.path)
    with own_network(), inside(module_home), local_nodes(PYTHONPATH=SDK) as nodes:
        nodes.pair = [nodes.add(2), nodes.add(2, LKVM=str(older), OTHER_CPU=NO_ADX)]
        nodes.connect()
        yield nodes


@pytest.fixture(scope="module")
def cluster(nodes, warm):
    with hyperfork.ray.spread(warm, pool=1, timeout=TIMEOUT) as cluster:
        yield cluster
    assert not live_on(nodes.pair[0])


def fork_on(cluster, node, **options):
    """Three clones do not fit on one node."""
    clones = list(cluster.fork(3, **options))
    clones.remove(wanted := next(vm for vm in clones if vm.info()["node"] == node.id))
    for other in clones:
        other.stop()
    return wanted


def test_a_node_with_an_older_cpu_or_no_kvm_gets_no_clones(nodes, caplog):
    with hyperfork.boot(memory=256) as vm:
        with hyperfork.ray.spread(vm, timeout=TIMEOUT) as cluster:
            (message,) = [record.message for record in caplog.records if record.name == "hyperfork.ray"]
            assert nodes.pair[1].id[:8] in message and "features that this host lacks: adx" in message
            assert [clone.info()["node"] for clone in cluster.fork(2)] == [nodes.pair[0].id] * 2
        with pytest.raises(hyperfork.BootError, match="(?s)cannot use /absent.*remedy.*cannot use /absent"):
            hyperfork.ray.spread(vm, flags=["--dev=/absent"], timeout=TIMEOUT)


def test_a_clone_has_the_usual_calls_here_and_in_a_task(nodes, cluster, tmp_path):
    import ray

    @ray.remote(num_cpus=0)
    def task(vm):
        said = []
        vm.exec(["cat", "/tmp/kept"], on_stdout=said.append)
        return b"".join(said)

    with fork_on(cluster, nodes.pair[0], resettable=True) as vm:
        vm.write_file("/tmp/kept", "8")
        vm.checkpoint()
        vm.remove("/tmp/kept")
        vm.reset()
        assert ray.get(task.remote(vm)) == b"8"
        vm.upload(__file__, "/tmp/test")
        with vm.template() as template, template.fork() as child:
            assert child.info()["node"] == nodes.pair[0].id and sh(child, "cat /tmp/kept") == "8"
            assert child.stat("/tmp/test").size == os.path.getsize(__file__)
        vm.save(tmp_path / "back.vm")
        vm.pause()
        with pytest.raises(hyperfork.Refused, match="paused"):
            vm.exec(["true"])
        vm.resume()
        vm.set_timeout(TIMEOUT)
        assert 0 < vm.time_left() <= TIMEOUT and vm.forward(80) == vm.host_port(80)
    assert isinstance(vm.logs(), str)
    with hyperfork.restore(tmp_path / "back.vm") as back:
        assert sh(back, "cat /tmp/kept") == "8"


DRIVER = f"""
import sys, ray, hyperfork
ray.init(sys.argv[1])
cluster = hyperfork.ray.spread(sys.argv[2], timeout={TIMEOUT})
cluster.fork(name="held")
cluster.map(lambda clone, _: clone.exec(["sleep", "inf"]), range(9))
"""


def test_no_vm_outlives_a_killed_driver(nodes, warm, tmp_path):
    warm.save(tmp_path / "vm")
    before = live_on(*nodes.pair)
    with subprocess.Popen([sys.executable, "-c", DRIVER, nodes.address, tmp_path / "vm"]) as driver:
        try:
            # Two templates, and a clone for each CPU
            eventually(lambda: len(live_on(*nodes.pair) - before) == 6 or driver.poll() is not None, TIMEOUT)
            assert driver.poll() is None
        finally:
            driver.kill()
    eventually(lambda: live_on(*nodes.pair) == before)


def test_a_node_that_is_killed_during_a_map_loses_no_item(nodes, cluster, tmp_path):
    survivor, victim = nodes.pair
    victims_home = str(victim.home)

    def job(clone, index):
        if os.environ["HOME"] == victims_home:
            (tmp_path / "doomed").touch()
            clone.exec(["sleep", "inf"])
        while not (tmp_path / "killed").exists():
            time.sleep(0.5)
        script = f"echo $(($(cat /tmp/kept) * {index})); cat /proc/sys/kernel/random/uuid"
        return clone.exec(["sh", "-c", script]).stdout.split()

    def kill():
        try:
            eventually((tmp_path / "doomed").exists, TIMEOUT)
            nodes.kill(victim)
        finally:
            (tmp_path / "killed").touch()

    held = fork_on(cluster, victim)
    assert sh(held, "cat /tmp/kept") == "7"
    sent = [node["sent"] for node in cluster.nodes()]
    (killer := threading.Thread(target=kill)).start()
    products, draws = zip(*cluster.map(job, range(10)), strict=True)
    killer.join()
    assert list(map(int, products)) == list(range(0, 70, 7)) and len(set(draws)) == 10
    with pytest.raises(hyperfork.VmEnded, match=victim.id):
        held.exec(["true"])
    eventually(lambda: not live_on(victim))
    assert [node["sent"] for node in cluster.nodes()] == sent and 0 < sent[0] == sent[1] < 128 << 20
    assert len(live_on(survivor)) == 1
