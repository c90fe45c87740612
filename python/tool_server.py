"""An MCP server for one agent's tools. It runs in the project, with their names as arguments."""

import asyncio
import functools
import importlib
import inspect
import os
import sys
import threading
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import MCPError
from mcp.types import Request
from pydantic import BaseModel
from pydantic_core import to_json
from vystak.transport import AgentError, send_question

PROJECT = Path.cwd()
TOOLS = PROJECT / "tools"
# Further calls wait. Hung calls cannot use these up for good: a timeout replaces the process.
MAX_THREADS = 256
# An event loop that starts no call for this long is blocked by a tool.
BLOCKED_AFTER_SECONDS = 1
# The gateway drops a longer message, and gives a model much less.
MAX_RESULT_CHARACTERS = 1_000_000


class ToolLoop:
    """Runs async tools on one event loop, so that they can share clients between calls.

    It is not the server's own loop, and a new one takes over if a tool blocks it.
    """

    def __init__(self) -> None:
        self.loop = self.start()

    @staticmethod
    def start() -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        return loop

    async def run(self, work: Awaitable[Any]) -> Any:
        loop = self.loop
        started: Future[None] = Future()

        async def run_unless_moved() -> Any:
            if started.set_running_or_notify_cancel():
                with failure_as_tool_error():
                    return await work

        result = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run_unless_moved(), loop))
        try:
            await asyncio.wait([result], timeout=BLOCKED_AFTER_SECONDS)
            if not started.cancel():
                return await result
        finally:
            started.cancel()
            result.cancel()
        if self.loop is loop:
            self.loop = self.start()
        return await self.run(work)


@contextmanager
def failure_as_tool_error() -> Iterator[None]:
    """Gives the model the error, and the log its traceback. `sys.exit` is an error too."""
    try:
        yield
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        raise ToolError(f"{type(error).__name__}: {error}") from None


def isolated(function: Callable[..., Any], loop: ToolLoop) -> Callable[..., Awaitable[str]]:
    """The function with the same signature, run where it cannot hold up the server."""

    def call(arguments: dict[str, Any]) -> Any:
        with failure_as_tool_error():
            return function(**arguments)

    @functools.wraps(function)
    async def tool(**arguments: Any) -> str:
        result = await asyncio.to_thread(call, arguments)
        if inspect.isawaitable(result):
            result = await loop.run(result)
        text = result if isinstance(result, str) else to_json(result, fallback=str).decode()
        return text[:MAX_RESULT_CHARACTERS]

    return tool


def add_tool(server: MCPServer, name: str, loop: ToolLoop) -> None:
    """Ends the process if the tool cannot be loaded. The gateway reports the line it prints."""
    place = f"tools/{name}.py"
    try:
        function = getattr(importlib.import_module(f"tools.{name}"), name, None)
        if function is None or not inspect.isfunction(inspect.unwrap(function)):
            raise TypeError(f"the file must define a function `{name}`")
        place += f":{inspect.unwrap(function).__code__.co_firstlineno}"
        description = inspect.getdoc(function)
        server.add_tool(isolated(function, loop), name, None, description, structured_output=False)
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [(frame.filename, frame.lineno) for frame in frames]
        if isinstance(error, SyntaxError):
            lines.append((error.filename or "", error.lineno))
        for file, line in lines:
            if Path(file).is_relative_to(TOOLS):
                place = f"{Path(file).relative_to(PROJECT)}:{line}"
        print(f"{place}: {type(error).__name__}: {error}", file=sys.stderr)
        os._exit(1)


@asynccontextmanager
async def load_tools(server: MCPServer) -> AsyncIterator[None]:
    """Runs once the SDK has moved standard output aside, so a `print` cannot break the protocol."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MAX_THREADS))
    # The project comes last in the path, so that a file such as tools/json.py hides no library.
    sys.path += [str(TOOLS), str(PROJECT)]
    sys.modules["tools"] = package = ModuleType("tools")
    package.__path__ = [str(TOOLS)]
    loop = ToolLoop()
    for name in sys.argv[1:]:
        add_tool(server, name, loop)
    yield


class Answer(BaseModel):
    answer: str


class ToolServer(MCPServer):
    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> Any:
        """Connects `ask_agent` to the gateway for the length of the call."""
        assert context is not None
        loop, session = asyncio.get_running_loop(), context.session
        call_id = (context.request_context.meta or {}).get("vystak/call")

        async def ask(question: dict[str, Any]) -> str:
            params = {"call": call_id, **question}
            request: Any = Request[dict[str, Any], str](method="vystak/ask_agent", params=params)
            try:
                reply: Answer = await session.send_request(request, Answer)
                return reply.answer
            except MCPError as error:
                raise AgentError(str(error)) from None

        send_question.set(lambda question: asyncio.run_coroutine_threadsafe(ask(question), loop))
        return await super().call_tool(name, arguments, context)


if __name__ == "__main__":
    ToolServer("tools", log_level="WARNING", lifespan=load_tools).run()
