"""A model server in OpenAI's and Anthropic's formats.

It makes those of `Model.calls` whose tools it is offered, or the calls that the user's message
lists as JSON. Then it answers with a JSON list of their results.
"""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile


class Model(ThreadingHTTPServer):
    request_queue_size = 128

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
        for event in events(request["messages"], self.calls_for(request)):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def calls_for(self, request):
        text = request["messages"][-1]["content"]
        if isinstance(text, str) and text.startswith("[["):
            return json.loads(text)
        offered = [tool.get("function", tool)["name"] for tool in request.get("tools", [])]
        return [call for call in self.server.calls if call[0] in offered]

    def log_message(self, *_):
        pass


def report(results):
    return json.dumps([json.loads(result["content"]) for result in results])


def openai(messages, calls):
    if results := list(takewhile(lambda message: message["role"] == "tool", messages[::-1])):
        yield {"choices": [{"delta": {"content": report(results[::-1])}, "finish_reason": "stop"}]}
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
