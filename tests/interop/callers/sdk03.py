"""The steps of sdk1.py, with the a2a-sdk 0.3 client."""

import asyncio
import json
import sys
from uuid import uuid4

import httpx
from a2a.client import ClientConfig, ClientFactory
from a2a.types import Message, Role, TaskIdParams, TaskQueryParams, TextPart


def message(text, **ids):
    return Message(message_id=str(uuid4()), role=Role.user, parts=[TextPart(text=text)], **ids)


def summary(task):
    holders = [task.status.message, *(task.artifacts or [])]
    parts = [part.root for holder in holders if holder for part in holder.parts]
    text = "".join(part.text for part in parts if part.kind == "text")
    return [task.status.state.value, text, len(parts)]


async def main(url, key):
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60)
    streaming = await ClientFactory.connect(url, ClientConfig(httpx_client=http))
    waiting = await ClientFactory.connect(url, ClientConfig(httpx_client=http, streaming=False))

    async def last(client, text, **ids):
        return [task async for task, _ in client.send_message(message(text, **ids))][-1]

    streamed = await last(streaming, "both")
    asked = await last(streaming, "ask")
    slow = streaming.send_message(message("slow 0.2 300"))
    running, _ = await anext(slow)
    tasks = {
        "got": await waiting.get_task(TaskQueryParams(id=streamed.id)),
        "asked": asked,
        "resumed": await last(waiting, "Oslo", task_id=asked.id, context_id=asked.context_id),
        "files": await last(streaming, "file"),
        "failed": await last(waiting, "fail"),
        "cancelled": await waiting.cancel_task(TaskIdParams(id=running.id)),
    }
    [event async for event in slow]
    steps = {name: summary(task) for name, task in tasks.items()}
    print(json.dumps({"streamed": summary(streamed)[1], **steps}))


asyncio.run(main(*sys.argv[1:]))
