"""The real A2A clients, through the gateway's endpoint, to agents of the other versions."""

import json
import subprocess

import pytest
from conftest import HERE, PEERS, gateway

GREETING = "Hello wörld 🌍 from A2A"


@pytest.fixture(scope="module")
def keyed_url(peer_urls, tmp_path_factory):
    agents = [{"name": name, "url": url} for name, url in peer_urls.items()]
    config = {"gateway": {"keys": [{"name": "k", "key": "secret"}]}, "agents": agents}
    with gateway(tmp_path_factory.mktemp("data"), config) as url:
        yield url


@pytest.mark.parametrize(("caller", "agent"), [("sdk1", "sdk03"), ("sdk03", "js"), ("js", "sdk1")])
def test_send_stream_get_resume_and_cancel(keyed_url, caller, agent):
    runner, peer = PEERS[caller]
    command = [runner, HERE / "callers" / peer.name, f"{keyed_url}/agents/{agent}", "secret"]
    steps = json.loads(subprocess.check_output(command, timeout=120))
    assert steps["streamed"] == GREETING
    assert steps["got"] == ["completed", GREETING, 1]
    assert steps["asked"] == ["input-required", "Which city?", 1]
    assert steps["resumed"] == ["completed", "answer: Oslo", 1]
    assert steps["files"] == ["completed", "Here are the files.", 4]
    assert steps["failed"][0] == "failed"
    assert steps["failed"][1].startswith("The agent failed")
    assert steps["cancelled"][0] == "canceled"
