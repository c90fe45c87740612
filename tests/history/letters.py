"""Senders and rival receivers of mailbox messages, through all gateways."""

import asyncio
import json
from itertools import count
from random import Random

from cluster import Cluster, Server
from letter_checks import LEASE_MS, Envelope, Letter, LetterChecks
from tally import EXAMPLES, Case, Check

PATIENCE = 4
SEND_TRIES = 10
# With no keys, the query says whose mailbox a caller reads. The senders' own has the replies.
AS_BOX, AS_SENDER = "agent=box", ""


class Correspondent:
    def __init__(self, name: str, seed: int, cluster: Cluster, checks: LetterChecks) -> None:
        self.name, self.cluster, self.checks, self.tally = name, cluster, checks, checks.tally
        self.rng = Random(f"{seed} {name}")

    async def call(
        self, method: str, path: str, body: object = None, gateway: Server | None = None
    ) -> Envelope | None:
        port, line = (gateway or self.cluster.pick(self.rng)).port, f"{method} /v1/messages{path}"
        reply = (await self.cluster.client.request(port, line, {}, body, PATIENCE)).reply
        got: Envelope = json.loads(reply.body) if reply else {"error": {"code": "no reply"}}
        if "error" not in got:
            return got
        self.tally.failures[f"message: {got['error']['code']}"] += 1
        await asyncio.sleep(0.2)
        return None

    async def send_threads(self, stop: asyncio.Event) -> None:
        for number in count():
            thread, last = f"{self.name}.{number}", None
            is_ordered = self.rng.random() < 0.7
            for step in range(self.rng.randint(2, 5)):
                if stop.is_set():
                    return
                letter = self.checks.letter(f"{thread}.{step}")
                letter.follows = last
                if await self.send(letter, thread if is_ordered else None) and is_ordered:
                    last = letter
            await asyncio.sleep(self.rng.uniform(0, 1))

    async def send(self, letter: Letter, thread: str | None) -> bool:
        key = letter.name if self.rng.random() < 0.6 else None
        body = {"to": "agent:box", "body": letter.name, "correlation_id": letter.name}
        fields = body | {"thread_id": thread, "idempotency_key": key}
        rivals = []
        if not thread and self.rng.random() < 0.5:
            # The queue offers a message to one receiver. By its correlation, all race for it.
            query = f"{AS_BOX}&correlation_id={letter.name}&wait=0.5"
            gateways = self.cluster.pick_rivals(self.rng)
            rivals = [asyncio.create_task(self.receive(query, each)) for each in gateways]
            self.tally.cases[Case.RIVAL_RECEIVERS] += 1
        envelopes: list[Envelope] = []
        for _ in range(SEND_TRIES if key else 1):
            gateways = [self.cluster.pick(self.rng)]
            if key and self.rng.random() < 0.3:
                gateways = self.cluster.pick_rivals(self.rng)
            sends = (self.call("POST", "", fields, gateway) for gateway in gateways)
            if envelopes := [envelope for envelope in await asyncio.gather(*sends) if envelope]:
                break
        for envelope in envelopes:
            self.checks.accepted(letter, envelope)
        self.tally.cases[Case.ACCEPTED] += bool(envelopes)
        self.tally.cases[Case.REPEATED_SEND] += len(envelopes) > 1
        await asyncio.gather(*rivals)
        return bool(envelopes)

    async def receive_forever(self, mailbox: str) -> None:
        while True:
            await self.receive(f"{mailbox}&wait=1&limit={self.rng.randint(1, 5)}")

    async def receive(self, query: str, gateway: Server | None = None) -> None:
        got = await self.call("GET", f"?lease_seconds={LEASE_MS / 1000}&{query}", None, gateway)
        envelopes = got["data"] if got else []
        await asyncio.gather(*[self.settle(self.checks.delivered(e), e) for e in envelopes])

    async def settle(self, letter: Letter, envelope: Envelope) -> None:
        is_request, number = envelope["kind"] == "request", envelope["delivery_count"]
        actions = ["ack", "reply" if is_request else "ack", "nack", "let the lease run out"]
        action = self.rng.choices(actions, [20, 10, 3, 1])[0]
        path = f"/{envelope['id']}/{action}?{AS_BOX if is_request else AS_SENDER}"
        body = {"delivery_count": number, "body": f"re {letter.name}"}
        # Meanwhile the next message of its thread is sent, and must wait.
        await asyncio.sleep(self.rng.uniform(0, 0.15))
        if action == "nack":
            letter.nacked.add(number)
            await self.call("POST", path, body)
        elif action in ("ack", "reply"):
            self.checks.ending(letter)
            if got := await self.call("POST", path, body):
                self.checks.ended(letter)
                if action == "reply":
                    self.checks.accepted(self.checks.letter(body["body"]), got)

    async def report_lost(self) -> None:
        for at, letter in enumerate(list(self.checks.owed.values())):
            audit = await self.call("GET", f"/{letter.id}") if at < EXAMPLES else None
            self.tally.check(Check.LOST_MESSAGE, False, letter, audit)
