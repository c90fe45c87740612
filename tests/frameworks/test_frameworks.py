"""Real frameworks on a scripted model, each with no setting but `url`, and `profile` if it must."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import httpx
import openai
import pytest
from conftest import free_ports, gateway, wait_for_port

SERVERS = Path(__file__).parent / "servers"
INSTALLED = Path(__file__).parents[2] / "target/frameworks"
GREETING = "Hello wörld 🌍 from the model."
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR42mP4z8AAAAMBAQD3A0FDAAAAAElFTkSuQmCC"
)


def framework(peer, *args, path="", streams=True, images=True, **settings):
    return SimpleNamespace(
        peer=peer, args=args, path=path, streams=streams, images=images, settings=settings
    )


FRAMEWORKS = {
    "adk": framework("adk", streams=False),
    "adk-streaming": framework("adk", "stream"),
    "ag2": framework("ag2"),
    "agent-framework": framework(
        "microsoft", streams=False, images=False, profile="agent-framework"
    ),
    "agent-framework-streaming": framework(
        "microsoft", "stream", images=False, profile="agent-framework"
    ),
    "agno": framework("agno", path="/a2a/agents/agent", images=False),
    "langgraph": framework("langgraph", path="/a2a/fe096781-5601-53d2-b2f6-0d3403f7e9ca"),
    "mastra": framework("mastra", path="/api/a2a/agent"),
    "pydantic-ai": framework("pydantic_ai"),
    "strands": framework("strands"),
    "vystak-standin": framework("vystak_standin", images=False),
}


@contextlib.contextmanager
def started(name, *args):
    [port] = free_ports(1)
    if (SERVERS / f"{name}.mjs").exists():
        # Node looks for packages beside the script.
        command = ["node", shutil.copy(SERVERS / f"{name}.mjs", INSTALLED / name)]
    else:
        command = [INSTALLED / name / "bin/python", "-B", SERVERS / f"{name}.py"]
    with (INSTALLED / name / "log").open("w") as log:
        options = {"stdout": log, "stderr": log, "start_new_session": True}
        process = subprocess.Popen([*command, str(port), *args], **options)
        try:
            wait_for_port(port, process)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture(scope="session")
def model_url():
    with started("model") as url:
        yield url


@pytest.fixture(scope="module", params=FRAMEWORKS)
def agent(request, model_url, tmp_path_factory):
    agent, folder = FRAMEWORKS[request.param], tmp_path_factory.mktemp("data")
    with started(f"{agent.peer}_peer", model_url + "/v1", *agent.args) as agent.origin:
        # Some listen well before they answer.
        httpx.get(agent.origin, timeout=120)
        entry = {"name": "a", "url": agent.origin + agent.path, **agent.settings}
        with gateway(folder, {"agents": [entry]}) as url:
            agent.client = openai.OpenAI(base_url=url + "/v1", api_key="-", max_retries=0)
            agent.config = folder / "gateway.json"
            yield agent


def user(content):
    return {"role": "user", "content": content}


def plain(agent, *messages):
    reply = agent.client.chat.completions.create(model="a", messages=messages)
    return reply.choices[0].message.content


def streamed(agent, *messages):
    chunks = agent.client.chat.completions.create(model="a", messages=messages, stream=True)
    deltas = [chunk.choices[0].delta for chunk in chunks if chunk.choices]
    progress = "".join(getattr(delta, "reasoning_content", "") or "" for delta in deltas)
    return [delta.content for delta in deltas if delta.content], progress


def check(*words):
    command = [os.environ["GATEWAY_BINARY"], "check", *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout


@pytest.mark.parametrize(
    ("text", "answer"),
    [("Hi", GREETING), ("digits!", "112 is the number."), ("repeat!", "1110 ha ha\n\n--- end")],
)
def test_it_answers_once_and_streams_if_it_can(agent, text, answer):
    pieces, progress = streamed(agent, user(text))
    assert ("".join(pieces), progress) == (answer, "")
    assert (len(pieces) > 3) == agent.streams
    assert plain(agent, user(text)) == answer


def test_text_around_a_tool_call_comes_once_and_apart(agent):
    if agent.peer == "vystak_standin":
        pytest.skip("its only tool needs an approval")
    before, after = "".join(streamed(agent, user('call weather {"city":"Oslo"}'))[0]).split("\n\n")
    assert before == "Let me check."
    assert after.startswith("The tool said:") and after.count("sunny in Oslo") == 1


def test_it_remembers_its_own_chat_only(agent):
    chat = [user("My name is Ada."), {"role": "assistant", "content": GREETING}]
    assert plain(agent, chat[0]) == GREETING
    assert plain(agent, *chat, user("recall!")).endswith("ada=True")
    assert plain(agent, user("recall!")).endswith("ada=False")


def test_it_gets_system_text_and_the_history_of_a_fork(agent):
    system = {"role": "system", "content": "The user is Ada."}
    assert plain(agent, system, user("recall!")).endswith("ada=True")
    fork = [user("I am Ada."), {"role": "assistant", "content": "Never said."}, user("recall!")]
    assert plain(agent, *fork).endswith("ada=True")


def test_it_gets_an_image_beside_the_text(agent):
    if not agent.images:
        pytest.skip("the framework does not pass images on")
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    assert plain(agent, user([{"type": "text", "text": "image!"}, image])) == "images=1"


@pytest.mark.parametrize("ask", [plain, streamed])
def test_it_fails_loudly(agent, ask):
    with pytest.raises(openai.APIError) as failure:
        ask(agent, user("fail!"))
    assert failure.value.code == "agent_failed"
    if agent.peer == "ag2":
        assert "failed on purpose" in failure.value.message


class Chat:
    def __init__(self, agent, **headers):
        self.agent, self.headers, self.messages = agent, headers, []

    def say(self, text):
        self.messages.append(user(text))
        reply = self.agent.client.chat.completions.create(
            model="a", messages=self.messages, extra_headers=self.headers
        )
        self.messages.append(reply.choices[0].message)
        return self.messages[-1].content


def restarts(model_url):
    """How many results of a restart the model has got since the last such call."""
    messages = [request["messages"] for request in httpx.get(model_url + "/log").json()]
    results = {it["tool_call_id"]: it for each in messages for it in each if it["role"] == "tool"}
    return sum("RESTARTED" in str(result["content"]) for result in results.values())


def skip_unless(agent, *peers):
    if agent.peer not in peers:
        pytest.skip("the framework does not ask in this way")


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(("reply", "runs"), [("yes", 1), ("no", 0), ("not today", 0)])
def test_a_yes_runs_the_tool_once_and_a_no_does_not(agent, model_url, reply, runs, named):
    skip_unless(agent, "adk", "strands", "langgraph", "mastra", "vystak_standin")
    chat = Chat(agent, **({"X-Session-Id": reply} if named else {}))
    restarts(model_url)
    question = chat.say('call restart {"service":"db"}')
    assert "db" in question and "restart" in question.lower() and "{" not in question
    assert chat.say(reply).startswith("The tool said:")
    assert restarts(model_url) == runs
    assert chat.say("Hi") == GREETING


def test_two_approvals_are_decided_one_by_one(agent, model_url):
    skip_unless(agent, "adk", "strands", "langgraph")
    chat = Chat(agent)
    restarts(model_url)
    assert "(2)" in chat.say('calls restart {"service":"db"}')
    assert "(1)" in chat.say("yes 2")
    assert chat.say("no 1").startswith("The tool said:")
    assert restarts(model_url) == 1


@pytest.mark.parametrize("verb", ["call", "calls"])
def test_a_question_gets_what_was_typed(agent, verb):
    # Of two interrupts at once, LangGraph's stream shows only one.
    skip_unless(agent, "adk", *(["langgraph"] if verb == "call" else []))
    chat = Chat(agent)
    assert "Which city?" in chat.say(verb + ' ask {"question":"Which city?"}')
    assert "Oslo" in chat.say("Oslo")


def test_adk_asks_for_input_and_for_a_sign_in(agent):
    skip_unless(agent, "adk")
    chat = Chat(agent)
    assert "Your age?" in chat.say('call adk_request_input {"message":"Your age?"}')
    assert "42" in chat.say("42")
    question = chat.say("call calendar")
    assert "sign in at <http://127.0.0.1:9/authorize?" in question and "s3cret" not in question


def test_check_knows_it(agent):
    status, said = check("--try", "--config", agent.config)
    assert status == 0 and "Add `" not in said and "It reads system text." in said
    assert ("It streams." in said) == agent.streams
    assert ("It forgets" in said) == (agent.peer in ["ag2", "microsoft", "vystak_standin"])
    if agent.peer == "langgraph":
        status, said = check("--agent", f"a={agent.origin}/a2a/agent")
        assert status == 1 and "must be a UUID" in said
