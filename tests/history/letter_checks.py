"""Judges each message that is accepted or delivered. Times are in Unix milliseconds."""

import math
from dataclasses import dataclass, field
from time import time
from typing import Any

from recent import Recent
from tally import Case, Check, Tally

LEASE_MS = 2000
Envelope = dict[str, Any]


@dataclass(slots=True)
class Letter:
    """A message or a reply. Its name is its body."""

    name: str
    # The last message of its thread that was accepted before this one was sent.
    follows: "Letter | None" = None
    id: str | None = None
    # The start of each lease, by its `delivery_count`, and the counts that were given back.
    leases: dict[int, int] = field(default_factory=dict)
    nacked: set[int] = field(default_factory=set)
    # When an ack or a reply was first sent for it, and when one was first confirmed.
    ending: float = math.inf
    ended: float = math.inf


class LetterChecks:
    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.letters = Recent[Letter]()
        # Those that were accepted, and that no receiver has yet tried to end.
        self.owed: dict[str, Letter] = {}

    def letter(self, name: str) -> Letter:
        if name not in self.letters:
            self.letters[name] = self.owed.get(name) or Letter(name)
        return self.letters[name]

    def check_id(self, letter: Letter, envelope: Envelope) -> None:
        letter.id = letter.id or envelope["id"]
        self.tally.check(Check.SENT_TWICE, letter.id == envelope["id"], letter, envelope)

    def accepted(self, letter: Letter, envelope: Envelope) -> None:
        self.check_id(letter, envelope)
        if letter.ending == math.inf:
            self.owed[letter.name] = letter

    def delivered(self, envelope: Envelope) -> Letter:
        letter, number = self.letter(envelope["body"]), envelope["delivery_count"]
        start = envelope["lease_expires_at"] - LEASE_MS
        self.check_id(letter, envelope)
        # Leases can arrive here in any order, so the gateways' own times are compared.
        is_alone = number not in letter.leases and all(
            abs(start - other_start) >= LEASE_MS or min(number, other) in letter.nacked
            for other, other_start in letter.leases.items()
        )
        self.tally.check(Check.LEASED_TWICE, is_alone, letter, envelope)
        self.tally.check(Check.LEASED_AFTER_ACK, start <= letter.ended, letter, envelope)
        if letter.follows:
            self.tally.check(Check.OUT_OF_ORDER, letter.follows.ending <= start, letter, envelope)
            self.tally.cases[Case.THREADED] += 1
        self.tally.cases[Case.REDELIVERED] += number > 1
        letter.leases[number] = start
        return letter

    def ending(self, letter: Letter) -> None:
        self.tally.checked[Check.LOST_MESSAGE] += letter.ending == math.inf
        letter.ending = min(letter.ending, now())
        self.owed.pop(letter.name, None)

    def ended(self, letter: Letter) -> None:
        letter.ended = min(letter.ended, now())


def now() -> int:
    return int(time() * 1000)
