# requirements: starlette uvicorn
"""A scripted OpenAI-compatible model: `python model.py PORT`, base URL `http://127.0.0.1:PORT/v1`.

The last user text picks the behaviour:

    call NAME [JSON]   says "Let me check." and calls that tool; `calls` makes two such calls
    think!             sends reasoning, then the greeting
    repeat!            an answer whose tokens repeat or extend each other
    digits!            the answer "112 is the number.", one digit to a token
    recall!            says how many user messages it got, and whether one names Ada
    image!             says how many images it got
    fail!              HTTP 400
    cut!               two tokens, then the connection breaks
    what is my ...     repeats each number of five digits that it was told
    anything else      the greeting

After a tool result it quotes that result. `GET /log` gives the requests since the last such call.
"""

import asyncio
import json
import re
import sys
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

Json = dict[str, Any]

PAUSE_SECONDS = 0.15
GREETING = ["Hello", " wörld", " 🌍", " from", " the", " model."]
REPEATS = ["1", "1", "10", " ha", " ha", "\n", "\n", "-", "--", " end"]
USAGE = {"prompt_tokens": 111, "completion_tokens": 22, "total_tokens": 133}
WORDS = "think|repeat|digits|recall|image|fail|cut"
COMMAND = re.compile(r"\b(calls?) (\w+) ?(\{.*?\})?|\b(" + WORDS + ")!")
log: list[Json] = []


@dataclass
class Reply:
    tokens: list[str]
    thoughts: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    fault: str = ""


def parts(message: Json) -> list[Json]:
    content = message.get("content") or ""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text(message: Json) -> str:
    return "".join(part.get("text", "") for part in parts(message))


def tool_call(index: int, name: str, arguments: str) -> Json:
    function = {"name": name, "arguments": arguments}
    call_id = f"call_{uuid.uuid4().hex[:8]}"
    return {"index": index, "id": call_id, "type": "function", "function": function}


def decide(messages: list[Json]) -> Reply:
    if messages[-1]["role"] == "tool":
        return Reply(["The", " tool", " said:", f" {text(messages[-1])[:120]}"])
    users = [message for message in messages if message["role"] == "user"]
    newest = next((text(user) for user in reversed(users) if text(user)), "")
    if "what is my" in newest.lower():
        numbers = re.findall(r"\b\d{5}\b", " ".join(map(text, messages)))
        return Reply(["I", " know", " of", *(f" {number}" for number in numbers), "."])
    commands = COMMAND.findall(newest.split("[End of history]")[-1])
    verb, name, arguments, word = commands[-1] if commands else ("", "", "", "")
    match verb or word:
        case "call" | "calls":
            count = 2 if verb == "calls" else 1
            calls = [tool_call(index, name, arguments or "{}") for index in range(count)]
            return Reply(["Let", " me", " check."], calls=calls)
        case "think":
            return Reply(GREETING, thoughts=["PRIVATE", " THOUGHT"])
        case "repeat":
            return Reply(REPEATS)
        case "digits":
            return Reply(["1", "1", "2", " is", " the", " number."])
        case "recall":
            known = any("Ada" in text(message) for message in messages)
            return Reply([f"users={len(users)}", f" ada={known}"])
        case "image":
            images = sum(part["type"] == "image_url" for user in users for part in parts(user))
            return Reply([f"images={images}"])
        case "fail" | "cut":
            return Reply(GREETING[:2], fault=word)
        case _:
            return Reply(GREETING)


async def events(reply: Reply, head: Json) -> AsyncIterator[str]:
    def event(delta: Json, finish: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return f"data: {json.dumps(head | {'choices': [choice]})}\n\n"

    yield event({"role": "assistant", "content": ""})
    deltas: list[Json] = [{"reasoning_content": thought} for thought in reply.thoughts]
    deltas += [{"content": token} for token in reply.tokens]
    deltas += [{"tool_calls": [call]} for call in reply.calls]
    for delta in deltas:
        yield event(delta)
        await asyncio.sleep(PAUSE_SECONDS)
    if reply.fault:
        raise ConnectionError("The model broke off on purpose.")
    yield event({}, "tool_calls" if reply.calls else "stop")
    yield f"data: {json.dumps(head | {'choices': [], 'usage': USAGE})}\n\ndata: [DONE]\n\n"


async def complete(request: Request) -> Response:
    body = await request.json()
    log.append(body)
    reply = decide(body["messages"])
    if reply.fault == "fail" or (reply.fault and not body.get("stream")):
        error = {"message": "The model failed on purpose.", "type": "invalid_request_error"}
        return JSONResponse({"error": error}, 400)
    head = {"id": f"chatcmpl-{uuid.uuid4().hex[:8]}", "created": 1, "model": body["model"]}
    if body.get("stream"):
        stream = events(reply, head | {"object": "chat.completion.chunk"})
        return StreamingResponse(stream, media_type="text/event-stream")
    await asyncio.sleep(PAUSE_SECONDS * len(reply.tokens))
    message: Json = {"role": "assistant", "content": "".join(reply.tokens)}
    if reply.thoughts:
        message["reasoning_content"] = "".join(reply.thoughts)
    if reply.calls:
        message["tool_calls"] = reply.calls
    finish = "tool_calls" if reply.calls else "stop"
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return JSONResponse(head | {"object": "chat.completion", "choices": choices, "usage": USAGE})


async def take_log(_: Request) -> Response:
    response = JSONResponse(log)
    log.clear()
    return response


if __name__ == "__main__":
    routes = [Route("/v1/chat/completions", complete, methods=["POST"]), Route("/log", take_log)]
    uvicorn.run(Starlette(routes=routes), port=int(sys.argv[1]), log_level="critical")
