"""Kills and stalls. One gateway and one NATS node can be down at once, and never two of a kind."""

import asyncio
import math
import signal
from collections import Counter
from dataclasses import dataclass
from random import Random
from time import monotonic

from cluster import Cluster, Server
from tally import Tally, say

# In seconds, on both sides of the 5 s after which a gateway counts as dead.
DOWN_FOR = (0.3, 1, 3, 7)
# Those 5 s, less the 1 s between heartbeats.
SILENCE = 4


@dataclass
class Outage:
    """From a fault until its server is ready again."""

    server: Server
    start: float
    end: float = math.inf


class Faults:
    def __init__(self, cluster: Cluster, tally: Tally) -> None:
        self.cluster, self.tally = cluster, tally
        self.done = Counter[str]()
        self.outages: list[Outage] = []

    async def run(self, seed: int, count: int, turns: int) -> None:
        await asyncio.gather(
            self.hurt("gateway", self.cluster.gateways, seed, count - count // 2, turns),
            self.hurt("NATS node", self.cluster.nodes, seed, count // 2, turns),
        )

    async def hurt(
        self, kind: str, servers: list[Server], seed: int, count: int, turns: int
    ) -> None:
        """Spreads the faults over the turns, so that each one meets a cluster at work."""
        rng = Random(f"{seed} {kind}")
        for number in range(count):
            server, seconds = rng.choice(servers), rng.choice(DOWN_FOR)
            due = max(turns * (number + rng.random()) / (count + 1), self.tally.turns + 100)
            while self.tally.turns < due:
                await asyncio.sleep(0.05)
            action = "stall" if (seed + number) % 2 else "kill"
            say(f"{action} {server.name} for {seconds} s, at {self.tally.turns} turns")
            self.cluster.fail_on_crash()
            outage, server.down = Outage(server, monotonic()), True
            self.outages.append(outage)
            if action == "kill":
                server.kill()
                await asyncio.sleep(seconds)
                self.cluster.spawn(server)
            else:
                server.process.send_signal(signal.SIGSTOP)
                await asyncio.sleep(seconds)
                server.process.send_signal(signal.SIGCONT)
            # A node is ready once it has caught up. Until then, another fault ends the quorum.
            await self.cluster.wait_until_ready(servers)
            outage.end, server.down = monotonic(), False
            self.done[f"{action}s of a {kind}"] += 1

    def may_have_silenced(self, gateway: Server, since: float) -> bool:
        """Whether it, or NATS, has been out for long enough to free its locks."""
        return any(
            outage.end > since and min(outage.end, monotonic()) - outage.start > SILENCE
            for outage in self.outages
            if outage.server is gateway or outage.server in self.cluster.nodes
        )
