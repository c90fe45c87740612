"""Hosted agents on a scripted model, with real A2A specialists and a real MCP server."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time

import openai
import pytest
from conftest import HERE, free_ports, gateway, running, wait_for_port
from peers.model import Model

TOOLS = [sys.executable, str(HERE / "peers/tools.py")]
STDIO = {"name": "tools", "command": TOOLS[0], "args": TOOLS[1:]}
APIS = ["openai", "anthropic"]


@pytest.fixture
def llm():
    with Model() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def config(llm, api="openai", peers=(), **settings):
    provider = {"type": api, "base_url": f"http://127.0.0.1:{llm.server_port}", "api_key": ""}
    model = {"provider": provider, "model_name": "scripted"}
    subagents = [peer["name"] for peer in peers]
    return {
        "agents": [{"name": "boss", "model": model, "subagents": subagents, **settings}, *peers]
    }


class Chat:
    """A conversation that is sent whole on every turn, with no id."""

    def __init__(self, url, llm):
        self.client = openai.OpenAI(base_url=url + "/v1", api_key="-", timeout=60, max_retries=0)
        self.llm, self.messages = llm, []

    def say(self, text, *calls):
        """Has the model make the calls, and gives their results."""
        self.llm.calls = calls
        self.messages.append({"role": "user", "content": text})
        with self.client.chat.completions.create(
            model="boss", messages=self.messages, stream=True
        ) as stream:
            self.session = stream.response.headers["x-session-id"]
            deltas = [chunk.choices[0].delta for chunk in stream if chunk.choices]
        answer = "".join(delta.content or "" for delta in deltas)
        self.progress = "".join(getattr(delta, "reasoning_content", "") or "" for delta in deltas)
        self.messages.append({"role": "assistant", "content": answer})
        return json.loads(answer)


@pytest.mark.parametrize("api", APIS)
def test_a_coordinator_asks_two_specialists_in_the_chats_session(api, llm, peer_urls, tmp_path):
    peers = [
        {"name": "weather-agent", "url": peer_urls["sdk1"]},
        {"name": "time-agent", "url": peer_urls["sdk03"]},
    ]

    def both(city):
        return [(f"ask_{it}_agent", {"question": f"whoami {it} {city}"}) for it in topics]

    topics = ["weather", "time"]
    with gateway(tmp_path, config(llm, api, peers)) as url:
        chat = Chat(url, llm)
        first = chat.say("Weather and time in Tokyo?", *both("Tokyo"))
        session = chat.session
        # Both were asked before either had answered.
        assert chat.progress.startswith("Asking weather-agent\nAsking time-agent\n")
        second = chat.say("And in Oslo?", *both("Oslo"))
    for topic, *results in zip(topics, first, second, strict=True):
        before, after = (json.loads(result["result"]) for result in results)
        assert before["message_metadata"]["sessionId"] == session
        assert after["message_metadata"]["sessionId"] == session
        assert after["previous_texts"] == [f"whoami {topic} Tokyo"]
    assert "Weather and time in Tokyo?" in json.dumps(llm.requests[-1]["messages"])
    assert "a2a-sdk 1.x. Skills: Script: Fixed replies." in json.dumps(llm.requests[-1]["tools"])


@pytest.mark.parametrize("api", APIS)
def test_tools_over_stdio(api, llm, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "the gateway's own")
    server = {**STDIO, "env": {"GIVEN": "${secret.PRIVATE}"}}
    skills = [{"name": "sums", "tools": ["add"]}]
    with gateway(tmp_path, config(llm, api, mcp_servers=[server], skills=skills)) as url:
        calls = [("add", {"a": 2, "b": 3}), ("add", {"a": "x"}), ("flood", {}), ("whoami", {})]
        total, wrong, flood, who = Chat(url, llm).say("Go", *calls)
    assert total == {"result": "5"}
    assert "error" in wrong
    assert len(flood["result"]) < 70_000 and "Cut short" in flood["result"]
    child = json.loads(who["result"])
    assert "GIVEN" in child["env"] and "PRIVATE" not in child["env"]
    wait_for_end(child["pid"])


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
    pytest.fail("the MCP server outlived the gateway")


def test_a_server_that_dies_is_started_again_and_its_call_is_not(llm, tmp_path):
    trace = tmp_path / "trace"
    with gateway(tmp_path, config(llm, mcp_servers=[STDIO])) as url:
        chat = Chat(url, llm)
        assert "may have run" in chat.say("Go", ("die", {"trace": str(trace)}))[0]["error"]
        assert chat.say("Again", ("add", {"a": 1, "b": 1})) == [{"result": "2"}]
    assert trace.read_text() == "ran\n"


def test_tools_over_http_outlast_a_restart_of_their_server(llm, tmp_path):
    [port] = free_ports(1)
    server = {"name": "tools", "url": f"http://127.0.0.1:{port}/mcp"}
    add = ("add", {"a": 2, "b": 3})
    with contextlib.ExitStack() as stack:
        with running([*TOOLS, str(port)]) as process:
            wait_for_port(port, process)
            url = stack.enter_context(gateway(tmp_path, config(llm, mcp_servers=[server])))
            assert Chat(url, llm).say("Go", add) == [{"result": "5"}]
        with pytest.raises(openai.APIError, match="MCP server 'tools'"):
            Chat(url, llm).say("Go", add)
        with running([*TOOLS, str(port)]) as process:
            wait_for_port(port, process)
            assert Chat(url, llm).say("Go", add) == [{"result": "5"}]


def test_a_tool_named_like_a_subagents_stops_the_start(llm, tmp_path):
    server = {**STDIO, "env": {"ADD_NAME": "ask_b"}}
    peer = {"name": "b", "url": f"http://127.0.0.1:{llm.server_port}"}
    file = tmp_path / "gateway.json"
    file.write_text(json.dumps(config(llm, peers=[peer], mcp_servers=[server])))
    place = ["--config", file, "--data-dir", tmp_path, "--listen", "127.0.0.1:0"]
    command = [os.environ["GATEWAY_BINARY"], "serve", *place]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "`ask_b` comes from both" in result.stderr
