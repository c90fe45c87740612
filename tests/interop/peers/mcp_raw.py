"""An MCP server that does what the specification allows, and the Python SDK does not do.

Its argument is the one handshake that it knows: `initialize` or `discover`.
"""

import json
import os
import sys
import time

BY_ID = {"properties": {"id": {"type": "integer"}}, "required": ["id"]}
BY_NAME = {"properties": {"name": {"type": "string"}}, "required": ["name"]}
TOOLS = [
    {"name": name, "inputSchema": {"type": "object", "oneOf": [BY_ID, BY_NAME]}}
    for name in ["find", "hang_after_answer"]
]
CACHED = {"resultType": "complete", "ttlMs": 3_600_000, "cacheScope": "public"}
SERVER = {"capabilities": {"tools": {}}, "serverInfo": {"name": "raw", "version": "1"}}
HANDSHAKES = {
    "initialize": {"initialize": {"protocolVersion": "2025-11-25", **SERVER}},
    "discover": {"server/discover": {"supportedVersions": ["2026-07-28"], **SERVER, **CACHED}},
}
RESULTS = {
    **HANDSHAKES[sys.argv[1]],
    "tools/list": {"tools": TOOLS, **CACHED},
    "tools/call": {
        "resultType": "complete",
        "content": [{"type": "text", "text": "Found one row."}],
        "structuredContent": {"pid": os.getpid()},
    },
}

for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if request["method"] in RESULTS:
        reply = {"result": RESULTS[request["method"]]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
    if "hang_after_answer" in line:
        time.sleep(120)
