"""Judges each arrival at the agent, and each result that a client gets."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from faults import Faults
from recent import Recent
from tally import Case, Check, Exemption, Tally
from turns import Attempt, Result, Retry, Run, Turn

# How long a repeat waits for its verdict, so that an answer that crossed a hang-up has been read.
VERDICT_DELAY = 0.5
# How long a busy gateway may take to notice that its client has hung up.
NOTICE_WITHIN = 0.25


@dataclass(slots=True)
class Session:
    """All that the agent has been told, or has said, under one session id."""

    held: list[str] = field(default_factory=list)
    running: list[Run] = field(default_factory=list)


class TurnChecks:
    def __init__(self, tally: Tally, faults: Faults) -> None:
        self.tally, self.faults = tally, faults
        self.turns = Recent[Turn]()
        self.sessions = Recent[Session]()

    def arrived(self, turn: Turn, run: Run, told: list[str]) -> None:
        if run.session not in self.sessions:
            self.sessions[run.session] = Session()
            self.tally.cases[Case.FORKED] += len(told) > 1
        session = self.sessions[run.session]
        turn.runs.append(run)
        session.held += told
        self.check_memory(turn, run, session.held)
        session.held.append(run.answer)
        self.check_overlap(turn, run, session)
        if len(turn.runs) > 1:
            loop = asyncio.get_running_loop()
            loop.call_later(VERDICT_DELAY, self.check_repeat, turn, turn.runs[-2], run)
        else:
            self.tally.checked[Check.RUN_TWICE] += 1

    def check_memory(self, turn: Turn, run: Run, held: list[str]) -> None:
        if turn.named:
            # It also holds the chat's failed and rival turns, each of which has the chat's name.
            mixed = any(turn.chat not in line.split() for line in held)
            lost = not set(turn.said) <= set(held)
            self.tally.cases[Case.NAMED] += 1
        else:
            mixed = held != turn.said and bool(Counter(held) - Counter(turn.said))
            lost = held != turn.said and not mixed
        self.tally.check(Check.MIXED, not mixed, turn, held)
        self.tally.check(Check.LOST_HISTORY, not lost, turn, held)
        # An attempt that has failed may have left its claim behind, and the next one then forks.
        failed = any(attempt.ended for attempt in turn.attempts if attempt is not run.attempt)
        if turn.session and (turn.named or not failed):
            self.tally.check(Check.LOST_SESSION, run.session == turn.session, turn)
            self.tally.cases[Case.CONTINUED] += not turn.named

    def check_overlap(self, turn: Turn, run: Run, session: Session) -> None:
        others = [other for other in session.running if other.ended is None]
        session.running = [*others, run]
        attempts = [each.attempt for each in session.running]
        if others and any(self.faults.may_have_silenced(a.gateway, a.sent) for a in attempts):
            self.tally.exempt[Exemption.TAKEN_FOR_DEAD] += 1
        else:
            self.tally.check(Check.OVERLAPPING_TURNS, not others, turn, *others)

    def check_repeat(self, turn: Turn, first: Run, second: Run) -> None:
        readers = turn.attempts[first.attempt.number : second.attempt.number]
        if turn.retry is Retry.SDK and any(attempt.crossed for attempt in readers):
            self.tally.exempt[Exemption.CROSSED] += 1
        elif turn.retry is Retry.SDK and any(lost_in_relay(first, attempt) for attempt in readers):
            self.tally.exempt[Exemption.CROSSED_IN_RELAY] += 1
        else:
            self.tally.check(Check.RUN_TWICE, False, turn)

    def answered(self, turn: Turn, attempt: Attempt, result: Result) -> None:
        self.tally.cases[Case.STREAMED if turn.stream else Case.WHOLE] += 1
        runs = [run for run in turn.runs if run.session == result.session]
        is_short = bool(runs) and all(run.cut_off for run in runs)
        self.tally.check(Check.SHORT_SUCCESS, not is_short, turn)
        if not is_short:
            is_right = any(run.answer == result.answer for run in runs)
            self.tally.check(Check.WRONG_ANSWER, is_right, turn)
        if turn.retry is Retry.SDK and runs:
            self.tally.cases[Case.TAKEN_OVER] += runs[-1].attempt.gateway is not attempt.gateway

    def repeated(self, turn: Turn, first: Result, again: Result) -> None:
        """The key of an answered turn gets that answer, whenever the store can be read."""
        if again.error is None or not again.may_retry:
            self.tally.check(Check.LOST_RESULT, again == first, turn)
            self.tally.cases[Case.REPEATED_KEY] += 1


def lost_in_relay(run: Run, attempt: Attempt) -> bool:
    """Whether the answer was ready while a second gateway read it for a client that never got it.

    The first gateway counts an answer as delivered once the second has taken it.
    """
    return (
        attempt.gateway is not run.attempt.gateway
        and attempt.result is not None
        and attempt.result.error in ("client hung up", "connection lost")
        and run.ended is not None
        and attempt.ended is not None
        and run.ended < attempt.ended + NOTICE_WITHIN
    )
