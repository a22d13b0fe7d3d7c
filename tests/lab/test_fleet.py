"""Seeing many VMs at once: trees, usage, top, following a log, and the host's ps."""

import re
import signal
import subprocess
import termios
from pathlib import Path

import pytest
from harness import PATIENCE
from puppet_guest import ask, start, until
from puppet_host import Terminal, family, keeper_of, pid_of, read_until

DIRTY_KIB = 32 << 10


@pytest.fixture(scope="module")
def fleet(module_home):
    """Two families. The first one's source has written 32 MiB, and the second has lost its first VM."""
    source = start(module_home, "-m", 64, name="source")
    ask(source, f"{DIRTY_KIB // 4}P", "dirtied")
    vms = {"source": source, "a": source.fork(name="a"), "b": source.fork(name="b")}
    between = vms["a"].fork(name="between")
    vms["é 1"] = between.fork(name="é 1")
    between.stop()
    other = start(module_home, name="other")
    vms["template"] = other.template("template", pool=1)
    vms["x"] = vms["template"].fork(name="x")
    other.stop()
    return vms


def tree(home, *flags):
    return [
        re.sub(r" +(running|template$|ended \d).*", "", line[6:])
        for line in home.lkvm("list", "--tree", *flags).stdout.splitlines()[2:]
    ]


def title(pid):
    return Path(f"/proc/{pid}/cmdline").read_text().removesuffix("\0")


@pytest.mark.usefixtures("fleet")
def test_tree(module_home):
    second = ["`- template", "   `- x"]
    assert tree(module_home) == ["source", "|- a", "|  `- é 1", "`- b", "(first VM has ended)", *second]
    first = ["source", "|- a", "|  `- between", "|     `- é 1", "`- b"]
    assert tree(module_home, "--ended") == ["other", *second, *first]


def test_shared_memory_is_counted_once_in_the_total(module_home, fleet):
    before = fleet["b"].info()
    assert before["private_kib"] < DIRTY_KIB / 4 and before["shared_kib"] > DIRTY_KIB
    total = before["family_total"]
    assert total["vms"] == 4 and DIRTY_KIB < total["memory_kib"] < 2 * DIRTY_KIB
    ask(fleet["b"], f"{DIRTY_KIB // 8}P", "dirtied")
    vms = {vm["name"]: vm for vm in module_home.list()}
    after = vms["b"]
    assert after["private_kib"] > DIRTY_KIB / 2 and after["cpu_ms"] >= before["cpu_ms"]
    assert after["family_total"]["memory_kib"] - total["memory_kib"] == pytest.approx(DIRTY_KIB / 2, rel=0.2)
    assert after["family_total"]["cpu_ms"] >= after["cpu_ms"] + vms["source"]["cpu_ms"]
    assert after["family_total"]["cpu_ms"] > 0 and "cpu_ms" not in fleet["b"].info("--no-usage")
    assert after["family"] == vms["source"]["family"] != vms["x"]["family"]


def test_templates_memory_counts_until_its_last_clone_ends(home):
    source = start(home, "-m", 64)
    ask(source, f"{DIRTY_KIB // 4}P", "dirtied")
    template = source.template()
    clone = template.fork()
    assert template.info()["shared_kib"] > DIRTY_KIB
    source.stop()
    template.stop()
    until(lambda: DIRTY_KIB < clone.info()["family_total"]["memory_kib"] < 1.5 * DIRTY_KIB)


def test_each_process_has_its_own_title(fleet):
    kinds = {"source": "vm", "a": "clone", "é 1": "clone", "template": "template", "x": "clone"}
    until(lambda: all(title(pid_of(fleet[name])) == f"lkvm: {kind} {name}" for name, kind in kinds.items()))
    keeper = keeper_of(fleet["x"])
    until(lambda: "lkvm: pool of template" in map(title, family(keeper)))


@pytest.mark.usefixtures("fleet")
def test_top_prints_one_table_after_another_to_a_pipe(module_home):
    tables = module_home.lkvm("top", "--count", 2, "--delay", 0.1).stdout.split("\n\n")
    assert len(tables) == 2
    for table in tables:
        assert table.startswith("VMs: 6, families: 2,") and "\x1b" not in table
        assert re.search(
            r"family +\d+ +\d+:\d\d\.\d +\d+\.\dM +- +0K  \(total of 4\)\n.* source\n.* \|- a\n", table
        )


@pytest.mark.parametrize("ending", ["key", "signal"])
@pytest.mark.usefixtures("fleet")
def test_top_fits_a_terminal_and_leaves_it_as_found(module_home, ending):
    terminal = Terminal()
    termios.tcsetwinsize(terminal.device, (6, 30))
    top = module_home.spawn("top", **terminal.streams)
    lines = re.sub(rb"\x1b\[.", b"", terminal.expect(b"and 6 more")).splitlines()
    assert max(map(len, lines)) == 30 and not terminal.is_as_found()
    if ending == "key":
        terminal.type(b"q")
    else:
        top.terminate()
    assert top.wait(PATIENCE) == (0 if ending == "key" else -signal.SIGTERM) and terminal.is_as_found()
    terminal.close()


def test_logs_follows_until_the_vm_or_the_reader_ends(home):
    vm = start(home)
    follower, abandoned = (home.spawn("logs", "-f", "--n", vm.name, stdout=subprocess.PIPE) for _ in range(2))
    read_until(abandoned.stdout.fileno(), b"ready\n")
    abandoned.stdout.close()
    assert abandoned.wait(PATIENCE) == 0
    early = read_until(follower.stdout.fileno(), b"ready\n")
    vm.send("7p3d")
    assert (early + follower.stdout.read()).decode() == vm.log() and "pong 7" in vm.log()
    assert follower.wait(PATIENCE) == 0 and home.lkvm("logs", "-f", "-n", vm.name).stdout == vm.log()
