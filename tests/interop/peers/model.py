"""A model server in OpenAI's and Anthropic's formats.

It calls the tools in `Model.calls`, then answers with a JSON list of their results.
"""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls = []
        self.requests = []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        events = anthropic if self.path == "/v1/messages" else openai
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in events(request["messages"], self.server.calls):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())


def report(results):
    return json.dumps([json.loads(result["content"]) for result in results])


def openai(messages, calls):
    if results := [message for message in messages if message["role"] == "tool"]:
        yield {"choices": [{"delta": {"content": report(results)}, "finish_reason": "stop"}]}
        return
    for index, (name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": index, "id": f"c{index}", "function": function}
        yield {"choices": [{"delta": {"tool_calls": [call]}}]}
    yield {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}


def anthropic(messages, calls):
    if results := [part for part in messages[-1]["content"] if part["type"] == "tool_result"]:
        blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": report(results)})]
    else:
        blocks = [
            (
                {"type": "tool_use", "id": f"c{index}", "name": name, "input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(arguments)},
            )
            for index, (name, arguments) in enumerate(calls)
        ]
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn" if results else "tool_use"}}
    yield {"type": "message_stop"}
