"""The SDK's calls and examples, each test in a clone that the SDK's own pytest plugin makes."""

import asyncio
import contextlib
import errno
import json
import os
import runpy
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD
from sdk.lab import eventually, inside, live

import hyperfork
from hyperfork import _relay, aio
from hyperfork._sandbox import Sandbox

pytest_plugins = ["hyperfork.pytest_plugin"]

EXAMPLES = BUILD.parent / "examples"


@pytest.fixture(scope="module")
def warm(module_home):
    with inside(module_home):
        vm = hyperfork.boot("python", network="mode=user,forward=8000")
    with vm:
        vm.python("import os, random, time, numpy, numpy.random, hyperfork_guest; kept = 42")
        vm.python("import io; from PIL import Image; Image.preinit()")
        yield vm


@pytest.fixture(scope="module")
def sources(warm):
    template = warm.template(pool=2)
    return {"live": warm, "live pool": warm.fork(pool=3), "pool": template, "template": template.template()}


@pytest.fixture
def hyperfork_source(sources, route, module_home):
    before = live(module_home)
    with inside(module_home):
        yield sources[route]
    assert live(module_home) == before


def test_clones_have_the_variables_and_their_own_identity_and_randomness(every_route, hyperfork_source, warm):
    code = "kept += 1; kept, random.random(), numpy.random.random(), os.uname().nodename"
    with hyperfork_source.fork(3) as clones:
        answers = [clone.python(code).value for clone in clones]
    counts, *draws, hosts = zip(*answers, strict=True)
    assert counts == (43, 43, 43) and warm.python("kept").value == 42
    assert [len(set(values)) for values in draws] == [3, 3]
    assert list(hosts) == [clone.name for clone in clones]


def test_chain_of_clones_outlives_its_sources(hyperfork_vm):
    vm, draws = hyperfork_vm, set()
    for _ in range(5):
        draws.add(vm.python("kept += 1; random.seed(1); random.random()").value)
        source, vm = vm, vm.fork()
        source.stop()
        draws.add(vm.python("random.random()").value)
    assert vm.python("kept").value == 47 and len(draws) == 6


def test_exec_passes_bytes_as_they_are(hyperfork_vm):
    script = 'printf "[%s]" "$@" "$KEY" "$PWD"; cat >&2; exit 3'
    data = os.urandom(1 << 20)
    with pytest.raises(hyperfork.CommandError, match="sh exited with 3") as caught:
        hyperfork_vm.exec(
            ["sh", "-c", script, "sh", "$a b", b"\xff", ""], input=data, env={"KEY": "=v"}, cwd="/dev"
        )
    assert caught.value.result == hyperfork.ExecResult(3, b"[$a b][\xff][][=v][/dev]", data)
    assert hyperfork_vm.exec(["false"], input=data, check=False).status == 1


def test_exec_kills_a_command_that_passes_a_limit(hyperfork_vm):
    with pytest.raises(hyperfork.Timeout):
        hyperfork_vm.exec(["sleep", "9999"], timeout=1)
    with pytest.raises(hyperfork.TooLarge):
        hyperfork_vm.exec(["cat", "/dev/zero"], limit=100_000)
    eventually(lambda: hyperfork_vm.exec(["pidof", "sleep", "cat"], check=False).status == 1)


def test_files(hyperfork_vm):
    data = os.urandom(1 << 20)
    hyperfork_vm.write_file("/a b", data)
    hyperfork_vm.write_file("/empty", b"")
    hyperfork_vm.write_file("/script", "#!/bin/sh\necho é", mode=0o755)
    with hyperfork_vm.fork() as clone:
        assert (clone.read_file("/a b"), clone.read_file("/empty")) == (data, b"")
        assert clone.exec(["/script"]).stdout.decode() == "é\n"
    for call, code in [
        (lambda: hyperfork_vm.read_file("/absent"), errno.ENOENT),
        (lambda: hyperfork_vm.read_file("/etc"), errno.EISDIR),
        (lambda: hyperfork_vm.write_file("/empty/file", data), errno.ENOTDIR),
        (lambda: hyperfork_vm.write_file("/etc", b""), errno.EISDIR),
        (lambda: hyperfork_vm.exec(["absent"]), errno.ENOENT),
    ]:
        with pytest.raises(hyperfork.GuestOSError) as caught:
            call()
        assert caught.value.errno == code


def test_interpreter_survives_a_timeout_and_its_death_is_reported(hyperfork_vm):
    with pytest.raises(hyperfork.Timeout):
        hyperfork_vm.python("while True: pass", timeout=1)
    assert hyperfork_vm.python("print(kept)", timeout=120).stdout == "42\n"
    with pytest.raises(hyperfork.InterpreterDied):
        hyperfork_vm.python("os.kill(os.getpid(), 9)")


def test_call_that_is_running_at_a_fork_goes_on_in_both(hyperfork_vm):
    code = "open('/began', 'w')\nwhile not os.path.exists('/go'): time.sleep(0.1)\n"
    code += "kept = open('/go').read(); kept"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(hyperfork_vm.python, code)
        eventually(lambda: hyperfork_vm.exec(["test", "-e", "/began"], check=False).status == 0)
        clone = hyperfork_vm.fork()
        hyperfork_vm.write_file("/go", "source")
        clone.write_file("/go", "clone")
        assert (running.result().value, clone.python("kept").value) == ("source", "clone")


def test_forks_in_the_middle_of_a_large_answer(hyperfork_vm):
    data, forks = os.urandom(600_000), 0
    with ThreadPoolExecutor() as pool:
        running = pool.submit(hyperfork_vm.python, "data", {"data": data})
        while not forks or not running.done():
            with hyperfork_vm.fork() as clone:
                forks += 1
                assert clone.python("kept").value == 42
        assert running.result().value == data


def test_vm_that_ends_during_a_call(hyperfork_vm):
    with pytest.raises(hyperfork.VmEnded, match="status 7") as caught:
        hyperfork_vm.python("hyperfork_guest.done(7)")
    assert caught.value.status == 7
    for call in (hyperfork_vm.fork, hyperfork_vm.pause, hyperfork_vm.info, hyperfork_vm.keep):
        with pytest.raises(hyperfork.VmEnded):
            call()


def test_paused_vm_and_template_refuse_calls_but_fork(hyperfork_vm, sources):
    hyperfork_vm.pause()
    with pytest.raises(hyperfork.Refused, match="paused"):
        hyperfork_vm.python("1")
    assert hyperfork_vm.fork().python("kept").value == 42
    hyperfork_vm.resume()
    assert hyperfork_vm.python("kept").value == 42
    with pytest.raises(hyperfork.Refused, match="template"):
        hyperfork.attach(sources["pool"].name).exec(["true"])
    with pytest.raises(hyperfork.Refused, match="pool must be"):
        hyperfork_vm.template(pool=-1)


def test_each_clone_answers_on_its_own_port(hyperfork_vm, warm):
    hyperfork_vm.exec(["sh", "-c", "mkdir /www; httpd -p 8000 -h /www"])
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for clone in hyperfork_vm.fork(2):
        clone.write_file("/www/name", clone.name)
        with direct.open(f"http://127.0.0.1:{clone.host_port(8000)}/name", timeout=120) as answer:
            assert answer.read().decode() == clone.name
    assert warm.host_port(8000) != hyperfork_vm.host_port(8000)
    with pytest.raises(hyperfork.Refused, match="forward=80"):
        warm.host_port(80)


def test_clone_is_narrowed_and_gets_a_port_and_more_time(hyperfork_vm):
    clone = hyperfork_vm.fork(network="none", timeout=1000)
    with pytest.raises(hyperfork.Refused, match="never widens"):
        clone.fork(network="none,allow=8.8.8.8")
    for limit in ({"memory": 64}, {"cpu": 0.5}):
        with pytest.raises(hyperfork.Refused, match="--cgroup"):
            clone.fork(**limit)
    assert hyperfork_vm.time_left() is None and 1000 < clone.extend_timeout(1000) <= 2000
    clone.set_timeout(500)
    assert 0 < clone.time_left() <= 500
    clone.exec(["sh", "-c", "mkdir /www; echo late >/www/name; httpd -p 81 -h /www"])
    port = clone.forward(81)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/name", timeout=120) as answer:
        assert answer.read() == b"late\n" and clone.host_port(81) == port
    with pytest.raises(hyperfork.Refused, match="already in use"):
        hyperfork_vm.forward(81, host_port=port)


@pytest.mark.parametrize("route", ["pool"])
def test_map_gives_each_item_a_fresh_clone_within_the_bound(hyperfork_source, module_home, capsys):
    before, crowds = live(module_home), []

    def job(clone, n):
        crowds.append(len(live(module_home) - before))
        return clone.python("kept += n; kept", {"n": n}).value

    assert hyperfork_source.map(job, range(6), concurrency=2, progress=True) == list(range(42, 48))
    assert max(crowds) <= 2 and "6/6" in capsys.readouterr().err
    assert hyperfork_source.map(job, []) == []


@pytest.mark.parametrize("route", ["pool"])
def test_asyncio_form(hyperfork_source):
    async def job(clone, n):
        await clone.write_file("/n", str(n))
        return (await clone.exec(["cat", "/n"])).stdout, (await clone.python("kept")).value

    async def main():
        async with aio.attach(hyperfork_source.name) as source:
            left_to_the_block = await source.fork()
            await left_to_the_block.pause()
            await left_to_the_block.resume()
            async with source.fork(2) as clones:
                both = await asyncio.gather(*map(job, clones, [1, 2]))
            return both + await source.map(job, iter([3, 4, 5]), concurrency=2)

    assert asyncio.run(main()) == [(b"%d" % n, 42) for n in range(1, 6)]


def test_plugins_own_source_is_a_pool(hyperfork_vm, monkeypatch):
    pytest_plugin = sys.modules["hyperfork.pytest_plugin"]
    monkeypatch.setattr(pytest_plugin, "boot", lambda image: hyperfork_vm.fork())
    with contextlib.contextmanager(pytest_plugin.hyperfork_source.__wrapped__)() as source:
        clone = source.fork()
        assert clone.info()["pooled"] and clone.python("kept").value == 42


def run_example(monkeypatch, file, *arguments):
    monkeypatch.setattr(sys, "argv", [file, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / file), run_name="__main__")


def test_thumbnails_example(hyperfork_vm, monkeypatch, tmp_path, capsys):
    """Its boot gives it a clone here, which saves a boot. So does that of the next."""
    pictures = {
        "wide": b"P5 256 64 255 " + bytes(256 * 64),
        "tall": b"P5 64 256 255 " + bytes(256 * 64),
        "bad": b"?",
    }
    for name, data in pictures.items():
        (tmp_path / name).write_bytes(data)
    monkeypatch.setattr(hyperfork, "boot", lambda **_: hyperfork_vm.fork())
    run_example(monkeypatch, "thumbnails.py", tmp_path / "out", *(tmp_path / name for name in pictures))
    made = {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    sizes = hyperfork_vm.python(
        "{k: Image.open(io.BytesIO(v)).size for k, v in made.items()}", {"made": made}
    )
    assert sizes.value == {"wide.jpg": (128, 32), "tall.jpg": (32, 128)}
    assert "cannot identify image" in capsys.readouterr().err


def test_search_example(hyperfork_vm, monkeypatch, capsys):
    source = asyncio.run(asyncio.wait_for(aio.attach(hyperfork_vm.name), None))
    monkeypatch.setattr(aio, "boot", lambda **_: source.fork())
    run_example(monkeypatch, "search.py")
    lines = capsys.readouterr().out.splitlines()
    (start,), *rounds, (best,) = ([float(word) for word in line.split(":")[1].split()] for line in lines)
    assert len(rounds) == 3 and len(set(rounds[0])) == 3
    for earlier, later in zip([[start], *rounds], rounds, strict=False):
        assert max(later) <= min(earlier)
    assert best == min(rounds[-1]) < start


def test_reset_rewinds_the_variables_and_files_but_not_the_randomness(hyperfork_source):
    code = "kept += 1; kept, os.path.exists('/tmp/left'), random.random(), numpy.random.random()"
    with hyperfork_source.fork(resettable=True) as vm:
        vm.python("kept = 7")
        vm.checkpoint()
        answers = []
        for _ in range(3):
            answers.append(vm.python(code).value)
            vm.write_file("/tmp/left", "behind")
            assert vm.reset() > 0
        assert {answer[:2] for answer in answers} == {(8, False)}
        assert len({draw for answer in answers for draw in answer[2:]}) == 6
        with pytest.raises(hyperfork.VmReset):
            vm.python("kept = 0; hyperfork_guest.rewind()")
        with ThreadPoolExecutor() as pool:
            hung = pool.submit(vm.python, "open('/tmp/hung', 'w').close(); time.sleep(1e6)")
            eventually(lambda: not vm.exec(["test", "-e", "/tmp/hung"], check=False).status)
            vm.reset()
            assert isinstance(hung.exception(), hyperfork.VmReset)
        assert vm.python("kept").value == 7
    with pytest.raises(hyperfork.Refused, match="not resettable"):
        hyperfork_source.reset()


def test_clone_ends_at_its_timeout(hyperfork_source):
    with hyperfork_source.fork(timeout=5) as vm, pytest.raises(hyperfork.VmEnded, match="time"):
        vm.python("time.sleep(1e6)")


def test_restored_vms_have_the_variables_and_their_own_randomness(hyperfork_source, tmp_path):
    async def restore_template():
        async with (
            aio.restore(file, template=True, pool=1, flags=flags) as template,
            template.fork() as clone,
        ):
            return (await clone.python(code)).value

    file, code = tmp_path / "warm.vm", "kept, random.random()"
    hyperfork_source.save(file)
    flags = ["--network", "mode=user,forward=8000"]
    with pytest.raises(hyperfork.BootError, match=" ".join(flags)):
        hyperfork.restore(file)
    with hyperfork.restore(file, flags=flags) as vm:
        first = vm.python(code).value
    second = asyncio.run(restore_template())
    assert first[0] == second[0] == 42 and first[1] != second[1]


def test_vm_that_ends_leaves_the_output_and_its_log(hyperfork_vm):
    with hyperfork_vm.fork() as vm:
        vm.exec(["sh", "-c", "echo for the log >/dev/console"])
        eventually(lambda: "for the log" in vm.logs())
        assert vm.name in [entry["name"] for entry in hyperfork.list()]
        with pytest.raises(hyperfork.VmEnded) as caught:
            vm.python("print('last words'); hyperfork_guest.done(7)")
    assert caught.value.result.stdout == "last words\n" and "for the log" in vm.logs()
    statuses = {entry["name"]: entry.get("status") for entry in asyncio.run(aio.list(ended=True))}
    assert (statuses[vm.name], statuses[hyperfork_vm.name]) == (7, None)
    with hyperfork_vm.fork() as vm, pytest.raises(hyperfork.VmEnded) as caught:
        vm.exec(["sh", "-c", "echo step1; sleep 999"], on_stdout=lambda _: vm.stop())
    assert caught.value.result == hyperfork.ExecResult(-1, b"step1\n", b"")
    with hyperfork_vm.fork() as vm, pytest.raises(hyperfork.VmEnded):
        vm.python("os.system('poweroff -f')")


def test_running_out_of_memory_is_named(hyperfork_vm):
    with pytest.raises(hyperfork.InterpreterDied, match="ran out of memory") as caught:
        hyperfork_vm.python("print('filling'); a = []\nwhile True: a.append(b'x' * (32 << 20))")
    assert caught.value.out_of_memory and caught.value.result.stdout == "filling\n"


def test_spawned_process_goes_its_own_way_in_each_clone_and_is_rewound(hyperfork_vm):
    process = hyperfork_vm.spawn(["sh", "-c", "echo read; read a; echo unread; touch /at; read a; echo $a"])
    assert process.read() == b"read\n"
    process.write("\n")
    eventually(lambda: "at" in hyperfork_vm.listdir("/"))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(process.wait)
        with hyperfork_vm.fork(resettable=True) as clone:
            (copy,) = clone.processes()
            for word in "one", "two":
                assert (copy.pid, copy.read()) == (process.pid, b"unread\n")
                copy.write(f"{word}\n")
                assert copy.wait().stdout.decode() == f"read\nunread\n{word}\n"
                undone = clone.spawn(["cat"])
                clone.reset()
            with pytest.raises(hyperfork.GuestOSError, match="a reset undid"):
                undone.kill()
        process.write("source\n")
        assert waiting.result().stdout == b"read\nunread\nsource\n"


def test_detached_command_tells_its_pid_and_is_found(hyperfork_vm, module_home):
    said = module_home.lkvm("exec", "-n", hyperfork_vm.name, "--detach", "--json", "sleep", "999").stdout
    (process,) = hyperfork_vm.processes()
    assert (json.loads(said), process.argv) == ({"pid": process.pid}, ["sleep", "999"])
    process.kill()
    assert process.wait().status == 137


def test_new_files_and_terminals_belong_to_the_user(hyperfork_vm, tmp_path):
    (tmp_path / "file").write_text("text")
    hyperfork_vm.upload(tmp_path, "/new/tree", user=1234)
    assert {hyperfork_vm.stat(path).uid for path in ("/new", "/new/tree", "/new/tree/file")} == {1234}
    shell = hyperfork_vm.spawn(["sh", "-c", "id -u; stty size; stat -c %u $(tty)"], tty=True, user=1234)
    assert shell.wait().stdout.split() == [b"1234", b"24", b"80", b"1234"]
    with pytest.raises(hyperfork.GuestOSError, match="busy"):
        hyperfork_vm.remove("/dev", recursive=True)


def test_models_sandbox_goes_back_to_any_fork(hyperfork_vm):
    async def main():
        async def python(code):
            async with sandbox.vm() as vm:
                return (await vm.python(code)).value

        sandbox = Sandbox(lambda: aio.attach(hyperfork_vm.name), 1)
        await python("kept = 1")
        name = await sandbox.fork(None)
        for taken in "another", "start":
            with pytest.raises(hyperfork.Refused):
                await sandbox.fork(taken)
        with pytest.raises(hyperfork.VmEnded):
            await python("hyperfork_guest.done()")
        await sandbox.go_back(name)
        assert await python("kept += 1; kept") == 2
        await sandbox.fork(name)
        with pytest.raises(hyperfork.Refused, match=f"the forks are 'start', '{name}'"):
            await sandbox.go_back("absent")
        for fork, value in ("start", 42), (name, 2):
            await sandbox.go_back(fork)
            assert await python("kept") == value

    asyncio.run(main())


def test_python_with_no_memfd_create_makes_the_call_itself(monkeypatch):
    """It is here, and not among the host's tests, so that arm64 runs it too."""
    monkeypatch.delattr(os, "memfd_create")
    with open(_relay.memory_file("mine"), "rb") as file:
        assert os.readlink(f"/proc/self/fd/{file.fileno()}").startswith("/memfd:mine")
