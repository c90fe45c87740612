"""Lets a tool ask other agents."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any

# Set for each call of a tool, so that a question belongs to that call's turn and session.
send_question: ContextVar[Callable[[dict[str, Any]], Future[str]]] = ContextVar("send_question")


class AgentError(RuntimeError):
    """The agent is not a subagent, or its turn has failed."""


async def ask_agent(
    agent: str,
    question: str,
    *,
    metadata: dict[str, Any] | None = None,
    timeout: float | None = None,
) -> str:
    """Asks a subagent in the running turn's session. `timeout` is in seconds."""
    send = send_question.get(None)
    if send is None:
        raise AgentError("ask_agent works only in a tool's call, and not in a thread it starts.")
    answer = send({"agent": agent, "question": question, "metadata": metadata or {}})
    return await asyncio.wait_for(asyncio.wrap_future(answer), timeout)
