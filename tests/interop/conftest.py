"""Starts every peer, and one gateway in front of them all."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import openai
import pytest
from peers.model import Model

HERE = Path(__file__).parent
SDK1 = [sys.executable, HERE / "peers/sdk1.py"]
SDK03 = [Path(sys.prefix).with_name("sdk03") / "bin/python", HERE / "peers/sdk03.py"]
JS = ["node", HERE / "peers/sdkjs.mjs"]
PEERS = {
    "sdk1": SDK1,
    "sdk1-compat": [*SDK1, "--compat"],
    "sdk1-rest": [*SDK1, "--rest"],
    "sdk1-rest-compat": [*SDK1, "--rest", "--compat"],
    "sdk1-polled": [*SDK1, "--no-streaming"],
    "sdk1-rest-polled": [*SDK1, "--rest", "--no-streaming"],
    "sdk03": SDK03,
    "sdk03-waits": [*SDK03, "--no-streaming"],
    "sdk03-rest": [*SDK03, "--rest"],
    "js": JS,
    "js-compat": [*JS, "--compat"],
    "js-polled": [*JS, "--no-streaming"],
}


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def wait_for_port(port, process):
    for _ in range(1200):
        assert process.poll() is None, f"{process.args} has stopped"
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    pytest.fail(f"{process.args} never listened")


def wait_for_end(pid):
    """An orphan may stay a zombie in a container."""
    for _ in range(600):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat") as stat:
            if stat.read().rpartition(")")[2].split()[0] == "Z":
                return
        time.sleep(0.1)
    pytest.fail("a child process has not ended")


@pytest.fixture
def llm():
    with Model() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def peer_urls():
    ports = dict(zip(PEERS, free_ports(len(PEERS)), strict=True))
    with contextlib.ExitStack() as stack:
        # The peers print a trace each time they crash on purpose.
        peers = {
            port: stack.enter_context(
                running([*PEERS[name], "--port", str(port)], stderr=subprocess.DEVNULL)
            )
            for name, port in ports.items()
        }
        for port, process in peers.items():
            wait_for_port(port, process)
        yield {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}


@contextlib.contextmanager
def gateway(folder, config):
    """Serves the configuration, and gives the gateway's address."""
    (folder / "gateway.json").write_text(json.dumps(config))
    place = ["--config", folder / "gateway.json", "--data-dir", folder, "--listen", "127.0.0.1:0"]
    with running(
        [os.environ["GATEWAY_BINARY"], "serve", *place], stdout=subprocess.PIPE
    ) as process:
        yield process.stdout.readline().split()[-1]


@pytest.fixture(scope="session")
def base_url(peer_urls, tmp_path_factory):
    agents = [
        {"name": name, "url": url, "timeout": "15s" if name.startswith("sdk03") else "2m"}
        for name, url in peer_urls.items()
    ]
    # Often enough that every client meets keep-alives.
    config = {"gateway": {"keep_alive": "1s"}, "agents": agents}
    with gateway(tmp_path_factory.mktemp("data"), config) as url:
        yield url + "/v1"


@pytest.fixture(scope="session")
def client(base_url):
    with openai.OpenAI(base_url=base_url, api_key="unused", timeout=60) as client:
        yield client


@pytest.fixture(params=PEERS)
def model(request):
    return f"vystak/{request.param}"
