"""An MCP server for one agent's tools. It runs in the project's folder.

Its arguments are the agent's `tool_timeout` in seconds, and the names of the tools.
"""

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
from contextlib import asynccontextmanager, contextmanager, suppress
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
TOOL_TIMEOUT = float(sys.argv[1])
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

        def run_despite_exits() -> None:
            while True:
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_forever()

        threading.Thread(target=run_despite_exits, daemon=True).start()
        return loop

    async def run(self, work: Awaitable[Any], running: set[object]) -> Any:
        loop = self.loop
        started: Future[None] = Future()

        async def run_unless_moved() -> Any:
            if started.set_running_or_notify_cancel():
                with tool_code(running):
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
        return await self.run(work, running)


@contextmanager
def tool_code(running: set[object]) -> Iterator[None]:
    """Keeps `running` filled meanwhile. Anything that is raised becomes an error for the model."""
    running.add(marker := object())
    try:
        yield
    except BaseException as error:
        if not isinstance(error, asyncio.CancelledError):
            traceback.print_exc()
        raise ToolError(as_text(f"{type(error).__name__}: {error}")) from None
    finally:
        running.remove(marker)


def as_text(value: Any) -> str:
    text = value if isinstance(value, str) else to_json(value, fallback=str).decode()
    # A file name may hold surrogates, which no JSON message can.
    return text[:MAX_RESULT_CHARACTERS].encode(errors="replace").decode()


class Calls:
    """Runs the tools where they cannot hold up the server."""

    def __init__(self) -> None:
        self.tool_loop = ToolLoop()
        self.open = 0
        self.started = 0

    async def run(self, function: Callable[..., Any], arguments: dict[str, Any]) -> str:
        running: set[object] = set()

        def guarded(work: Callable[[], Any]) -> Any:
            with tool_code(running):
                return work()

        self.open += 1
        self.started += 1
        try:
            result = await asyncio.to_thread(guarded, lambda: function(**arguments))
            if inspect.isawaitable(result):
                result = await self.tool_loop.run(result, running)
            return str(await asyncio.to_thread(guarded, lambda: as_text(result)))
        finally:
            self.open -= 1
            if running:
                asyncio.get_running_loop().call_later(TOOL_TIMEOUT, self.exit_if_hung, running)

    def exit_if_hung(self, running: set[object], started_when_idle: int | None = None) -> None:
        """Ends the process after an idle second, if a call that was cancelled is still running."""
        if running and started_when_idle == self.started:
            print("A cancelled call has outlasted `tool_timeout`; exiting.", file=sys.stderr)
            os._exit(1)
        elif running:
            idle = None if self.open else self.started
            asyncio.get_running_loop().call_later(1, self.exit_if_hung, running, idle)


def as_tool(function: Callable[..., Any], calls: Calls) -> Callable[..., Awaitable[str]]:
    """A parameter without a type gets that of its default. `*args` and `**kwargs` are left out."""

    @functools.wraps(function)
    async def tool(**arguments: Any) -> str:
        return await calls.run(function, arguments)

    def typed(each: inspect.Parameter) -> inspect.Parameter:
        if each.annotation is not each.empty:
            return each
        has_type = isinstance(each.default, bool | int | float | list | dict)
        return each.replace(annotation=type(each.default) if has_type else str)

    parameters = inspect.signature(function, eval_str=True).parameters.values()
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    tool.__dict__["__signature__"] = inspect.Signature([typed(each) for each in named])
    return tool


def add_tool(server: MCPServer, name: str, calls: Calls) -> None:
    """Ends the process if the tool cannot be loaded. The gateway reports the line it prints."""
    place = f"tools/{name}.py"
    try:
        function = getattr(importlib.import_module(f"tools.{name}"), name, None)
        if function is None or not inspect.isfunction(inspect.unwrap(function)):
            raise TypeError(f"the file must define a function `{name}`")
        place += f":{inspect.unwrap(function).__code__.co_firstlineno}"
        description = inspect.getdoc(function)
        server.add_tool(as_tool(function, calls), name, None, description, structured_output=False)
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
    # Without this, an installed package of that name would win over a folder without __init__.py.
    if not (TOOLS / "__init__.py").exists():
        sys.modules["tools"] = package = ModuleType("tools")
        package.__path__ = [str(TOOLS)]
    calls = Calls()
    for name in sys.argv[2:]:
        # Outside the event loop, since a module may run one of its own.
        await asyncio.to_thread(add_tool, server, name, calls)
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
