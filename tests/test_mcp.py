"""hyperfork-mcp's tools, through the official client, with the agent on this machine."""

import asyncio
import base64
import subprocess
import sys

import pytest
from harness import BUILD, LKVM
from sdk.lab import eventually
from sdk.mcp_client import converse, say


@pytest.fixture
def talk(hosted):
    return lambda conversation: converse(
        [str(BUILD.parent / "tests/sdk/mcp_on_host.py"), hosted.interpreter], conversation
    )


def test_code_commands_and_pictures(talk):
    async def conversation(client):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert set(tools) == {"run_code", "run_command", "read_file", "write_file", "fork", "go_back"}
        assert tools["run_code"].input_schema["required"] == ["code"]
        assert await say(client, "run_code", code="x = 6; print('é')") == "stdout:\né\n"
        assert await say(client, "run_code", code="x * 7") == "value:\n42"
        assert "ZeroDivisionError" in await say(client, "run_code", True, code="1 / 0")
        said = await say(client, "run_command", True, command="cat; pwd >&2; exit 3", stdin="a", cwd="/dev")
        assert said == "stdout:\na\nstderr:\n/dev\n\nexit status: 3"
        assert "cannot enter" in await say(client, "run_command", True, command="true", cwd="/absent")
        flood = await say(client, "run_command", command="seq 1000000")
        assert len(flood) < 31000 and "characters left out" in flood and "\n1000000\n" in flood
        assert (
            await say(client, "run_code", code="import pandas; pandas.DataFrame({'a': [1]})") == "   a\n0  1"
        )
        code = "import matplotlib.pyplot as plt; plt.plot([1]); plt.savefig('a.png'); plt.show()"
        for answer in (
            await client.call_tool("run_code", {"code": code}),
            await client.call_tool("read_file", {"path": "a.png"}),
        ):
            assert base64.b64decode(answer.content[-1].data).startswith(b"\x89PNG")
        assert "\\ud800" in await say(client, "run_code", True, code="raise ValueError('\\ud800')")
        died = await say(client, "run_code", True, code="print('bye'); import os; os._exit(5)")
        assert "bye" in died and "exited with 5" in died

    talk(conversation)


def test_files_timeouts_and_cancellation(talk, hosted):
    async def conversation(client):
        for text in ('{"a": 1}', "null", "é\r\n"):
            await say(client, "write_file", path="new/a", content=text)
            assert await say(client, "read_file", path="new/a") == text
        (hosted.cwd / "new/a").chmod(0o750)
        await say(client, "write_file", path="new/a", content="/wA=", encoding="base64")
        assert (hosted.cwd / "new/a").stat().st_mode & 0o777 == 0o750
        assert "base64" in await say(client, "read_file", True, path="new/a")
        assert await say(client, "read_file", path="new/a", encoding="base64") == "/wA="
        assert "No such file" in await say(client, "read_file", True, path="absent")
        await say(client, "write_file", path="long", content="é" * 30000 + "rest")
        assert (await say(client, "read_file", path="long")).endswith("go on at offset 30000]")
        assert await say(client, "read_file", path="long", offset=30000) == "rest"
        assert "Timeout" in await say(client, "run_command", True, command="sleep 999", timeout=0.2)
        assert "timeout" in await say(client, "run_command", True, command="true", timeout=-1)

        code = "x = 1; open('began', 'w')\nwhile True: pass"
        spinning = asyncio.ensure_future(client.call_tool("run_code", {"code": code, "timeout": 9999}))
        await asyncio.to_thread(eventually, (hosted.cwd / "began").exists)
        spinning.cancel()
        assert await say(client, "run_code", code="x") == "value:\n1"

    talk(conversation)


@pytest.mark.parametrize(
    "arguments, said",
    [
        (["-m", "hyperfork.mcp", "--image", "pyhton"], "pyhton.cpio is missing"),
        (["-m", "hyperfork.mcp", "--image", "./absent"], "no image at absent"),
        (["-m", "hyperfork.mcp", "--mount", "/absent:/work"], "'/absent' is no folder"),
        (["-m", "hyperfork.mcp", "--timeout", "nan"], "positive number"),
        (["-S", "-m", "hyperfork.mcp"], "hyperfork[mcp]"),
    ],
)
def test_bad_start(arguments, said, monkeypatch):
    monkeypatch.setenv("LKVM", str(LKVM))
    result = subprocess.run(
        [sys.executable, *arguments], cwd=BUILD.parent / "python", input="", capture_output=True, text=True
    )
    assert result.returncode and said in result.stderr and "Traceback" not in result.stderr


def test_wheel_has_the_command_and_the_extra():
    site = BUILD / "tests/sdk/wheel"
    assert "hyperfork.mcp" in (site / "bin/hyperfork-mcp").read_text()
    assert "Provides-Extra: mcp" in next(site.glob("hyperfork-*/METADATA")).read_text()
    assert not (site / "mcp").exists()
