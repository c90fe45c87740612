"""A scripted A2A 0.3 agent (JSON-RPC) on the Python a2a-sdk 0.3.x. It needs no model.

The first word of the user's text picks the behaviour; the list is at the top of sdk1.py.
"""

import argparse
import asyncio
import json
from collections import defaultdict
from itertools import accumulate

import uvicorn
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentSkill,
    DataPart,
    FilePart,
    FileWithBytes,
    FileWithUri,
    Message,
    Part,
    Task,
    TaskState,
    TaskStatus,
    TextPart,
)
from a2a.utils import new_agent_text_message
from starlette.applications import Starlette

HOST = "127.0.0.1"
CHUNKS = ("Hello", " wörld", " 🌍", " from", " A2A")
GREETING = "".join(CHUNKS)
NOTES = ("Looking things up...", "Writing the answer...")
ARTIFACT_ID = "answer"
PIXEL_PNG_BASE64 = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR42mP4z8AAAAMBAQD3A0FDAAAAAElFTkSuQmCC"
)


class Reply:
    """Text shorthands over the SDK's task updater."""

    def __init__(self, task: TaskUpdater) -> None:
        self.task = task

    def note(self, text: str) -> Message:
        return self.task.new_agent_message([Part(TextPart(text=text))])

    async def chunk(self, text: str, *, append: bool, last: bool) -> None:
        await self.task.add_artifact(
            [Part(TextPart(text=text))], ARTIFACT_ID, append=append, last_chunk=last
        )

    async def answer(self, *chunks: str, append: bool = True, pause: float = 0) -> None:
        """Sends the chunks as one artifact, then completes the task."""
        for i, text in enumerate(chunks):
            await self.chunk(text, append=append and i > 0, last=i == len(chunks) - 1)
            await asyncio.sleep(pause)
        await self.task.complete()


class ScriptedAgent(AgentExecutor):
    def __init__(self) -> None:
        self.texts: defaultdict[str, list[str]] = defaultdict(list)
        self.cancels = 0

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message and context.task_id and context.context_id
        text = context.get_user_input()
        word, *args = text.split() or [""]
        previous = self.texts[context.context_id].copy()
        self.texts[context.context_id].append(text)
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        reply = Reply(task)

        if context.current_task:
            await task.start_work()
            await reply.answer(f"answer: {text}")
            return
        if word == "message":
            await event_queue.enqueue_event(new_agent_text_message(GREETING, context.context_id))
            return

        await event_queue.enqueue_event(
            Task(
                id=context.task_id,
                context_id=context.context_id,
                status=TaskStatus(state=TaskState.submitted),
                history=[context.message],
            )
        )
        await task.start_work()
        match word:
            case "whoami":
                await reply.answer(describe(context, previous))
            case "artifact":
                await reply.answer(*CHUNKS)
            case "status":
                for chunk in CHUNKS:
                    await task.start_work(reply.note(chunk))
                await task.complete(reply.note(GREETING))
            case "both":
                for note in NOTES:
                    await task.start_work(reply.note(note))
                await reply.answer(GREETING)
            case "replace":
                await reply.answer(*accumulate(CHUNKS), append=False)
            case "ask":
                await task.requires_input(reply.note("Which city?"), final=True)
            case "auth":
                prompt = reply.note("Sign in at https://example.com/login")
                await task.requires_auth(prompt, final=True)
            case "fail":
                await task.failed(reply.note("The agent failed on purpose."))
            case "reject":
                await task.reject(reply.note("The agent rejected this on purpose."))
            case "crash":
                await reply.chunk(CHUNKS[0], append=False, last=False)
                await asyncio.sleep(0.1)
                raise RuntimeError("The agent crashed on purpose.")
            case "file":
                await task.add_artifact(file_parts(), ARTIFACT_ID, last_chunk=True)
                await task.complete()
            case "slow":
                ticks = (f"tick {i + 1} " for i in range(int(number(args, 1, 10))))
                await reply.answer(*ticks, pause=number(args, 0, 1))
            case "cancels":
                await reply.answer(str(self.cancels))
            case _:
                await reply.answer(f"echo: {text}")

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        self.cancels += 1
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def number(args: list[str], index: int, default: float) -> float:
    try:
        return float(args[index])
    except (IndexError, ValueError):
        return default


def describe(context: RequestContext, previous: list[str]) -> str:
    assert context.message and context.call_context
    report = {
        "context_id": context.context_id,
        "task_id": context.task_id,
        "request_metadata": context.metadata,
        "message_metadata": context.message.metadata or {},
        "parts": [
            part.model_dump(mode="json", exclude_none=True) for part in context.message.parts
        ],
        "headers": context.call_context.state["headers"],
        "turn": len(previous) + 1,
        "previous_texts": previous,
    }
    return json.dumps(report, ensure_ascii=False)


def file_parts() -> list[Part]:
    image = FileWithBytes(bytes=PIXEL_PNG_BASE64, name="pixel.png", mime_type="image/png")
    link = FileWithUri(
        uri="https://example.com/report.pdf", name="report.pdf", mime_type="application/pdf"
    )
    return [
        Part(TextPart(text="Here are the files.")),
        Part(FilePart(file=image)),
        Part(FilePart(file=link)),
        Part(DataPart(data={"answer": 42, "tags": ["a", "b"]})),
    ]


def build_app(port: int, *, streaming: bool, rest: bool) -> Starlette:
    card = AgentCard(
        name="sdk03",
        description="A scripted agent on the Python a2a-sdk 0.3.x.",
        version="1.0.0",
        url=f"http://{HOST}:{port}/",
        capabilities=AgentCapabilities(streaming=streaming),
        default_input_modes=["text/plain", "image/png", "application/json"],
        default_output_modes=["text/plain", "image/png", "application/json"],
        skills=[
            AgentSkill(id="script", name="Script", description="Fixed replies.", tags=["test"])
        ],
    )
    handler = DefaultRequestHandler(ScriptedAgent(), InMemoryTaskStore())
    if rest:
        # As on Vertex AI Agent Engine, the card is only at /v1/card.
        card.preferred_transport, card.supports_authenticated_extended_card = "HTTP+JSON", True
        return A2ARESTFastAPIApplication(card, handler).build(agent_card_url="/unknown")
    return A2AStarletteApplication(card, handler).build()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--no-streaming", action="store_true", help="declare no streaming")
    parser.add_argument("--rest", action="store_true", help="serve HTTP+JSON, not JSON-RPC")
    args = parser.parse_args()
    app = build_app(args.port, streaming=not args.no_streaming, rest=args.rest)
    uvicorn.run(app, host=HOST, port=args.port, log_level="warning", timeout_graceful_shutdown=1)


if __name__ == "__main__":
    main()
