"""An A2A 0.3 agent that reports all it gets. The trace context names each message's attempt."""

import asyncio
import json
from contextlib import suppress
from random import Random
from time import monotonic
from typing import Any

from tally import Case
from turn_checks import TurnChecks
from turns import GREETING, Run
from wire import BROKEN, encode, read_message

OK = "HTTP/1.1 200 OK"
STREAM_HEAD = f"{OK}\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
STREAM_END = b"0\r\n\r\n"
CUT_OFF_SHARE = 0.02
# Slow runs outlast a client's patience, and meet the faults while they are open.
SLOW_SHARE = 0.01


class Agent:
    def __init__(self, checks: TurnChecks, seed: int) -> None:
        self.checks, self.seed = checks, seed
        self.tasks: dict[str, Run] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(*BROKEN, asyncio.CancelledError):
            while True:
                request = await read_message(reader)
                if request.start.startswith("GET"):
                    card = {"name": "recorder", "url": f"http://{request.headers['host']}"}
                    offers = {"protocolVersion": "0.3.0", "capabilities": {"streaming": True}}
                    writer.write(encode(OK, {}, card | offers))
                elif (rpc := json.loads(request.body))["method"] == "message/stream":
                    await self.run(rpc, request.headers["traceparent"], writer)
                else:
                    if rpc["method"] == "tasks/cancel":
                        self.end(rpc["params"]["id"])
                    error = {"code": -32001, "message": "The task is over."}
                    writer.write(
                        encode(OK, {}, {"jsonrpc": "2.0", "id": rpc["id"], "error": error})
                    )
        writer.close()

    async def run(self, rpc: dict[str, Any], trace: str, writer: asyncio.StreamWriter) -> None:
        _, trace_id, span_id, _ = trace.split("-")
        turn, message = self.checks.turns[trace_id.lstrip("0")], rpc["params"]["message"]
        *history, question = [part["text"] for part in message["parts"]]
        told = [line.partition(": ")[2] for part in history for line in part.splitlines()[1:-2]]
        task = f"{turn.id}.{len(turn.runs)}"
        rng = Random(f"{self.seed} {task}")
        pieces = ["re ", question, "" if question == GREETING else f" run {task}", " end"]
        attempt, session = turn.attempts[int(span_id, 16) - 1], message["metadata"]["sessionId"]
        run = Run(attempt, session, "".join(pieces), rng.random() < CUT_OFF_SHARE, monotonic())
        self.tasks[task] = run
        self.checks.arrived(turn, run, [*told, question])

        def event(**result: object) -> bytes:
            result |= {"contextId": message["contextId"]}
            data = f"data: {json.dumps({'jsonrpc': '2.0', 'id': rpc['id'], 'result': result})}\n\n"
            return f"{len(data):x}\r\n{data}\r\n".encode()

        def text(piece: str) -> bytes:
            artifact = {"artifactId": "answer", "parts": [{"kind": "text", "text": piece}]}
            return event(kind="artifact-update", taskId=task, artifact=artifact, append=True)

        start = event(kind="task", id=task, status={"state": "working"})
        writer.write(STREAM_HEAD.encode() + start + text("".join(pieces[:2])))
        await asyncio.sleep(rng.uniform(0, 3 if rng.random() < SLOW_SHARE else 0.03))
        if self.end(task) and not run.cut_off:
            done = event(kind="status-update", taskId=task, status={"state": "completed"})
            writer.write(text("".join(pieces[2:])) + done + STREAM_END)
        else:
            run.cut_off = True
            self.checks.tally.cases[Case.CUT_OFF] += 1
            writer.write(STREAM_END)

    def end(self, task: str) -> bool:
        """False if it has ended before."""
        if run := self.tasks.pop(task, None):
            run.ended = monotonic()
        return run is not None
