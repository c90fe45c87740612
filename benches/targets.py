"""The processes under test, each pinned to one core, and what can be read off them."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

BINARIES = Path(os.environ["BINARIES"])
TARGET_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
SESSION = "7f3b1c52-9d44-4a6e-8b0f-2c5e6d7a8f08"

NGINX = """
daemon off; master_process off; pid {dir}/pid; error_log {dir}/error.log;
events {{ worker_connections 19000; }}
http {{
  access_log off; keepalive_requests 1000000000;
  client_body_temp_path {dir}; proxy_temp_path {dir};
  fastcgi_temp_path {dir}; uwsgi_temp_path {dir}; scgi_temp_path {dir};
  upstream agent {{ server 127.0.0.1:{agent}; keepalive 64; keepalive_requests 1000000000; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://agent; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_buffering off;
    }}
  }}
}}
"""


@dataclass
class Target:
    pid: int
    port: int
    speaks_openai: bool = False

    @property
    def path(self) -> str:
        return "/v1/chat/completions" if self.speaks_openai else "/"

    def body(self, text: str, stream: bool) -> str:
        """One turn: a chat request, or the A2A call that the gateway makes of it."""
        if self.speaks_openai:
            messages = [{"role": "user", "content": text}]
            return json.dumps({"model": "vystak/a", "stream": stream, "messages": messages})
        metadata = {"sessionId": SESSION}
        message = {"messageId": SESSION, "contextId": SESSION, "role": "ROLE_USER"}
        params = {
            "message": {**message, "parts": [{"text": text}], "metadata": metadata},
            "metadata": metadata,
        }
        method = "SendStreamingMessage" if stream else "SendMessage"
        call = {"jsonrpc": "2.0", "id": "1", "method": method, "params": params}
        return json.dumps(call, separators=(",", ":"))

    def cpu_seconds(self) -> float:
        """User and system time, of all its threads."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def memory_mib(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) / 1024


@contextmanager
def pinned(core: int, *command: object, log: Path | None = None) -> Iterator[tuple[int, str]]:
    """Runs the command until the block ends, with `kill -9`. Gives its pid and first line."""
    with (
        open(log or os.devnull, "w") as errors,
        subprocess.Popen(
            ["taskset", "-c", str(core), *map(str, command)],
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        try:
            assert process.stdout
            yield (
                process.pid,
                "" if command[0] in ("nginx", "nats-server") else process.stdout.readline(),
            )
        finally:
            process.kill()


@contextmanager
def agent() -> Iterator[Target]:
    with pinned(LOAD_CORE, BINARIES / "bench-agent") as (pid, port):
        yield Target(pid, int(port))


@contextmanager
def gateway(agent: Target, dir: Path, *more: str, agent_streams: bool = True) -> Iterator[Target]:
    """With its defaults: the store is on, and each turn is logged.

    Without `agent_streams`, the agent has `stream: false`, and so is asked for one reply.
    """
    dir.mkdir(exist_ok=True)
    url = f"http://127.0.0.1:{agent.port}"
    source = ["--agent", f"a={url}"]
    if not agent_streams:
        config = dir / "one-reply.json"
        config.write_text(json.dumps({"agents": [{"name": "a", "url": url, "stream": False}]}))
        source = ["--config", str(config)]
    flags = [*source, "--listen", "127.0.0.1:0", *more]
    command = [BINARIES / "vystak-gateway", "serve", *flags, "--data-dir", dir / "data"]
    with pinned(TARGET_CORE, *command, log=dir / "gateway.log") as (pid, banner):
        yield Target(pid, int(banner.rsplit(":", 1)[1]), speaks_openai=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


@contextmanager
def nats(dir: Path) -> Iterator[Target]:
    port = free_port()
    with pinned(LOAD_CORE, "nats-server", "-js", "-sd", dir, "-a", "127.0.0.1", "-p", port) as (
        pid,
        _,
    ):
        time.sleep(1)
        yield Target(pid, port)


@contextmanager
def nginx(agent: Target, dir: Path) -> Iterator[Target]:
    port = free_port()
    (dir / "nginx.conf").write_text(NGINX.format(dir=dir, agent=agent.port, port=port))
    with pinned(TARGET_CORE, "nginx", "-e", "stderr", "-c", dir / "nginx.conf") as (pid, _):
        time.sleep(0.5)
        yield Target(pid, port)
