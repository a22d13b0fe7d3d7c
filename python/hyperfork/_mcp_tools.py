"""The tools of hyperfork-mcp. A model reads their docstrings, and gets answers of a size that it can hold."""

import asyncio
import base64
import codecs
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent, ToolAnnotations
from pydantic import Field

from ._errors import Error, Interrupted
from ._results import PythonResult
from ._sandbox import START, Sandbox
from ._values import Opaque

Tool = Callable[..., Awaitable[CallToolResult]]
Seconds = Annotated[float | None, Field(gt=0, description="Seconds after which it is stopped")]
Encoding = Literal["utf-8", "base64"]

MAX_TEXT = 30_000
MAX_IMAGE = 3 << 20
MAX_DISPLAYS = 20
IMAGES = {
    "image/png": b"\x89PNG\r\n\x1a\n",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
}


class Excerpt:
    """The start and the end of a text of any length."""

    def __init__(self, text: str = "") -> None:
        self._head, self._tail, self._length = "", "", 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.add(text)

    def add(self, more: str | bytes) -> None:
        text = self._decoder.decode(more) if isinstance(more, bytes) else more
        room = MAX_TEXT // 2 - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:])[-MAX_TEXT // 2 :]
        self._length += len(text)

    def __str__(self) -> str:
        missing = self._length - len(self._head) - len(self._tail)
        return self._head + (f"\n[{missing} characters left out]\n" if missing else "") + self._tail


def _text(text: str) -> TextContent:
    """JSON on the wire is UTF-8, which cannot hold a lone surrogate."""
    return TextContent(type="text", text=text.encode(errors="backslashreplace").decode())


def _image(data: object) -> ImageContent | None:
    """The type is told from the bytes, since a model's API refuses a whole request over one false picture."""
    for mime, magic in IMAGES.items():
        if isinstance(data, bytes) and data.startswith(magic) and len(data) <= MAX_IMAGE:
            return ImageContent(type="image", data=base64.b64encode(data).decode(), mime_type=mime)
    return None


def _display(forms: dict[str, Any]) -> ContentBlock:
    """A picture if it has one, or else its most readable text."""
    if image := next(filter(None, (_image(forms.get(mime)) for mime in IMAGES)), None):
        return image
    if forms.keys() & IMAGES.keys():
        return _text(f"[a picture that is damaged, or over {MAX_IMAGE >> 20} MiB]")
    form = next((forms[mime] for mime in ("text/markdown", "text/plain") if mime in forms), forms)
    return _text(str(Excerpt(str(form))))


def _answer(*blocks: ContentBlock, failed: bool = False) -> CallToolResult:
    return CallToolResult(content=list(blocks) or [_text("[no output]")], is_error=failed)


def _labelled(**parts: object) -> list[ContentBlock]:
    return [_text(f"{label}:\n{text}") for label, part in parts.items() if part and (text := str(part))]


def _shown(result: PythonResult) -> list[ContentBlock]:
    blocks = [_display(forms) for forms in result.displays[:MAX_DISPLAYS]]
    if len(result.displays) > MAX_DISPLAYS:
        blocks.append(_text(f"[{len(result.displays) - MAX_DISPLAYS} more displays left out]"))
    value = result.value
    if isinstance(value, Opaque):
        # An object with a rich form is the last display already.
        last = result.displays[-1].get("text/plain") if result.displays else None
        text = "" if isinstance(last, str) and last.startswith(value.text) else value.text
    else:
        try:
            text = "" if value is None else repr(value)
        except ValueError as error:  # an integer with too many digits
            text = f"[{error}]"
    return blocks + _labelled(value=Excerpt(text), traceback=Excerpt(result.traceback or ""))


class Tools:
    def __init__(self, sandbox: Sandbox, timeout: float) -> None:
        self._sandbox, self._timeout = sandbox, timeout

    async def run_code(self, code: str, timeout: Seconds = None) -> CallToolResult:
        """Run Python in the sandbox, as a notebook's cell. Variables last from call to call, and top-level
        await works. Returns what it prints, the last expression's value, and the pictures of plt.show() and
        display()."""
        out, err = Excerpt(), Excerpt()
        async with self._sandbox.vm() as vm:
            try:
                result = await vm.python(
                    code, timeout=timeout or self._timeout, check=False, on_stdout=out.add, on_stderr=err.add
                )
            except Interrupted as error:
                shown = _shown(error.result) if isinstance(error.result, PythonResult) else []
                return _answer(*_labelled(stdout=out, stderr=err), *shown, self._failure(error), failed=True)
        return _answer(
            *_labelled(stdout=out, stderr=err), *_shown(result), failed=result.traceback is not None
        )

    async def run_command(
        self, command: str, cwd: str | None = None, stdin: str = "", timeout: Seconds = None
    ) -> CallToolResult:
        """Run a shell command in the sandbox with sh -c. Returns its output and its exit status. A program
        that it leaves running with & lives on."""
        out, err = Excerpt(), Excerpt()
        async with self._sandbox.vm() as vm:
            try:
                result = await vm.exec(
                    ["sh", "-c", command],
                    input=stdin,
                    cwd=cwd,
                    timeout=timeout or self._timeout,
                    check=False,
                    on_stdout=out.add,
                    on_stderr=err.add,
                )
            except Interrupted as error:
                return _answer(*_labelled(stdout=out, stderr=err), self._failure(error), failed=True)
        status = _text(f"exit status: {result.status}")
        return _answer(*_labelled(stdout=out, stderr=err), status, failed=result.status != 0)

    async def read_file(
        self,
        path: str,
        offset: Annotated[int, Field(ge=0, description="The character to start at")] = 0,
        encoding: Encoding = "utf-8",
    ) -> CallToolResult:
        """Read a file in the sandbox. A long one comes in parts. A PNG, JPEG or GIF comes as a picture, and
        other binary files need the encoding base64."""
        async with self._sandbox.vm() as vm:
            data = await vm.read_file(path, timeout=self._timeout)
        if encoding == "utf-8" and (image := _image(data)):
            return _answer(image)
        try:
            text = (base64.b64encode(data) if encoding == "base64" else data).decode()
        except UnicodeDecodeError:
            raise ValueError(f"its {len(data)} bytes are not UTF-8; ask for the encoding base64") from None
        end = offset + MAX_TEXT
        more = (
            [_text(f"[{len(text) - end} more characters; go on at offset {end}]")] if end < len(text) else []
        )
        return _answer(_text(text[offset:end]), *more)

    async def write_file(self, path: str, content: str, encoding: Encoding = "utf-8") -> CallToolResult:
        """Make or replace a file in the sandbox, and make its parent folders. For binary content, give the
        encoding base64."""
        data = (
            base64.b64decode("".join(content.split()), validate=True)
            if encoding == "base64"
            else content.encode()
        )
        async with self._sandbox.vm() as vm:
            mode = 0o644
            with contextlib.suppress(Error):  # so that an edited script can still be run
                mode = (await vm.stat(path, timeout=self._timeout)).mode & 0o7777
            await vm.write_file(path, data, mode=mode, timeout=self._timeout)
        return _answer(_text(f"Wrote {len(data)} bytes to {path}."))

    async def fork(self, name: Annotated[str | None, Field(max_length=100)] = None) -> CallToolResult:
        """Keep a copy of the whole sandbox as it is now: its files, variables and running programs. It is
        quick, so do it before a risky step, and use go_back if that goes wrong. A fork of the same name is
        replaced."""
        name = await self._sandbox.fork(name)
        return _answer(_text(f"Forked as {name!r}. Now {self._sandbox.describe_forks()}."))

    async def go_back(self, name: str) -> CallToolResult:
        """Return the whole sandbox to a fork, and discard what has happened since. Every fork stays, and can
        be returned to again. The fork 'start' is the sandbox as it booted."""
        await self._sandbox.go_back(name)
        return _answer(_text(f"The sandbox is back at {name!r}."))

    def _failure(self, error: BaseException) -> TextContent:
        return _text(f"{type(error).__name__}: {self._sandbox.explain(error)}")

    def guarded(self, tool: Tool) -> Tool:
        """Tells the model why a tool failed.

        The mcp package cancels again at every await, which would keep the SDK from stopping the guest's work.
        So the tool runs in a task of its own, which is cancelled once.
        """

        @functools.wraps(tool)
        async def guard(**arguments: object) -> CallToolResult:
            task = asyncio.ensure_future(tool(**arguments))
            try:
                return await asyncio.shield(task)
            except (Error, ValueError) as error:
                return _answer(self._failure(error), failed=True)
            finally:
                task.cancel()

        return guard


def make_server(sandbox: Sandbox, timeout: float, surroundings: str) -> MCPServer:
    """`surroundings` tells the model what its guest can reach."""

    async def warm_up() -> None:
        with contextlib.suppress(Error, ValueError):  # the first tool tries again, and reports it
            async with sandbox.vm():
                pass

    @contextlib.asynccontextmanager
    async def lifespan(_: MCPServer) -> AsyncIterator[None]:
        booting = asyncio.ensure_future(warm_up())
        try:
            yield
        finally:
            booting.cancel()

    instructions = (
        f"These tools work in one Linux virtual machine, the sandbox. {surroundings} Code and commands are "
        f"stopped after {timeout:g} seconds unless you give a timeout. go_back to {START!r} starts afresh."
    )
    server = MCPServer("hyperfork", instructions=instructions, lifespan=lifespan, log_level="WARNING")
    tools = Tools(sandbox, timeout)
    for tool in (
        tools.run_code,
        tools.run_command,
        tools.read_file,
        tools.write_file,
        tools.fork,
        tools.go_back,
    ):
        hints = ToolAnnotations(read_only_hint=tool == tools.read_file)
        server.add_tool(
            tools.guarded(tool), description=" ".join(str(tool.__doc__).split()), annotations=hints
        )
    return server
