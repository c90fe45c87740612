"""An MCP server on the official Python SDK: over stdio, or over HTTP if given a port."""

import json
import os
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("tools", log_level="WARNING")


@server.tool(name=os.environ.get("ADD_NAME", "add"))
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
def whoami() -> str:
    return json.dumps({"pid": os.getpid(), "env": list(os.environ)})


@server.tool()
def flood() -> str:
    return "x" * 200_000


@server.tool()
def die(trace: str) -> str:
    with Path(trace).open("a") as file:
        file.write("ran\n")
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
