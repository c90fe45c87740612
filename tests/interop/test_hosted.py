"""Hosted agents on a scripted model, with real A2A specialists and a real MCP server."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import openai
import pytest
from conftest import HERE, free_ports, gateway, running, wait_for_end, wait_for_port

TOOLS = [sys.executable, str(HERE / "peers/tools.py")]
STDIO = {"name": "tools", "command": TOOLS[0], "args": TOOLS[1:]}
APIS = ["openai", "anthropic"]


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


def unusual(mode):
    return {"name": "m", "command": sys.executable, "args": [str(HERE / "peers/mcp_raw.py"), mode]}


@pytest.mark.parametrize("mode", ["initialize", "discover"])
def test_a_server_with_cached_lists_summaries_and_alternatives(mode, llm, tmp_path):
    server = {**unusual(mode), "tools": ["find"]}
    with gateway(tmp_path, config(llm, mcp_servers=[server])) as url:
        pids = []
        for _ in range(2):
            [found] = Chat(url, llm).say("Go", ("find", {}))
            summary, data = found["result"].split("\n")
            assert summary == "Found one row."
            pids.append(json.loads(data)["pid"])
            os.kill(pids[-1], signal.SIGKILL)
            wait_for_end(pids[-1])
    assert pids[0] != pids[1]
    [tool] = llm.requests[0]["tools"]
    properties = {"id": {"type": "integer"}, "name": {"type": "string"}}
    assert tool["function"]["parameters"] == {"type": "object", "properties": properties}


def test_a_busy_server_behind_a_launcher_ends_when_the_gateway_is_killed(llm, tmp_path):
    command = unusual("initialize")
    server = {"name": "m", "command": "sh", "args": ["-c", '"$@"; true', "-"]}
    server["args"] += [command["command"], *command["args"]]
    with gateway(tmp_path, config(llm, mcp_servers=[server])) as url:
        [found] = Chat(url, llm).say("Go", ("hang_after_answer", {}))
    wait_for_end(json.loads(found["result"].split("\n")[1])["pid"])


def test_an_mcp_tool_waits_for_a_yes_while_the_others_run(llm, tmp_path):
    with gateway(tmp_path, config(llm, mcp_servers=[STDIO], needs_approval=["add"])) as url:
        chat = Chat(url, llm)
        llm.calls = [("add", {"a": 2, "b": 3}), ("whoami", {})]
        chat.messages.append({"role": "user", "content": "Go"})
        asked = chat.client.chat.completions.create(model="boss", messages=chat.messages)
        assert [(need["tool"], need["arguments"]) for need in asked.needs] == llm.calls[:1]
        assert "whoami answered" in asked.choices[0].message.reasoning_content
        chat.messages.append(asked.choices[0].message)
        total, who = chat.say("yes")
        assert (total, "pid" in who["result"]) == ({"result": "5"}, True)
        assert chat.progress == "Calling add\nadd answered\n"
