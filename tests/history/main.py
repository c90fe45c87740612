"""Chats and messages through three gateways on a NATS cluster, under kills and stalls.

The run goes on until it has had its turns, its faults and enough of each case that is checked.
"""

import argparse
import asyncio
import json
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import monotonic

from agent import Agent
from chats import Chatter
from cluster import Cluster
from faults import Faults
from letter_checks import LetterChecks
from letters import AS_BOX, AS_SENDER, Correspondent
from tally import Case, Check, Tally, say
from turn_checks import VERDICT_DELAY, TurnChecks
from wire import HOST

CHATS_PER_SENDER = 4
MIN_OF_EACH_CASE = 10


def arguments() -> argparse.Namespace:
    formatter = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser("run", description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="fixes the faults and the clients' choices")
    add("--turns", type=int, default=4000, help="the least number of answered turns")
    add("--faults", type=int, default=8, help="half are of gateways, and half of NATS nodes")
    add("--seconds", type=int, default=300, help="fail if all that takes longer")
    add("--drain", type=int, default=150, help="seconds after which a waiting message is lost")
    add("--chats", type=int, default=48, help="how many run at once")
    add("--stop-at", type=Check, metavar="CHECK", help="end at this check's first violation")
    add("--logs", type=Path, help="an empty directory; else a new one under target/history")
    return parser.parse_args()


async def exercise(args: argparse.Namespace, tally: Tally, home: Path) -> list[str]:
    """Returns what the run has had too little of."""
    listener = socket.create_server((HOST, 0), backlog=1024)
    cluster = Cluster(home, listener.getsockname()[1])
    faults = Faults(cluster, tally)
    turn_checks, letter_checks = TurnChecks(tally, faults), LetterChecks(tally)
    await asyncio.start_server(Agent(turn_checks, args.seed).serve, sock=listener, backlog=1024)
    stop = asyncio.Event()

    def missing() -> list[str]:
        needs = [("turns", tally.turns, args.turns), ("faults", faults.done.total(), args.faults)]
        needs += [(case, tally.cases[case], MIN_OF_EACH_CASE) for case in Case]
        return [f"only {had} of {least} {what}" for what, had, least in needs if had < least]

    async def wait_while(condition: Callable[[], object], seconds: float) -> None:
        deadline = monotonic() + seconds
        while condition() and monotonic() < deadline and not tally.violations[args.stop_at]:
            cluster.fail_on_crash()
            await asyncio.sleep(0.2)

    def correspondent(name: str) -> Correspondent:
        return Correspondent(name, args.seed, cluster, letter_checks)

    try:
        await cluster.start()
        say(f"seed {args.seed}; the logs are in {home}")
        async with asyncio.TaskGroup() as group:
            chatters = [
                Chatter(f"c{n}", args.seed, cluster, turn_checks) for n in range(args.chats)
            ]
            clients = [group.create_task(chatter.run(stop)) for chatter in chatters]
            others = [group.create_task(faults.run(args.seed, args.faults, args.turns))]
            for n in range(max(2, args.chats // CHATS_PER_SENDER)):
                clients.append(group.create_task(correspondent(f"s{n}").send_threads(stop)))
                mailbox = AS_BOX if n % 4 else AS_SENDER
                others.append(group.create_task(correspondent(f"r{n}").receive_forever(mailbox)))
            await wait_while(missing, args.seconds)
            stop.set()
            await asyncio.wait(clients)
            say(f"the clients have ended, and {len(letter_checks.owed)} messages wait")
            await wait_while(lambda: letter_checks.owed, args.drain)
            for task in others:
                task.cancel()
        if not tally.violations[args.stop_at]:
            await correspondent("auditor").report_lost()
        await asyncio.sleep(VERDICT_DELAY)
        say("faults: " + (", ".join(f"{n} {kind}" for kind, n in faults.done.items()) or "none"))
        return [] if tally.violations[args.stop_at] else missing()
    finally:
        cluster.stop()


async def main(args: argparse.Namespace) -> bool:
    Path("target/history").mkdir(parents=True, exist_ok=True)
    home = args.logs or Path(tempfile.mkdtemp(prefix="run-", dir="target/history"))
    tally, start, loop = Tally(), monotonic(), asyncio.get_running_loop()
    problems: list[str] = []

    def on_exception(_: object, context: dict[str, object]) -> None:
        # The agent and some checks run in callbacks, whose failures must fail the run too.
        loop.default_exception_handler(context)
        problems.append(f"an error in the checker: {context['message']}")

    loop.set_exception_handler(on_exception)
    running = asyncio.create_task(exercise(args, tally, home))
    # Without this, a stalled server would stay behind.
    loop.add_signal_handler(signal.SIGTERM, running.cancel)
    try:
        problems += await running
    finally:
        tally.show()
    (home / "violations.json").write_text(json.dumps(tally.violations))
    problems += [f"{count} {check}" for check, count in tally.violations.items()]
    verdict = "FAILED: " + "; ".join(dict.fromkeys(problems)) if problems else "passed"
    print(f"\n{tally.turns} turns in {monotonic() - start:.0f} s: {verdict}")
    return not problems


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main(arguments())) else 1)
