"""Results as a notebook has them, from the real matplotlib, pandas and Pillow."""

import io

import pytest
from harness import PATIENCE
from PIL import Image

import hyperfork
from hyperfork import _frames as wire


@pytest.fixture
def vm(hosted):
    return hyperfork.attach("vm")


def sizes(result):
    return [Image.open(io.BytesIO(forms["image/png"])).size for forms in result.displays]


def test_matplotlib(vm, hosted):
    vm.python("import matplotlib.pyplot as plt")
    result = vm.python("for side in 2, 4: plt.figure(figsize=(side, side)).gca()\nplt.show()")
    small, large = sizes(result)
    assert small < large and (result.stderr, result.value) == ("", None)
    assert vm.python("plt.show()").displays == []
    assert len(sizes(vm.python("plt.figure().show()"))) == 1
    # Only `plt.show` closes a figure, so one can be built up over calls.
    assert len(sizes(vm.python("plt.plot([1, 2])"))) == 1
    assert vm.python("plt.savefig('a.png'); len(plt.gca().lines)").value == 1
    assert len(sizes(vm.python("import matplotlib; matplotlib.use('Agg'); plt.plot([3]); plt.show()"))) == 1


def test_pandas_and_pillow(vm):
    result = vm.python("import pandas as pd; table = pd.DataFrame({'é': [1, 2]}); table")
    (forms,) = result.displays
    assert "<th>é</th>" in forms["text/html"] and forms["text/plain"] == result.value.text
    result = vm.python("from PIL import Image; display(table.T, Image.new('L', (3, 5))); 1")
    assert "<table" in result.displays.pop(0)["text/html"] and (sizes(result), result.value) == ([(3, 5)], 1)


@pytest.mark.parametrize(
    "method, forms",
    [
        ("def _repr_markdown_(self): return '*a*', {'width': 1}", {"text/markdown": "*a*"}),
        ("def _repr_json_(self): return {'a': [1]}", {"application/json": {"a": [1]}}),
        ("def _repr_png_(self): return 'YWJj'", {"image/png": b"abc"}),
        ("def _repr_mimebundle_(self, include, exclude): return {'x/y': 'z'}", {"x/y": "z"}),
        ("def _ipython_display_(self): display({'text/plain': 'C', 'a/b': 1}, raw=True)", {"a/b": 1}),
        ("def _repr_html_(self): return None", None),
        ("def _repr_html_(self): raise NotImplementedError", None),
        ("def __getattr__(self, name): return lambda **_: 'anything'", None),
    ],
)
def test_display_protocol(vm, method, forms):
    result = vm.python(f"class C:\n def __repr__(self): return 'C'\n {method}\nC()")
    assert (result.displays, result.stderr) == ([{"text/plain": "C", **forms}] if forms else [], "")
    assert vm.python("C").displays == []


def test_form_that_fails_or_is_too_large_does_not_fail_the_call(vm):
    for body, said in ("1 / 0", "ZeroDivisionError"), ("'x' * (33 << 20)", "32 MiB"):
        result = vm.python(f"class C:\n def _repr_html_(self): return {body}\nC()")
        assert result.displays == [] and said in result.stderr
    result = vm.python("while True: display('x' * (1 << 20))", check=False)
    assert len(result.displays) == 31 and "32 MiB" in result.traceback


def test_record_that_was_cut_short_is_left_out_and_a_false_one_refused(vm, hosted, monkeypatch):
    def answering(sequence):
        answer = wire.frame(wire.DISPLAYS, sequence) + wire.frame(wire.VALUE, b"1") + wire.done(0)
        monkeypatch.setattr(hosted, "_serve", lambda connection: connection.sendall(answer))
        return vm.python("")

    assert answering(b'tail]}\n\x1e{"dict":[["a\x1e{"dict":[["b",1]]}\n').displays == [{"b": 1}]
    with pytest.raises(hyperfork.ProtocolError):
        answering(b"\x1e[]\n")


def test_top_level_await(vm):
    vm.python(
        "import asyncio; queue = asyncio.Queue()\nasync def make(): return asyncio.create_task(queue.get())"
    )
    vm.python("task = await make()")
    assert vm.python("async with asyncio.Lock(): await queue.put(5)\nawait task").value == 5
    assert vm.python("asyncio.run(asyncio.sleep(0, 6))").value == 6
    assert vm.python("[await asyncio.sleep(0, n) for n in range(2)]").value == [0, 1]
    traceback = vm.python("await asyncio.sleep(0); 1 / 0", check=False).traceback
    assert "1 / 0" in traceback and "base_events" not in traceback


def test_interrupted_await_does_not_go_on_later(vm):
    def interrupt(_):
        raise LookupError

    vm.python("import asyncio; gate = asyncio.Event(); state = 'before'")
    with pytest.raises(LookupError):
        vm.python("print(end='.'); await gate.wait(); state = 'after'", on_stdout=interrupt)
    assert vm.python("gate.set(); await asyncio.sleep(0.01); state", timeout=PATIENCE).value == "before"


def test_forks_of_the_interpreter_display_at_once(vm):
    vm.python("import multiprocessing as mp\ndef show(n): [display(str(n) * 200000) for _ in range(5)]")
    code = "jobs = [mp.get_context('fork').Process(target=show, args=(n,)) for n in range(4)]\n"
    result = vm.python(code + "[job.start() for job in jobs]; [job.join() for job in jobs]; 1")
    assert sorted(forms["text/plain"][1] for forms in result.displays) == sorted("0123" * 5)


def test_proxy_is_not_probed_and_an_old_finder_is_passed_over(vm):
    vm.python("asked = []\nclass Proxy:\n def __getattr__(self, name): asked.append(name)")
    assert vm.python("Proxy()").displays == [] and vm.python("asked").value == []
    vm.python("import sys\nclass Old:\n def find_module(*_): pass\nsys.meta_path.insert(1, Old())")
    assert len(sizes(vm.python("import matplotlib.figure; matplotlib.figure.Figure()"))) == 1
