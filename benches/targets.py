"""The processes under test, each pinned to one core, and what can be read off them."""

import json
import os
import resource
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

BINARIES = Path(os.environ["BINARIES"])
TARGET_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
BOTH_CORES = f"{TARGET_CORE},{LOAD_CORE}"
MAX_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
SESSION = "7f3b1c52-9d44-4a6e-8b0f-2c5e6d7a8f08"

NGINX = """
daemon off; master_process off; pid {dir}/pid; error_log {dir}/error.log;
events {{ worker_connections {connections}; }}
http {{
  access_log off; keepalive_requests 1000000000;
  client_body_temp_path {dir}; proxy_temp_path {dir};
  fastcgi_temp_path {dir}; uwsgi_temp_path {dir}; scgi_temp_path {dir};
  upstream agent {{ server 127.0.0.1:{agent}; keepalive 64; keepalive_requests 1000000000; }}
  server {{
    listen 127.0.0.1:{port} {tls};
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
    certificate: Path | None = None

    @property
    def url(self) -> str:
        return f"{'https' if self.certificate else 'http'}://127.0.0.1:{self.port}"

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
def pinned(core: int | str, *command: object, log: Path | None = None) -> Iterator[tuple[int, str]]:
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


def make_certificate(dir: Path) -> Path:
    """One file with a certificate and its key."""
    file, name = dir / "tls.pem", ["-subj", "/CN=bench", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "-", *name]
    file.write_bytes(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return file


@contextmanager
def gateway(
    agent: Target,
    dir: Path,
    *more: str,
    agent_streams: bool = True,
    certificate: Path | None = None,
    cores: int | str = TARGET_CORE,
) -> Iterator[Target]:
    """With its defaults: the store is on, and each turn is logged.

    Without `agent_streams`, the agent has `stream: false`, and so is asked for one reply.
    """
    dir.mkdir(exist_ok=True)
    source = ["--agent", f"a={agent.url}"]
    if "--config" not in more:
        tls = {"tls": {"cert": str(certificate), "key": str(certificate)}} if certificate else {}
        agents = [{"name": "a", "url": agent.url, "stream": agent_streams}]
        (dir / "own.json").write_text(json.dumps({"gateway": tls, "agents": agents}))
        source = ["--config", str(dir / "own.json")]
    flags = [*source, "--listen", "127.0.0.1:0", *more]
    command = [BINARIES / "vystak-gateway", "serve", *flags, "--data-dir", dir / "data"]
    with pinned(cores, *command, log=dir / "gateway.log") as (pid, banner):
        yield Target(pid, int(banner.rsplit(":", 1)[1]), True, certificate)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


@dataclass
class Nats(Target):
    monitor_port: int = 0

    def requests(self) -> int:
        """How many messages its clients have sent. Nearly all are requests to the store."""
        with urlopen(f"http://127.0.0.1:{self.monitor_port}/connz") as reply:
            return sum(int(client["in_msgs"]) for client in json.load(reply)["connections"])


@contextmanager
def nats(dir: Path) -> Iterator[Nats]:
    port, monitor_port = free_port(), free_port()
    flags = ["-js", "-sd", dir, "-a", "127.0.0.1", "-p", port, "-m", monitor_port]
    with pinned(LOAD_CORE, "nats-server", *flags) as (pid, _):
        time.sleep(1)
        yield Nats(pid, port, monitor_port=monitor_port)


@contextmanager
def nginx(agent: Target, dir: Path, certificate: Path | None = None) -> Iterator[Target]:
    port, file = free_port(), dir / "nginx.conf"
    tls = f"ssl; ssl_protocols TLSv1.3; ssl_certificate {certificate}; "
    tls = f"{tls}ssl_certificate_key {certificate}" if certificate else ""
    # nginx starts to close connections when a sixteenth of these are left.
    connections = min(MAX_FILES, 50_000) * 9 // 8
    file.write_text(
        NGINX.format(dir=dir, agent=agent.port, port=port, tls=tls, connections=connections)
    )
    with pinned(TARGET_CORE, "nginx", "-e", "stderr", "-c", file) as (pid, _):
        time.sleep(0.5)
        yield Target(pid, port, certificate=certificate)
