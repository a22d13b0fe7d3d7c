"""The SDK's client and its interpreter, both on the host, with a mock between them."""

import asyncio
import json
import math
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sdk.mock_vm import MockVm

import hyperfork
from hyperfork import _interpreter, _values, aio


@pytest.fixture
def mock(tmp_path, monkeypatch):
    home = tmp_path / ("longer than a socket's path " * 4)
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    with MockVm(home, "source", "clone") as mock:
        yield mock


@pytest.fixture
def vm(mock):
    vm = hyperfork.attach("source")
    vm.python("kept = 42")
    return vm


def wait_for(file):
    while not file.exists():
        time.sleep(0.01)


def test_reopening_a_stream_does_not_break_it(vm):
    assert vm.python("import os; _ = os.system('echo hi >/dev/stderr')").stderr == "hi\n"
    assert vm.python("import sys; print('next', file=sys.stderr)").stderr == "next\n"


def test_dict_whose_keys_collide_is_refused():
    """Each repeat of the last key walks the places that the others have filled."""
    size = perturb = 1 << 17
    slot, keys = 0, []
    for _ in range(80000):
        keys.append(slot)
        perturb >>= 5
        slot = (5 * slot + perturb + 1) % size
    honest = [[key, 0] for key in range(100000)]
    assert len(_values.loads(json.dumps({"dict": honest}).encode(), 1)) == len(honest)
    with pytest.raises(_values.Collisions):
        _values.loads(json.dumps({"dict": [[key, 0] for key in keys] + [[size, 0]] * 300000}).encode(), 1)


def test_value_and_output_of_python_and_of_child_processes(vm):
    code = (
        "import os, sys\nprint('é'); os.system('echo b; echo c >&2'); print('d', file=sys.stderr)\nkept + 1"
    )
    assert vm.python(code) == hyperfork.PythonResult(43, "é\nb\n", "c\nd\n", None)
    assert vm.python("x = 1") == vm.python("") == hyperfork.PythonResult(None, "", "", None)


def test_plain_data_goes_both_ways(vm):
    values = [None, True, -(10**5000), 1.5, math.inf, "\0'\"\ud800é", bytes(range(256)) * 4000, (1, [2, ()])]
    values.append({"bytes": "a", 1: {None: b""}, b"": {}})
    values.append({n << 32: n for n in range(1000)})
    for value in values:
        returned = vm.python("value", {"value": value}).value
        assert returned == value and type(returned) is type(value)
    assert vm.python("{3}, bytearray(b'a')").value == ([3], b"a")


def test_numpy_data_becomes_plain_and_other_objects_opaque(vm):
    code = "import numpy as np; np.eye(2), {np.int64(1): np.bool_(True)}, 1j, {(1, 2): 3}, np.longdouble(1)"
    matrix, mapping, *others = vm.python(code).value
    assert (matrix, mapping) == ([[1, 0], [0, 1]], {1: True})
    assert [other.text for other in others[:2]] == ["1j", "{(1, 2): 3}"]
    assert isinstance(others[2], hyperfork.Opaque)


def test_traceback_shows_the_users_lines_alone(vm):
    vm.python("def f():\n    return 1 / 0")
    with pytest.raises(hyperfork.PythonError, match="ZeroDivisionError") as caught:
        vm.python("print('before')\nf()")
    result = pickle.loads(pickle.dumps(caught.value)).result
    assert result.stdout == "before\n"
    assert "return 1 / 0" in result.traceback and "hyperfork" not in result.traceback


@pytest.mark.parametrize(
    "code, said",
    [
        ("1 +", "SyntaxError"),
        ("\0", "null bytes"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("def f(): f()\nf()", "RecursionError"),
        ("input()", "EOFError"),
        ("while True: print('x' * 99999)", "may print 16 MiB"),
        ("class C:\n def __repr__(self): raise KeyError\nC()", "KeyError"),
        ("import sys; sys.stdout.close(); print('open'); 1 / 0", "ZeroDivisionError"),
    ],
)
def test_interpreter_survives_an_exception(vm, code, said):
    assert said in vm.python(code, check=False).traceback
    assert vm.python("print(kept)").stdout == "42\n"


@pytest.mark.parametrize(
    "code", ["bytes(33 << 20)", "a = []; a.append(a); a", "[['x' * 9999] * 9999] * 9999"]
)
def test_oversized_value(vm, code):
    with pytest.raises(hyperfork.TooLarge, match="32 MiB"):
        vm.python(code)
    assert vm.python("kept").value == 42


@pytest.mark.parametrize(
    "code", ["while True: pass", "import time; time.sleep(9999)", "import re; re.match('(a+)+b', 'a' * 99)"]
)
def test_interpreter_survives_a_timeout(vm, code):
    with pytest.raises(hyperfork.Timeout, match="0.3 s"):
        vm.python(code, timeout=0.3)
    assert vm.python("kept", timeout=120).value == 42


def test_call_that_times_out_in_the_queue_neither_runs_nor_harms_the_running_one(vm, tmp_path):
    code = "import os, time\nopen(at + '/began', 'w')\nwhile not os.path.exists(at + '/go'): time.sleep(.01)"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(vm.python, code, {"at": str(tmp_path)})
        wait_for(tmp_path / "began")
        with pytest.raises(hyperfork.Timeout):
            vm.python("kept = 0", timeout=0.2)
        (tmp_path / "go").touch()
        assert running.result().traceback is None
    assert vm.python("kept").value == 42


SPIN = "open(file, 'w')\nwhile True: pass"


def test_ctrl_c_interrupts_the_guests_code(vm, tmp_path):
    def press():
        wait_for(tmp_path / "began")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=press).start()
        with pytest.raises(KeyboardInterrupt):
            vm.python(SPIN, {"file": str(tmp_path / "began")})
    finally:
        signal.signal(signal.SIGINT, before)
    assert vm.python("kept", timeout=120).value == 42


def test_asyncio_calls_overlap_and_can_be_cancelled(mock, tmp_path):
    async def main():
        async with aio.attach("source") as vm:
            first = await asyncio.gather(*(vm.python("n * n", {"n": n}) for n in range(4)))
            task = asyncio.create_task(vm.python(SPIN, {"file": str(tmp_path / "began")}))
            await asyncio.to_thread(wait_for, tmp_path / "began")
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            big = await vm.python("len(data)", {"data": bytes(5 << 20)}, timeout=120)
            return [result.value for result in (*first, big)]

    assert asyncio.run(main()) == [0, 1, 4, 9, 5 << 20]


def test_dead_interpreter_is_reported_and_replaced(vm, mock):
    with pytest.raises(hyperfork.InterpreterDied):
        vm.python("import os; os._exit(1)")
    mock.interpreters[0].wait()
    assert "NameError" in vm.python("kept", check=False).traceback


def test_child_processes_work_and_do_not_answer(vm):
    assert vm.python("import os\nif child := os.fork(): os.waitpid(child, 0)\nchild > 0").value is True
    code = "import multiprocessing as m\ndef f(x): return x + kept\nwith m.Pool(1) as p: r = p.map(f, [1])\nr"
    assert vm.python(code).value == [43]


def test_generators_are_reseeded_once_in_each_other_vm(vm):
    seed, draw = "random.seed(1); numpy.random.seed(1)", "random.random(), numpy.random.random()"
    seeded = vm.python(f"import random, numpy.random; {seed}; {draw}").value
    vm.python(seed)
    assert vm.python(draw).value == seeded
    vm.python(seed)
    clone = hyperfork.attach("clone")
    assert not set(clone.python(draw).value) & set(seeded)
    clone.python(seed)
    assert clone.python(draw).value == seeded


def test_working_folder_is_on_the_path_but_cannot_shadow_the_interpreters_modules(mock):
    for name in ("json", "mine"):
        (mock.folder.parent / f"{name}.py").write_text("answer = 7")
    assert hyperfork.attach("source").python("import mine; mine.answer").value == 7


def test_no_descriptor_leaks_on_either_side(vm):
    def counts():
        return vm.python("import os; len(os.listdir('/proc/self/fd'))").value, len(
            os.listdir("/proc/self/fd")
        )

    guest, host = counts()
    for _ in range(100):
        vm.python("1 / 0", check=False)
    guest_after, host_after = counts()
    assert guest_after == guest and host_after < host + 50


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_stream_works_after_it_is_opened_anew(vm, stream):
    vm.python(f"import os, sys; say = lambda text: print(text, file=sys.{stream})")
    for code, said in [
        (f"say('kept'); os.system('echo a > /dev/{stream}'); say('b')", "kept\na\nb\n"),
        (f"open('/dev/{stream}', 'w').close(); say('c')", "c\n"),
        (f"say('d'); os.system('echo e >> /dev/{stream}'); say('f')", "d\ne\nf\n"),
        ("", ""),
    ]:
        assert getattr(vm.python(code), stream) == said


def test_childs_output_is_cut_at_the_limit(vm):
    assert len(vm.python("import os; os.system('head -c 34M /dev/zero')").stdout) >> 20 == 32
    assert vm.python("print(kept)").stdout == "42\n"


def test_python_that_crashes_while_starting_is_reported_with_its_words(mock, monkeypatch):
    monkeypatch.setattr(_interpreter, "SLOW_START", 0.01)
    monkeypatch.setenv("PYTHONHASHSEED", "nonsense")
    with pytest.raises(hyperfork.InterpreterDied, match="(?s)exited with 1.*PYTHONHASHSEED"):
        hyperfork.attach("source").python("1")


def test_python_that_is_only_slow_to_start_is_waited_for(mock, monkeypatch):
    monkeypatch.setattr(_interpreter, "SLOW_START", 0.001)
    gate = mock.folder / "tried"
    wait = (
        f"import os, sys, time\nwhile sys.argv[1:] and not os.path.exists({str(gate)!r}): time.sleep(0.01)\n"
    )
    monkeypatch.setattr(_interpreter, "LOADER", f"{wait}{_interpreter.LOADER}open({str(gate)!r}, 'w')")
    assert hyperfork.attach("source").python("6 * 7").value == 42
    assert [command.returncode for command in mock.commands] == [0]
