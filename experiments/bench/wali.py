"""WALI modules against native programs, taking turns, and a module's first result."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

from harness import BUILD, PATIENCE, GuestError, Home, Vm

from .measure import OUTPUT, boot, now_ms, progress
from .table import Baseline, Row, markdown, row

FILES = OUTPUT / "wali"
MIB = 512
CALL_TARGET, PROGRAM_TARGET = 1.5, 2
# Each program's module, Debian's build of it, and their input.
PROGRAMS = {
    "Lua": ("lua.wasm", "lua5.4", "work.lua"),
    "SQLite": ("sqlite3.wasm", "sqlite3", "-batch <work.sql"),
}
# Each prints the square of a number.
JOBS = {"calls.wasm": ["{}"], "lua.wasm": ["-e", "print({0} * {0})"]}

Shell = Callable[[str], str]


def compare_calls(shell: Shell, runs: int) -> Iterator[Row]:
    for call in "getpid", "write":
        commands = (f"./calls {call}", f"hyperfork-wali calls.wasm {call}")
        pairs = [[int(shell(command)) / 1000 for command in commands] for _ in progress(range(runs), call)]
        if not all(map(all, pairs)):
            raise GuestError(f"{call} failed")
        native = Baseline("native", statistics.median(first for first, _ in pairs))
        yield row(f"WALI: {call}", [second for _, second in pairs], native, CALL_TARGET, "ns")


def compare_programs(shell: Shell, runs: int) -> Iterator[Row]:
    for name, (module, debians, work) in PROGRAMS.items():
        if not (FILES / module).exists():
            print(f"bench: {name} is left out; WALI_PROGRAMS names a folder with {module}", file=sys.stderr)
            continue
        times: dict[str, list[float]] = {debians: [], f"hyperfork-wali {module}": []}
        answers = set()
        for _ in progress(range(runs), name):
            for program, samples in times.items():
                start = now_ms()
                answers.add(shell(f"{program} {work}"))
                samples.append(now_ms() - start)
        if len(answers) != 1:
            raise GuestError(f"the builds of {name} disagree: {answers}")
        native, ours = times.values()
        yield row(f"WALI: {name}", ours, Baseline("Debian's", statistics.median(native)), PROGRAM_TARGET)


def ask(vm: Vm, module: str, *flags: str) -> None:
    number = random.randrange(10_000)
    words = [word.format(number) for word in JOBS[module]]
    answer = vm.home.lkvm("exec", "-n", vm.name, *flags, "--", f"/wali/{module}", *words).stdout
    if int(answer) != number**2:
        raise GuestError(f"{module} squared {number} to {answer}")


def first_results(source: Vm, module: str, runs: int) -> Row:
    cold, cloned = [], []
    ask(source, module)
    template = source.template()
    for _ in progress(range(runs), f"first result of {module}"):
        start = now_ms()
        fresh = boot(source.home, MIB, image="wali")
        ask(fresh, module)
        cold.append(now_ms() - start)
        fresh.stop()
        start = now_ms()
        ask(template, module, "--fork")
        cloned.append(now_ms() - start)
    template.stop()
    return row(
        f"WALI: first result of {module} in a clone", cloned, Baseline("cold start", statistics.median(cold))
    )


def run(runs: int) -> Iterator[Row]:
    with Home() as home:
        vm = home.boot("-m", MIB, image=OUTPUT / "wali.cpio")
        yield from compare_calls(vm.sh, runs)
        yield from compare_programs(lambda command: vm.sh(command, 5 * PATIENCE), runs)
        yield from (first_results(vm, module, runs) for module in JOBS if (FILES / module).exists())


def run_on_host(runs: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}", "HYPERFORK_WALI_CACHE": cache}

        def shell(command: str) -> str:
            return subprocess.check_output(["sh", "-c", command], cwd=FILES, env=env, text=True)

        for module in FILES.glob("*.wasm"):
            shell(f'hyperfork-wali --compile="$HYPERFORK_WALI_CACHE" {module.name}')
        return [*compare_calls(shell, runs), *compare_programs(shell, runs)]


if __name__ == "__main__":
    print(markdown(run_on_host(21)))
