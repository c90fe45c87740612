"""Clients that chat through all gateways: they edit, race, hang up and try again."""

import asyncio
from itertools import count
from random import Random
from time import monotonic

from cluster import Cluster, Server
from tally import Case
from turn_checks import TurnChecks
from turns import GREETING, Attempt, Result, Retry, Turn
from wire import Message

# In seconds. The longer one outlasts every stall, and the wait for a gateway to count as dead.
PATIENCE = (2, 12)
IMPATIENT_SHARE = {Retry.NEVER: 0.04, Retry.KEY: 0.08, Retry.SDK: 0.2}
# The OpenAI SDKs try three times, with these pauses less up to a quarter.
PAUSES = (0.5, 1, 0)
TURN_IDS = count(1)


class Chatter:
    """Has one chat after another. Its choices follow from its seed and from what it is told."""

    def __init__(self, name: str, seed: int, cluster: Cluster, checks: TurnChecks) -> None:
        self.name, self.cluster, self.checks, self.tally = name, cluster, checks, checks.tally
        self.rng = Random(f"{seed} {name}")
        self.last_duration = 0.1

    async def run(self, stop: asyncio.Event) -> None:
        for number in count():
            if stop.is_set():
                return
            await self.chat(f"{self.name}.{number}", stop)

    async def chat(self, chat: str, stop: asyncio.Event) -> None:
        rng = self.rng
        named = rng.random() < 0.25
        said: list[str] = []
        session = chat if named else None
        for step in range(rng.randint(2, 9)):
            if stop.is_set():
                return
            question, retry = f"{chat} q{step}", rng.choice(list(Retry))
            action = rng.choices(["say", "race", "edit", "regenerate"], [16, 2, 1, 1])[0]
            if not named and not said and rng.random() < 0.2:
                question, action = GREETING, "say"
            elif not named and said and action == "edit":
                said, session = said[: rng.randrange(0, len(said), 2)], None
            elif not named and said and action == "regenerate":
                said, question, session = said[:-2], said[-2], None
            if retry is Retry.SDK and (question == GREETING or action == "regenerate"):
                # Only a key can tell a retry from another request that has the same body.
                retry = Retry.KEY

            if action == "race" and (named or said):
                gateways = self.cluster.pick_rivals(rng)
                questions = [f"{question} at {gateway.name}" for gateway in gateways]
                self.tally.cases[Case.RIVAL_TURNS if named else Case.RIVAL_CONTINUATIONS] += 1
                session = chat if named else None
            else:
                gateways, questions = [self.cluster.pick(rng)], [question]
            turns = [self.new_turn(chat, [*said, q], named, retry, session) for q in questions]
            results = await asyncio.gather(*map(self.ask, turns, gateways))

            answers = [(q, r) for q, r in zip(questions, results, strict=True) if r.error is None]
            if answers:
                question, result = rng.choice(answers)
                said = [*said, question, result.answer]
            if not named:
                # A chat forks after a failure, and equal openings may swap their sessions.
                is_promised = len(answers) == len(turns) and question != GREETING
                session = result.session if is_promised else None

    def new_turn(
        self, chat: str, said: list[str], named: bool, retry: Retry, session: str | None
    ) -> Turn:
        turn = Turn(str(next(TURN_IDS)), chat, said, named, retry, self.rng.random() < 0.5, session)
        self.checks.turns[turn.id] = turn
        return turn

    async def ask(self, turn: Turn, gateway: Server) -> Result:
        rng = self.rng
        for pause in PAUSES:
            gateways = [gateway]
            if turn.retry is Retry.KEY and rng.random() < 0.1:
                gateways = self.cluster.pick_rivals(rng)
                self.tally.cases[Case.RIVAL_KEYS] += 1
            results = await asyncio.gather(*(self.attempt(turn, each) for each in gateways))
            result = min(results, key=lambda result: result.error is not None)
            if result.error is None or not result.may_retry:
                break
            await asyncio.sleep(pause * rng.uniform(0.75, 1))
            if turn.retry is Retry.NEVER:
                break
            gateway = self.cluster.pick(rng)
        if result.error is None:
            self.tally.turns += 1
            if turn.retry is Retry.KEY and rng.random() < 0.15:
                again = await self.attempt(turn, self.cluster.pick(rng, other_than=gateway))
                self.checks.repeated(turn, result, again)
        return result

    async def attempt(self, turn: Turn, gateway: Server) -> Result:
        attempt = Attempt(len(turn.attempts), gateway, monotonic())
        turn.attempts.append(attempt)
        headers = {
            "traceparent": f"00-{turn.id:0>32}-{attempt.number + 1:016x}-01",
            "x-request-id": f"{turn.id}-{attempt.number}",
        }
        if turn.named:
            headers["x-session-id"] = turn.chat
        if turn.retry is Retry.KEY:
            headers["idempotency-key"] = turn.id
        if turn.retry is Retry.SDK:
            headers["x-stainless-retry-count"] = str(attempt.number)
        roles = "user", "assistant"
        messages = [{"role": roles[at % 2], "content": text} for at, text in enumerate(turn.said)]
        body = {"model": "recorder", "messages": messages, "stream": turn.stream}
        patience: float = self.rng.choice(PATIENCE)
        if self.rng.random() < IMPATIENT_SHARE[turn.retry]:
            # At any point of a turn, however fast this machine is.
            patience = self.rng.uniform(0, self.last_duration)

        line = "POST /v1/chat/completions"
        exchange = await self.cluster.client.request(gateway.port, line, headers, body, patience)
        result = attempt.result = Result.of_exchange(exchange)
        attempt.ended = monotonic()

        def note_late(late: asyncio.Task[Message | None]) -> None:
            if not late.cancelled() and (reply := late.result()):
                attempt.crossed = Result.of_reply(reply).error is None

        if exchange.late:
            exchange.late.add_done_callback(note_late)
        if result.error:
            self.tally.failures[f"turn: {result.error}"] += 1
        else:
            self.last_duration = attempt.ended - attempt.sent
            self.checks.answered(turn, attempt, result)
        return result
