"""Talks to a server over stdio with the official mcp package's client."""

import asyncio
import os
import sys

from harness import BUILD
from mcp import Client, StdioServerParameters


def converse(arguments, conversation):
    """Awaits `conversation(client)`. `arguments` are those of the server's Python."""

    async def main():
        env = {**os.environ, "PYTHONPATH": str(BUILD.parent / "python")}
        async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=env)) as client:
            await conversation(client)

    asyncio.run(main())


async def say(client, tool, failed=False, **arguments):
    """Returns the text of the answer."""
    answer = await client.call_tool(tool, arguments)
    assert answer.is_error == failed, answer
    return "\n".join(block.text for block in answer.content)
