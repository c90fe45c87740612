"""Calls the agent at a URL with the a2a-sdk 1.x client, and prints what came of each step."""

import asyncio
import json
import sys
from uuid import uuid4

import httpx
from a2a.client import ClientConfig, create_client
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    TaskState,
)


def request(text, **ids):
    message = Message(message_id=str(uuid4()), role=Role.ROLE_USER, parts=[Part(text=text)], **ids)
    return SendMessageRequest(message=message)


def summary(task):
    parts = [*task.status.message.parts, *(p for each in task.artifacts for p in each.parts)]
    state = TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()
    return [state.replace("_", "-"), "".join(part.text for part in parts), len(parts)]


async def main(url, key):
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60)
    streaming = await create_client(url, ClientConfig(httpx_client=http))
    waiting = await create_client(url, ClientConfig(httpx_client=http, streaming=False))

    async def send(text, **ids):
        (event,) = [event async for event in waiting.send_message(request(text, **ids))]
        return event.task

    events = [event async for event in streaming.send_message(request("both"))]
    asked = await send("ask")
    slow = streaming.send_message(request("slow 0.2 300"))
    running = (await anext(slow)).task
    tasks = {
        "got": await waiting.get_task(GetTaskRequest(id=events[0].task.id)),
        "asked": asked,
        "resumed": await send("Oslo", task_id=asked.id, context_id=asked.context_id),
        "files": await send("file"),
        "failed": await send("fail"),
        "cancelled": await waiting.cancel_task(CancelTaskRequest(id=running.id)),
    }
    [event async for event in slow]
    chunks = [part.text for event in events for part in event.artifact_update.artifact.parts]
    steps = {name: summary(task) for name, task in tasks.items()}
    print(json.dumps({"streamed": "".join(chunks), **steps}))


asyncio.run(main(*sys.argv[1:]))
