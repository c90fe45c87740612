"""`init` and `up`: projects with Python tools, in an environment that the gateway installs."""

import contextlib
import json
import os
import re
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from conftest import running, wait_for_end

BINARY = os.path.abspath(os.environ["GATEWAY_BINARY"])
PID = "import os\ndef {0}():\n    return os.getpid()"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def project(llm, tmp_path, cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{llm.server_port}")
    for name in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write_tools(self, **sources):
        (self.folder / "tools").mkdir(exist_ok=True)
        for name, source in sources.items():
            (self.folder / f"tools/{name}.py").write_text(textwrap.dedent(source))

    def write_agents(self, **agents):
        """Each agent is on a platform, and its `tools` make up one skill."""
        model = {"provider": {"type": "openai"}, "model_name": "scripted"}
        entries = [
            {"name": name, "model": model, "platform": {"type": "docker"}, **settings}
            for name, settings in agents.items()
        ]
        for entry in entries:
            entry["skills"] = [{"name": "work", "tools": entry.pop("tools")}]
        (self.folder / "vystak.yaml").write_text(json.dumps({"agents": entries}))

    @contextlib.contextmanager
    def up(self):
        command = [BINARY, "up", "--listen", "127.0.0.1:0"]
        with (
            (self.folder / "log").open("w") as log,
            running(command, stdout=subprocess.PIPE, stderr=log) as process,
        ):
            banner = process.stdout.readline()
            assert banner, self.log()
            url = banner.split()[-1] + "/v1"
            self.client = openai.OpenAI(base_url=url, api_key="-", timeout=120, max_retries=0)
            yield

    def run(self, *words):
        done = subprocess.run([BINARY, *words], capture_output=True, text=True, timeout=300)
        return done.returncode, done.stdout + done.stderr

    def log(self):
        return (self.folder / "log").read_text()

    def say(self, agent, text, **options):
        messages = [{"role": "user", "content": text}]
        reply = self.client.chat.completions.create(model=agent, messages=messages, **options)
        return json.loads(reply.choices[0].message.content)

    def call(self, agent, *calls, **options):
        return self.say(agent, json.dumps(calls), **options)

    def pid(self, agent, tool="pid"):
        return int(self.call(agent, (tool, {}))[0]["result"])


def wait_until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("it never happened")


def test_the_project_of_init_answers_through_both_specialists(project, llm, monkeypatch):
    # This environment is built by uv, and those of the other tests by venv and pip.
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    assert project.run("init")[0] == 0
    status, said = project.run("init")
    assert status == 1 and "exists already" in said
    llm.calls = [
        ("ask_weather_agent", {"question": "Tokyo?"}),
        ("ask_time_agent", {"question": "Tokyo?"}),
        ("get_weather", {"city": "Tokyo"}),
        ("get_time", {"time_zone": "Asia/Tokyo"}),
    ]
    with project.up():
        weather, clock = project.say("assistant-agent", "weather and time in Tokyo?")
    assert "Sample weather for Tokyo" in weather["result"]
    assert re.search(r"\d\d:\d\d in Asia/Tokyo", clock["result"])
    assert "+ tzdata" in project.log()
    status, said = project.run("check")
    assert status == 0 and "installing" not in said
    assert len(set(re.findall(r"-agent +([0-9a-f]{12})\n", said))) == 3


def test_a_tool_is_described_by_its_signature_and_sees_only_its_secrets(project, llm, monkeypatch):
    monkeypatch.setenv("PRIVATE", "the gateway's own")
    (project.folder / ".env").write_bytes("\ufeffMINE='a$b c'\r\nTHEIRS=2\r\n".encode())
    project.write_tools(
        json="raise AssertionError('this must not hide the library')",
        book='''
            from __future__ import annotations
            import json, os, httpx, vystak.secrets
            from typing import Literal
            print("at import")

            async def book(city: str, nights=2, room: Literal["a", "b"] = "a", **more) -> dict:
                """Books a room."""
                print("in a call")
                mine = vystak.secrets.get("MINE")
                return {"nights": nights, "mine": mine, "env": list(os.environ)}
        ''',
    )
    project.write_agents(a={"tools": ["book"], "secrets": [{"name": "MINE"}, "ABSENT"]})
    with project.up():
        booked, wrong = project.call("a", ("book", {"city": "Oslo"}), ("book", {"nights": "x"}))
        wait_until(lambda: "in a call" in project.log())
    booked = json.loads(booked["result"])
    assert (booked["nights"], booked["mine"]) == (2, "a$b c")
    assert not {"PRIVATE", "THEIRS", "OPENAI_BASE_URL"} & set(booked["env"])
    assert "nights" in wrong["error"]
    assert "the secret ABSENT is not set" in project.log()
    tool = llm.requests[0]["tools"][0]["function"]
    assert (tool["description"], tool["parameters"]["required"]) == ("Books a room.", ["city"])
    assert tool["parameters"]["properties"]["nights"] == {"type": "integer", "default": 2}
    assert tool["parameters"]["properties"]["room"]["enum"] == ["a", "b"]


def test_a_faulty_tool_is_an_error_for_the_model_and_harms_no_other_call(project):
    tools = {
        "pid": PID.format("pid"),
        "fine": "async def fine():\n    return 'fine'",
        "fail": "def fail():\n    raise ValueError('no such city')",
        "leave": "async def leave():\n    raise SystemExit(3)",
        "cancel": "import asyncio\nasync def cancel():\n    raise asyncio.CancelledError",
        "odd": "import os\ndef odd():\n    return os.fsdecode(b'caf\\xe9')",
        "hang": "import time\ndef hang():\n    time.sleep(600)",
        "block": "import time\nasync def block():\n    time.sleep(600)",
        "die": "import os\ndef die():\n    os._exit(1)",
    }
    project.write_tools(**tools)
    project.write_agents(a={"tools": list(tools), "tool_timeout": "6s"})
    with project.up():
        first = project.pid("a")
        failed, left = project.call("a", ("fail", {}), ("leave", {}))
        assert "ValueError: no such city" in failed["error"] and "SystemExit" in left["error"]
        cancelled, odd = project.call("a", ("cancel", {}), ("odd", {}))
        assert "CancelledError" in cancelled["error"] and odd == {"result": "caf?"}
        assert project.pid("a") == first

        hung, blocked, *others = project.call("a", ("hang", {}), ("block", {}), *[("fine", {})] * 3)
        assert "tool_timeout" in hung["error"] and "tool_timeout" in blocked["error"]
        assert others == [{"result": "fine"}] * 3
        wait_for_end(first)

        second = project.pid("a")
        with pytest.raises(openai.APITimeoutError):
            project.call("a", ("hang", {}), timeout=1)
        wait_for_end(second)

        assert "may have run" in project.call("a", ("die", {}))[0]["error"]
        last = project.pid("a")
    wait_for_end(last)


def test_a_secret_of_several_lines_stays_out_of_errors_and_the_log(project):
    (project.folder / ".env").write_text('PEM="first-line\nsecond-line\nlast-line"')
    leak = "from tools import os\ndef leak():\n    raise ValueError(os.environ['PEM'])"
    project.write_tools(leak=leak, __init__="import asyncio, os\nasyncio.run(asyncio.sleep(0))")
    project.write_agents(a={"tools": ["leak"], "secrets": ["PEM"]})
    with project.up():
        [leaked] = project.call("a", ("leak", {}))
        wait_until(lambda: project.log().count("[hidden]") == 3)
    assert "-line" not in leaked["error"] + project.log()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("\ndef bad(:\n    pass", "tools/bad.py:2: SyntaxError"),
        ("import os\n\nimport absent", "tools/bad.py:3: ModuleNotFoundError"),
        ("from . import helper", "tools/helper.py:1: ZeroDivisionError"),
        ("def other(): pass", "tools/bad.py: TypeError: the file must define a function `bad`"),
    ],
)
def test_a_file_that_does_not_load_is_named_with_its_line(source, words, project):
    project.write_tools(bad=source, helper="1 / 0")
    project.write_agents(a={"tools": ["bad"]})
    for command in [["check", "--up"], ["up", "--listen", "127.0.0.1:0"]]:
        status, said = project.run(*command)
        assert status == 1 and words in said


RELAY = """
    import asyncio
    from vystak.transport import ask_agent

    async def relay(agents: list[str], question: str, timeout: float | None = None):
        options = {"metadata": {"openai": {"seed": 7}}, "timeout": timeout}
        return await asyncio.gather(*(ask_agent(to, question, **options) for to in agents))
"""
# Returns only when two processes are in it at once.
MEET = """
    import os, pathlib, time

    def meet():
        pathlib.Path(f"{os.getpid()}.here").touch()
        while len(list(pathlib.Path().glob("*.here"))) < 2:
            time.sleep(0.05)
        return "met"
"""


def relay(agents, *calls, **options):
    return ("relay", {"agents": agents, "question": json.dumps(calls), **options})


def test_ask_agent_fans_out_in_the_session_and_follows_the_route_table(project, llm):
    project.write_tools(relay=RELAY, meet=MEET, pid=PID.format("pid"))
    tools = ["relay", "meet", "pid"]
    project.write_agents(
        hub={"tools": tools, "subagents": ["b", "c"]},
        b={"tools": tools, "subagents": ["*"]},
        c={"tools": tools},
    )
    with project.up():
        [late] = project.call("hub", relay(["c"], ("meet", {}), timeout=0.5))
        assert "TimeoutError" in late["error"]
        wait_until(lambda: re.search(r'agent="c".*outcome="cancelled"', project.log()))

        session = {"extra_headers": {"x-session-id": "mine"}}
        [both] = project.call("hub", relay(["b", "c"], ("meet", {})), **session)
        assert both["result"].count("met") == 2

        def history_of_c(**options):
            project.call("hub", relay(["c"], ("pid", {})), **options)
            assert llm.requests[-2]["seed"] == 7
            return json.dumps(llm.requests[-2]["messages"])

        assert "met" in history_of_c(**session) and "met" not in history_of_c()

        [chain] = project.call("hub", relay(["b"], relay(["c"], ("pid", {}))))
        assert str(project.pid("c")) in chain["result"]
        [denied] = project.call("c", relay(["b"], ("pid", {})))
        assert "'b' is not one of this agent's `subagents`" in denied["error"]
        [circle] = project.call("hub", relay(["b"], relay(["hub"], ("pid", {}))))
        assert "AgentError: This call would go in a circle: hub -> b -> hub" in circle["result"]


def test_a_tool_named_like_a_subagents_stops_the_start(project):
    project.write_tools(ask_b=PID.format("ask_b"))
    project.write_agents(a={"tools": ["ask_b"], "subagents": ["b"]}, b={"tools": []})
    status, said = project.run("up", "--listen", "127.0.0.1:0")
    assert status == 1 and "both the subagent 'b' and tools/ask_b.py" in said


def test_an_edit_restarts_only_its_agent_and_open_turns_finish_on_the_old_process(project):
    version = """
        import pathlib, time
        from helper import VERSION

        def version():
            pathlib.Path("started").touch()
            while not pathlib.Path("go").exists():
                time.sleep(0.05)
            return VERSION
    """
    project.write_tools(pid=PID.format("pid"), version=version, helper="VERSION = 'old'")
    agents = {"a": {"tools": ["pid", "version"]}, "b": {"tools": ["pid"]}}
    project.write_agents(**agents)
    with project.up(), ThreadPoolExecutor() as pool:
        old_a, old_b = project.pid("a"), project.pid("b")
        open_turn = pool.submit(project.call, "a", ("version", {}))
        wait_until((project.folder / "started").exists)
        project.write_tools(helper="VERSION = 'new'")
        wait_until(lambda: "was reloaded" in project.log())
        assert 'agent="a" changed="tools/helper.py"' in project.log()
        (project.folder / "go").touch()
        assert open_turn.result() == [{"result": "old"}]
        assert project.call("a", ("version", {})) == [{"result": "new"}]
        wait_for_end(old_a)
        new_a = project.pid("a")
        assert project.pid("b") == old_b

        agents["b"]["instructions"] = "Be brief."
        project.write_agents(**agents)
        wait_until(lambda: project.log().count("was reloaded") == 2)
        assert 'agent="b" changed="`instructions`"' in project.log()
        assert project.pid("a") == new_a

        project.write_tools(version="def version(:")
        wait_until(lambda: "the old configuration stays" in project.log())
        assert project.pid("a") == new_a


def test_a_gated_python_tool_asks_the_person_through_a_tool_that_calls_its_agent(project, llm):
    project.write_tools(
        wipe="def wipe(disk: str):\n    open('wiped', 'a').write(disk)\n    return 'wiped'",
        note="def note():\n    return 'noted'",
        delegate="""
            from vystak.transport import ask_agent
            async def delegate():
                return await ask_agent('ops', '[["wipe", {"disk": "a"}]]')
        """,
    )
    project.write_agents(
        boss={"tools": ["delegate", "note"], "subagents": ["ops"]},
        ops={"tools": ["wipe"], "needs_approval": ["wipe"]},
    )
    with project.up():
        create = project.client.responses.create
        asked = create(model="boss", input='[["delegate", {}]]')
        assert [(need["agent"], need["tool"]) for need in asked.needs] == [("ops", "wipe")]
        assert not (project.folder / "wiped").exists()
        llm.calls = [("note", {})]
        create(model="boss", input="yes", previous_response_id=asked.id)
        assert "has gone to ops" in json.dumps(llm.requests[-1])
        assert (project.folder / "wiped").read_text() == "a"
