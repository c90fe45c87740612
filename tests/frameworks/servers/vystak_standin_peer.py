# requirements: a2a-sdk[http-server]==1.4.1 langgraph langchain-openai uvicorn
"""A stand-in for a later Vystak agent: `python vystak_standin_peer.py PORT MODEL_URL`.

This is not Vystak's code, which is not published. It runs a real LangGraph agent and does as
Vystak does: memory by task id, tokens as `working` messages, and approvals
as `input-required`, which `/v1/_vystak/resume` decides.
"""

import json
import sys
from collections.abc import AsyncIterator
from typing import Any

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Message, Part
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import MemorySaver
from langgraph.prebuilt import create_react_agent
from langgraph.types import Command, interrupt
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route


def restart(service: str) -> str:
    """Restarts a service, once it is approved."""
    request = {"kind": "tool_approval", "tool": "restart", "args": {"service": service}}
    return f"RESTARTED {service}" if interrupt(request | {"skill": "ops"})["approved"] else "Denied"


class Executor(AgentExecutor):
    def __init__(self, graph: Any) -> None:
        self.graph = graph

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message and context.task_id and context.context_id
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)

        def say(text: str) -> Message:
            return task.new_agent_message([Part(text=text)])

        config = {"configurable": {"thread_id": context.task_id}}
        question = {"messages": [("user", context.get_user_input(""))]}
        try:
            async for event in self.graph.astream_events(question, config):
                if event["event"] == "on_chat_model_stream" and event["data"]["chunk"].content:
                    await task.start_work(say(event["data"]["chunk"].content))
        except Exception as error:
            await task.failed(say(f"Error: {error}"))
            return
        state = await self.graph.aget_state(config)
        if state.interrupts:
            marker = {"kind": "approval_pending", "payload": state.interrupts[0].value}
            await task.requires_input(say(json.dumps(marker | {"thread_id": context.task_id})))
        else:
            await task.complete(say(state.values["messages"][-1].content))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def resume(request: Request) -> StreamingResponse:
    body = await request.json()
    config = {"configurable": {"thread_id": body["thread_id"]}}

    async def events() -> AsyncIterator[str]:
        async for event in graph.astream_events(Command(resume=body["resume"]), config):
            if event["event"] == "on_chat_model_stream":
                text = event["data"]["chunk"].content
                delta = {"type": "response.output_text.delta", "delta": text}
                yield f"data: {json.dumps(delta)}\n\n"
        yield 'data: {"type": "response.completed"}\n\ndata: [DONE]\n\n'

    return StreamingResponse(events(), media_type="text/event-stream")


if __name__ == "__main__":
    port, model_url = int(sys.argv[1]), sys.argv[2]
    model = ChatOpenAI(model="scripted", base_url=model_url, api_key="unused")
    graph = create_react_agent(model, [restart], checkpointer=MemorySaver())
    url = f"http://127.0.0.1:{port}/a2a"
    card = AgentCard(
        name="standin",
        description="The system prompt.",
        version="1.0.0",
        capabilities=AgentCapabilities(streaming=True),
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="0.3.0")
        ],
    )
    handler = DefaultRequestHandler(Executor(graph), InMemoryTaskStore(), card)
    routes = [
        *create_agent_card_routes(card, card_url="/.well-known/agent.json"),
        *create_jsonrpc_routes(handler, "/a2a", enable_v0_3_compat=True),
        Route("/v1/_vystak/resume", resume, methods=["POST"]),
    ]
    uvicorn.run(Starlette(routes=routes), port=port, log_level="warning")
