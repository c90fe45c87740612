"""What the clients and the agent record of a turn."""

import json
from dataclasses import dataclass, field
from enum import Enum

from cluster import Server
from tally import clock
from wire import Exchange, Message

# Chats that open with this get the same answer, and so reach the same transcript.
GREETING = "hello"


class Retry(Enum):
    NEVER = "never"
    SDK = "as an SDK does"
    KEY = "with an Idempotency-Key"


@dataclass(slots=True)
class Result:
    """An answer, or else the code of what went wrong."""

    answer: str = ""
    session: str = ""
    error: str | None = None
    may_retry: bool = True

    @staticmethod
    def of_exchange(exchange: Exchange) -> "Result":
        if exchange.reply:
            return Result.of_reply(exchange.reply)
        error = "client hung up" if exchange.late else "connection lost"
        return Result(error=error if exchange.sent else "connection refused")

    @staticmethod
    def of_reply(reply: Message) -> "Result":
        """Whatever is not an error counts as a success, as it does for an SDK."""
        text = reply.body.decode()
        events = [line[6:] for line in text.splitlines() if line.startswith("data: {")]
        frames = [json.loads(event) for event in ([text] if text.startswith("{") else events)]
        if errors := [frame["error"]["code"] for frame in frames if "error" in frame]:
            may_retry = not reply.ok and reply.headers.get("x-should-retry") != "false"
            return Result(error=errors[0], may_retry=may_retry)
        parts = [c.get("delta", c.get("message")) for frame in frames for c in frame["choices"]]
        answer = "".join(part.get("content") or "" for part in parts)
        return Result(answer, reply.headers["x-session-id"])


@dataclass(slots=True)
class Attempt:
    """One HTTP request. Its `X-Request-Id` is `<the turn's id>-<number>`."""

    number: int
    gateway: Server
    sent: float
    ended: float | None = None
    result: Result | None = None
    # The whole answer arrived after the client had hung up.
    crossed: bool = False

    def __str__(self) -> str:
        span = f"{clock(self.sent)} to {clock(self.ended)}"
        got = self.result and (self.result.error or (self.result.answer, self.result.session))
        return f"attempt {self.number} at {self.gateway.name}, {span}: {got}"


@dataclass(slots=True)
class Run:
    """One arrival of a turn at the agent."""

    attempt: Attempt
    session: str
    answer: str
    cut_off: bool
    started: float
    ended: float | None = None

    def __str__(self) -> str:
        span = f"{clock(self.started)} to {clock(self.ended)}"
        answer = "cut off" if self.cut_off else repr(self.answer)
        return f"run for attempt {self.attempt.number} in {self.session}, {span}: {answer}"


@dataclass(slots=True)
class Turn:
    id: str
    chat: str
    # The chat so far as its client knows it, with this turn's question last.
    said: list[str]
    named: bool
    retry: Retry
    stream: bool
    # The session that the turn must continue, if that is promised.
    session: str | None
    attempts: list[Attempt] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)

    def __str__(self) -> str:
        head = f"turn {self.id}, retried {self.retry.value}, due in {self.session}: {self.said}"
        return "\n    ".join(map(str, [head, *self.attempts, *self.runs]))
