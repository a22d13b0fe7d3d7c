"""Serves hyperfork-mcp's tools for a HostedVm, which cannot fork. The argument names its interpreter."""

import asyncio
import sys

from hyperfork import _interpreter, aio
from hyperfork._mcp_tools import make_server
from hyperfork._sandbox import Sandbox


class Attached(Sandbox):
    async def _ready(self):
        return await aio.attach("vm")


_interpreter.SOCKET = sys.argv[1]
asyncio.run(make_server(Attached(None, 1), 120, "It is a test.").run_stdio_async())
