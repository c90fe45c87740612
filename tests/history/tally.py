"""The checks by name, and what a run has counted."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from time import monotonic


class Check(StrEnum):
    MIXED = "mixed"
    LOST_HISTORY = "lost history"
    LOST_SESSION = "lost session"
    LOST_RESULT = "lost result"
    LOST_MESSAGE = "lost message"
    RUN_TWICE = "run twice"
    WRONG_ANSWER = "wrong answer"
    SHORT_SUCCESS = "short success"
    OVERLAPPING_TURNS = "overlapping turns"
    SENT_TWICE = "sent twice"
    LEASED_TWICE = "leased twice"
    LEASED_AFTER_ACK = "leased after ack"
    OUT_OF_ORDER = "out of order"


class Exemption(StrEnum):
    CROSSED = "run twice: the answer crossed an SDK's hang-up"
    CROSSED_IN_RELAY = "run twice: it did so on its way through a second gateway"
    TAKEN_FOR_DEAD = "overlapping turns: a gateway was silent for long enough to count as dead"


class Case(StrEnum):
    """What must have happened, for the checks to mean anything."""

    STREAMED = "streamed answers"
    WHOLE = "answers in one body"
    CONTINUED = "turns that had to keep their session"
    NAMED = "turns in a named session"
    FORKED = "forks with history"
    RIVAL_CONTINUATIONS = "races to continue one chat"
    RIVAL_TURNS = "races in one named session"
    RIVAL_KEYS = "races with one Idempotency-Key"
    REPEATED_KEY = "results asked for again by their key"
    TAKEN_OVER = "SDK retries answered by another gateway's run"
    CUT_OFF = "answers that the agent cut off"
    ACCEPTED = "messages accepted"
    REPEATED_SEND = "sends repeated by their key"
    THREADED = "deliveries behind another of their thread"
    RIVAL_RECEIVERS = "races for one message"
    REDELIVERED = "deliveries after the first"


EXAMPLES = 10


def clock(moment: float | None) -> str:
    """A time of `monotonic`, as the gateways would log it."""
    if moment is None:
        return "now"
    return f"{datetime.now(UTC) - timedelta(seconds=monotonic() - moment):%H:%M:%S.%f}"[:-3]


def say(text: str) -> None:
    print(clock(monotonic()), text, flush=True)


class Tally:
    def __init__(self) -> None:
        self.turns = 0
        self.checked = Counter[Check]()
        self.violations = Counter[Check]()
        self.exempt = Counter[Exemption]()
        self.cases = Counter[Case]()
        self.failures = Counter[str]()

    def check(self, check: Check, holds: bool, *evidence: object) -> None:
        self.checked[check] += 1
        if not holds:
            self.violations[check] += 1
            if self.violations[check] <= EXAMPLES:
                say(f"VIOLATION {check}: " + "\n    ".join(map(str, evidence)))

    def show(self) -> None:
        print(f"\n{'violations':>10} {'checked':>8}")
        for check in Check:
            print(f"{self.violations[check]:10} {self.checked[check]:8}  {check}")
        tables = {
            "Exempt": [(name.value, self.exempt[name]) for name in Exemption],
            "Exercised": [(name.value, self.cases[name]) for name in Case],
            "Requests that failed loudly": self.failures.most_common(),
        }
        for title, rows in tables.items():
            print(f"\n{title}", *(f"{count:10}  {name}" for name, count in rows), sep="\n")
