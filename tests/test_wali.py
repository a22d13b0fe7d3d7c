"""hyperfork-wali as a program, on modules that are built from tests/wali/ or from text."""

import ctypes
import gzip
import random
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, PATIENCE

RUNTIME = BUILD / "hyperfork-wali"
MODULES = BUILD / "tests/wali"
SERVER = MODULES / "server.wasm"
CASES = [
    (module, case)
    for module in ("calls", "guards", "jumps", "jumps-O0", "mappings", "processes", "signals")
    for case in re.findall(
        r"\bCASE\((\w+)\)", (Path(__file__).parent / f"wali/{module.removesuffix('-O0')}.c").read_text()
    )
]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, env=None, stdin=subprocess.DEVNULL):
    options = {"stdin": stdin, "timeout": PATIENCE, "start_new_session": True}
    return subprocess.run([RUNTIME, *arguments], env=env or {}, capture_output=True, text=True, **options)


def failure(status, *arguments):
    result = run(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1), result.stderr
    return result.stderr


def assemble(text):
    """Writes m.wasm, with the assembler in Wasmtime's library."""
    library, vector = ctypes.CDLL(BUILD / "obj/wali/libwasmtime.so"), (ctypes.c_size_t * 2)()
    assert not library.wasmtime_wat2wasm(text.encode(), ctypes.c_size_t(len(text)), vector), text
    Path("m.wasm").write_bytes(ctypes.string_at(vector[1], vector[0]))
    return "m.wasm"


def program(body, imports="", rest="(memory 1 100 shared)"):
    return assemble(f'(module {imports} {rest} (func $main (export "_start") {body}))')


def imported(name, parameters="", result="(result i64)"):
    return f'(import "wali" "{name}" (func ${name} (param {parameters}) {result}))'


EXIT = imported("__proc_exit", "i32", "")
JUMPS = imported("setjmp", "i32", "(result i32)") + imported("longjmp", "i32 i32", "")


@pytest.mark.parametrize(("module", "case"), CASES)
def test_case(module, case):
    with open("/proc/self/mem" if case == "open_memory_file" else "/dev/null", "rb") as stdin:
        result = run(MODULES / f"{module}.wasm", case, stdin=stdin)
    assert (result.returncode, result.stdout, result.stderr) == (0, "done", "")


def test_arguments_and_environment_are_the_modules():
    result = run(SERVER, "--help", "", "a b", env={"A": "x=y z", "TWO": "lines\nB=c", "EMPTY": ""})
    assert result.stdout == f"{SERVER}\n--help\n\na b\nA=x=y z\nEMPTY=\n"


def test_environment_file_as_an_editor_saves_it():
    Path("env").write_bytes(b"\xef\xbb\xbfA=1\r\n\r\n# note\r\n  B=two words\r\nC=")
    result = run("--env-file=env", "--argv0=name", SERVER, "x", env={"OTHER": "1"})
    assert result.stdout == "name\nx\nA=1\nB=two words\nC=\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"A=1\nexport B=2\n", "env:2: expected NAME=VALUE"),
        ("A=1".encode("utf-16"), "UTF-8"),
        (None, "No such"),
    ],
)
def test_bad_environment_file(text, cause):
    if text:
        Path("env").write_bytes(text)
    assert cause in failure(2, "--env-file=env", SERVER, "x")


@pytest.mark.parametrize("arguments", [[], ["--bad", "m"], ["--env-file"], ["--compile=.", "m", "x"]])
def test_bad_usage(arguments):
    failure(2, *arguments)


def test_files_that_are_not_modules():
    whole = SERVER.read_bytes()
    for data, cause in [
        (b"", "not a WebAssembly module"),
        (b"(module)", "binary format"),
        (gzip.compress(whole), "not compressed"),
        (b"\0asm\x0d\0\x01\0", "components"),
        (whole[:300], "not a valid module: unexpected end"),
    ]:
        Path("file").write_bytes(data)
        assert cause in failure(126, "file")
    assert "not a WebAssembly module" in failure(126, ".")
    assert failure(127, "absent") == "hyperfork-wali: absent: No such file or directory\n"


@pytest.mark.parametrize(
    ("imports", "rest", "cause"),
    [
        (imported("SYS_nonsense"), "(memory 1)", "wali.SYS_nonsense is not part of WALI"),
        (imported("SYS_a\\nb").replace("$SYS_a\\nb", ""), "(memory 1)", "wali.SYS_a b is not"),
        ('(import "wasi_snapshot_preview1" "fd_write" (func))', "(memory 1)", "preview1.fd_write is not"),
        ('(import "wali" "g" (global i32))', "(memory 1)", "wali.g is not"),
        (imported("SYS_close", "i32 i32"), "(memory 1)", "wali.SYS_close has the wrong type"),
        (imported("SYS_close", "f64"), "(memory 1)", "wali.SYS_close has the wrong type"),
        (imported("SYS_getpid", "", "(result funcref)"), "(memory 1)", "wali.SYS_getpid has the wrong type"),
        ("", "", "has no memory"),
        ("", "(memory i64 1)", "64-bit"),
        ("", "(memory 1) (memory 1)", "multiple memories"),
    ],
)
def test_modules_that_cannot_run(imports, rest, cause):
    module = program("", imports, rest)
    assert cause in failure(126, module)
    assert cause in failure(126, "--compile=.", module)


def test_a_library_is_not_a_program():
    assert "exports no function _start" in failure(126, assemble("(module (memory 1))"))


PROTECT = "(drop (call $SYS_mprotect (i32.const 4096) (i32.const 4096) (i32.const 0)))"
BLOCK_ALL = """(i64.store (i32.const 8) (i64.const -1))
    (drop (call $SYS_rt_sigprocmask (i32.const 0) (i32.const 8) (i32.const 0) (i32.const 8)))"""


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("unreachable", "`unreachable` instruction executed, in main"),
        ("(drop (i32.div_u (i32.const 1) (i32.load (i32.const 8))))", "divide by zero"),
        ("(call $main)", "stack exhausted"),
        (f"{BLOCK_ALL} (i32.store (i32.const -8) (i32.const 1))", "out of bounds memory access"),
        (f"{PROTECT} (i32.store (i32.const 4096) (i32.const 1))", "out of bounds memory access"),
        (f"{PROTECT} (memory.fill (i32.const 4096) (i32.const 1) (i32.const 4000))", "protected"),
        ("(call $set) (call $longjmp (i32.const 8) (i32.const 1))", "function that had returned"),
        ("(call $longjmp (i32.const -8) (i32.const 1))", "longjmp was given a bad address"),
        ("(drop (call $__wasm_thread_spawn (i32.const 7) (i32.const 0))) (loop (br 0))", "address 7"),
    ],
)
def test_a_trap_gets_one_line(body, cause):
    imports = JUMPS + imported("SYS_mprotect", "i32 " * 3) + imported("SYS_rt_sigprocmask", "i32 " * 4)
    imports += imported("__wasm_thread_spawn", "i32 i32", "(result i32)")
    rest = "(memory 1 1 shared) (func $set (drop (call $setjmp (i32.const 8))))"
    assert cause in failure(134, program(body, imports, rest))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGSEGV])
def test_a_signal_with_no_handler_kills(number):
    body = f"(drop (call $SYS_kill (i32.wrap_i64 (call $SYS_getpid)) (i32.const {number:d})))"
    assert run(program(body, imported("SYS_kill", "i32 i32") + imported("SYS_getpid"))).returncode == -number


@pytest.mark.parametrize("memory", ["(memory 1)", '(import "env" "memory" (memory 1 2))'])
def test_a_memory_that_is_not_shared_runs_without_threads(memory):
    imports = EXIT + imported("__wasm_thread_spawn", "i32 i32", "(result i32)")
    rest = f'{memory} (data (i32.const 8) "\\64")'
    refusal = "(call $__wasm_thread_spawn (i32.const 0) (i32.const 0))"
    body = f"(call $__proc_exit (i32.add (i32.load (i32.const 8)) {refusal}))"
    assert run(program(body, imports, rest)).returncode == 100 - 38


def test_the_modules_own_exceptions_pass_through_setjmp():
    rest = """(memory 1) (tag $own (param i32))
        (func $inner (result i32)
            (block $caught (result i32)
                (try_table (catch $own $caught)
                    (if (i32.eqz (call $setjmp (i32.const 8)))
                        (then (call $longjmp (i32.const 8) (i32.const 1))))
                    (throw $own (i32.const 20)))
                (i32.const 0))
            (throw $own (i32.add (i32.const 3))))"""
    body = "(block (result i32) (try_table (result i32) (catch $own 0) (call $inner))) (call $__proc_exit)"
    assert run(program(body, EXIT + JUMPS, rest)).returncode == 23


def test_compiled_code_takes_no_descriptor():
    assert run("--compile=.", MODULES / "calls.wasm").returncode == 0
    assert run(MODULES / "calls.wasm", "descriptors", env={"HYPERFORK_WALI_CACHE": "."}).stdout == "done"


def test_compiled_code_is_used_only_for_its_own_module():
    def status():
        return run("m.wasm", env={"HYPERFORK_WALI_CACHE": "."}).returncode

    compiled = {}
    for number in 1, 2:
        assert run("--compile=.", program(f"(call $__proc_exit (i32.const {number}))", EXIT)).returncode == 0
        (compiled[number],) = set(Path().glob("*.cwasm")) - set(compiled.values())
        assert status() == number
    compiled[1].replace(compiled[2])
    assert status() == 1
    compiled[2].write_bytes(b"damaged")
    assert status() == 2
    assert "cannot write to absent" in failure(126, "--compile=absent", "m.wasm")


class Maze:
    """A random function with setjmp in every kind of block, as text and as flat steps that model it."""

    FUEL = 60
    # Each step adds to a hash, from which the next choice comes. So a wrong step changes all after it.
    SUPPORT = """(memory 1) (global $stack (mut i32) (i32.const 0)) (global $hash (mut i32) (i32.const 0))
        (global $fuel (mut i32) (i32.const 0))
        (func $mix (param i32) (global.set $hash (i32.rem_u
            (i32.add (i32.mul (global.get $hash) (i32.const 31)) (local.get 0)) (i32.const 1000003))))
        (func $choose (result i32) (call $mix (i32.const 7))
            (global.set $fuel (i32.sub (global.get $fuel) (i32.const 1)))
            (i32.and (i32.gt_s (global.get $fuel) (i32.const 0)) (global.get $hash)))"""

    def __init__(self, seed):
        self.random, self.steps, self.labels = random.Random(seed), [], []
        self.text = self.setjmp(0) + self.setjmp(1) + self.sequence([])

    def label(self):
        self.labels.append(None)
        return len(self.labels) - 1

    def place(self, label):
        self.labels[label] = len(self.steps)

    def setjmp(self, buffer):
        under = self.random.randrange(100)
        self.steps.append(("setjmp", buffer, under))
        return f"(call $mix (i32.add (i32.const {under}) (call $setjmp (i32.const {8 + 256 * buffer}))))"

    def sequence(self, around):
        return " ".join(self.statement(around) for _ in range(self.random.randint(1, 4)))

    def statement(self, around):
        kinds = ["setjmp", "longjmp"] + ["br_if", "br_table"] * bool(around)
        kind = self.random.choice(kinds + ["block", "loop", "if"] * (len(around) < 4))
        buffer, label = self.random.randrange(2), self.label()
        if kind == "setjmp":
            return self.setjmp(buffer)
        if kind == "longjmp":
            self.steps.append(("longjmp", buffer, label + 1))
            jump = f"(call $longjmp (i32.const {8 + 256 * buffer}) (i32.const {label + 1}))"
            return f"(if (call $choose) (then {jump}))"
        if kind.startswith("br"):
            depth = self.random.randrange(len(around))
            self.steps.append(("if chosen", around[~depth], None))
            table = f"(block (br_table 0 {depth + 1} (call $choose)))"
            return f"(br_if {depth} (call $choose))" if kind == "br_if" else table
        if kind == "if":
            other = self.label()
            self.steps.append(("unless chosen", other, None))
            first = self.sequence([*around, label])
            self.steps.append(("go", label, None))
            self.place(other)
            text = f"(if (call $choose) (then {first}) (else {self.sequence([*around, label])}))"
        else:
            self.place(label)
            text = f"({kind} {self.sequence([*around, label])})"
        if kind != "loop":
            self.place(label)
        return text

    def outcome(self):
        state, fuel, at, buffers = 0, self.FUEL, 0, {}
        while at < len(self.steps):
            (kind, operand, number), at = self.steps[at], at + 1
            if kind == "setjmp":
                buffers[operand], state = (at, number), (state * 31 + number) % 1000003
            elif kind == "go":
                at = self.labels[operand]
            else:
                state, fuel = (state * 31 + 7) % 1000003, fuel - 1
                if (fuel > 0 and state % 2 == 1) == (kind == "unless chosen"):
                    continue
                if kind == "longjmp":
                    at, under = buffers[operand]
                    state = (state * 31 + under + number) % 1000003
                else:
                    at = self.labels[operand]
        return state


def test_longjmp_lands_in_any_nest_of_blocks():
    mazes = [Maze(seed) for seed in range(100)]
    functions = " ".join(f"(func $maze{number} {maze.text})" for number, maze in enumerate(mazes))
    body = " ".join(
        f"""(global.set $hash (i32.const 0)) (global.set $fuel (i32.const {Maze.FUEL})) (call $maze{number})
        (if (i32.ne (global.get $hash) (i32.const {maze.outcome()}))
            (then (call $__proc_exit (i32.const {number + 1}))))"""
        for number, maze in enumerate(mazes)
    )
    result = run(program(body, EXIT + JUMPS, Maze.SUPPORT + functions))
    assert (result.returncode, result.stderr) == (0, "")
