"""Three NATS nodes and three gateways, as child processes on loopback."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from wire import HOST, Client

NATS_SERVER = os.environ.get("NATS_SERVER", "target/interop/nats-server")
READY_WITHIN = 90
# A load balancer soon avoids a gateway that is down. If this one did not, all clients would wait.
WEIGHT_WHEN_DOWN = 0.03


@dataclass(eq=False)
class Server:
    name: str
    port: int
    health_path: str
    argv: list[str]
    process: subprocess.Popen[bytes] = field(init=False)
    down: bool = False

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, home: Path, agent_port: int) -> None:
        self.home, self.client = home, Client()
        self.reserved: list[socket.socket] = []
        self.started: set[Server] = set()
        ports = [(self.free_port(), self.free_port(), self.free_port()) for _ in range(3)]
        store = ",".join(f"nats://{HOST}:{client}" for client, _, _ in ports)
        routes = ",".join(f"nats://{HOST}:{route}" for _, route, _ in ports)
        self.nodes: list[Server] = []
        self.gateways: list[Server] = []
        for number, (client, route, monitor) in enumerate(ports, 1):
            name = f"nats{number}"
            argv = [NATS_SERVER, "--jetstream", "--store_dir", f"{home}/data/{name}"]
            argv += ["--addr", HOST, "--port", str(client), "--http_port", str(monitor)]
            argv += ["--name", name, "--cluster_name", "history", "--routes", routes]
            argv += ["--cluster", f"nats://{HOST}:{route}"]
            self.nodes.append(Server(name, monitor, "/healthz", argv))
            name, port = f"gateway{number}", self.free_port()
            argv = [os.environ["GATEWAY_BINARY"], "serve", "--config", f"{home}/config.json"]
            argv += ["--listen", f"{HOST}:{port}", "--store", store]
            self.gateways.append(Server(name, port, "/ready", argv))
        agents = [
            {"name": "recorder", "url": f"http://{HOST}:{agent_port}", "timeout": "30s"},
            {"name": "box", "mailbox": "queue"},
        ]
        # With this many deliveries no message dies, so each one must arrive.
        config = {"gateway": {"limits": {"deliveries": 1000}}, "agents": agents}
        (home / "config.json").write_text(json.dumps(config))

    def free_port(self) -> int:
        """It stays bound, so that no connection takes it while its server is down."""
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        self.reserved.append(holder)
        return int(holder.getsockname()[1])

    def spawn(self, server: Server) -> None:
        env = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "VYSTAK_"))}
        with (self.home / f"{server.name}.log").open("a") as log:
            server.process = subprocess.Popen(server.argv, stdout=log, stderr=log, env=env)
        self.started.add(server)

    async def start(self) -> None:
        await self.start_nodes()
        await self.wait_until_ready(self.nodes)
        # One gateway at a time, because the first one creates the streams.
        for gateway in self.gateways:
            self.spawn(gateway)
            await self.wait_until_ready([gateway])

    async def start_nodes(self) -> None:
        """Now and then, a new cluster never adds one of its nodes to JetStream. It is replaced."""
        for _ in range(3):
            for node in self.nodes:
                self.spawn(node)
            for _ in range(100):
                await asyncio.sleep(0.2)
                if any([await self.leads_all(node) for node in self.nodes]):
                    return
            for node in self.nodes:
                node.kill()
            shutil.rmtree(self.home / "data")
        raise RuntimeError("the NATS cluster never formed")

    async def leads_all(self, node: Server) -> bool:
        reply = (await self.client.request(node.port, "GET /jsz", {}, None, 2)).reply
        if not (reply and reply.ok):
            return False
        followers = json.loads(reply.body).get("meta_cluster", {}).get("replicas", [])
        return len(followers) == len(self.nodes) - 1

    async def wait_until_ready(self, servers: list[Server]) -> None:
        deadline = asyncio.get_running_loop().time() + READY_WITHIN
        for server in servers:
            while not await self.is_ready(server):
                if asyncio.get_running_loop().time() > deadline:
                    raise RuntimeError(f"{server.name} is not ready after {READY_WITHIN} s")
                await asyncio.sleep(0.2)

    async def is_ready(self, server: Server) -> bool:
        got = await self.client.request(server.port, f"GET {server.health_path}", {}, None, 2)
        return bool(got.reply and got.reply.ok)

    def fail_on_crash(self) -> None:
        for server in self.started:
            if not server.down and server.process.poll() is not None:
                raise RuntimeError(f"{server.name} has exited with {server.process.returncode}")

    def pick(self, rng: Random, other_than: Server | None = None) -> Server:
        gateways = [gateway for gateway in self.gateways if gateway is not other_than]
        return rng.choices(gateways, [WEIGHT_WHEN_DOWN if g.down else 1 for g in gateways])[0]

    def pick_rivals(self, rng: Random) -> list[Server]:
        return [g for g in self.gateways if not g.down or rng.random() < WEIGHT_WHEN_DOWN]

    def stop(self) -> None:
        for server in self.started:
            server.kill()
        shutil.rmtree(self.home / "data", ignore_errors=True)
