"""Real SDK clients, at their own defaults for retries. Turns are counted at the agent."""

import json
import os
import subprocess

import pytest
from conftest import gateway
from stage import HERE, INSTALLED, recorder

AI_SDK = ["ai-sdk-chat", "ai-sdk-responses"]
AIDER = [
    INSTALLED / "aider/bin/aider",
    *["--model", "openai/vystak/agent", "--no-git", "--no-pretty", "--no-fancy-input"],
    *["--no-analytics", "--no-check-update", "--no-show-release-notes", "--no-show-model-warnings"],
    *["--no-detect-urls", "--model-metadata-file", "models.json"],
]


@pytest.fixture(scope="module")
def started_agent(tmp_path_factory):
    with recorder("agent", tmp_path_factory.mktemp("agent")) as agent:
        yield agent


@pytest.fixture
def agent(started_agent):
    started_agent.forget()
    return started_agent


@pytest.fixture
def run(agent, tmp_path):
    """Runs a client against a gateway with the given settings, and gives all that it printed."""

    def run(client, mode, *texts, **settings):
        if client == "aider":
            # Without an entry for the model, aider downloads a price list.
            entry = {"litellm_provider": "openai", "mode": "chat", "max_input_tokens": 100_000}
            (tmp_path / "models.json").write_text(json.dumps({"openai/vystak/agent": entry}))
            command = [*AIDER, "--stream" if mode == "stream" else "--no-stream"]
        elif client in AI_SDK:
            command = ["node", HERE / "ai-sdk.mjs", client, mode, *texts]
        else:
            python = INSTALLED / ("litellm" if client == "litellm" else "libraries") / "bin/python"
            command = [python, "-B", HERE / "sdks.py", client, mode, *texts]
        with gateway(tmp_path, {"gateway": settings, "agents": [agent.entry]}) as url:
            place = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_BASE": f"{url}/v1"}
            done = subprocess.run(
                command,
                input="".join(f"{text}\n" for text in texts),
                env={**os.environ, **place, "OPENAI_API_KEY": "unused", "HOME": str(tmp_path)},
                cwd=tmp_path,
                capture_output=True,
                text=True,
                timeout=180,
            )
        print(done.stdout, done.stderr)
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize(
    ("mode", "text"), [("plain", "#fail"), ("stream", "#fail"), ("stream", "#fail #late")]
)
@pytest.mark.parametrize("client", ["litellm", "llamaindex", *AI_SDK])
def test_a_failed_turn_runs_once(run, agent, client, mode, text):
    settings = {} if client in AI_SDK else {"failure_status": 424}
    assert "failed on purpose" in run(client, mode, text, **settings)
    assert len(agent.turns()) == 1


def test_a_failed_turn_runs_once_in_aider(run, agent):
    """aider retries a 424, and any error in a stream that has begun."""
    assert "The agent failed" in run("aider", "plain", "#fail #late", failure_status=400)
    assert len(agent.turns()) == 1


@pytest.mark.parametrize("mode", ["plain", "stream"])
@pytest.mark.parametrize(
    "client", ["litellm", "llamaindex", "pydantic-ai-chat", "pydantic-ai-responses"]
)
def test_the_session_is_kept_after_progress_notes(run, agent, client, mode):
    output = run(client, mode, "One #notes", "Two #notes", "Three")
    assert all(turn["answer"] in output for turn in agent.one_session(3))


@pytest.mark.parametrize("mode", ["plain", "stream"])
def test_aider_keeps_its_session_with_loose_transcripts(run, agent, mode):
    output = run("aider", mode, "One", "Two", "Three", transcripts="loose")
    assert all(turn["answer"] in output for turn in agent.one_session(3))


@pytest.mark.parametrize("client", ["instructor", *AI_SDK])
def test_structured_output(run, agent, client):
    assert '{"name":"Ada","age":36}' in run(client, "object", "Who is it? #person")
    [turn] = agent.turns()
    assert '"age"' in turn["text"]
