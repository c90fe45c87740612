"""The agent of docs/nats.md, and one on Vystak's own transport, behind a real nats-server."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import openai
import pytest
from conftest import HERE, free_ports, gateway, running, wait_for_port

PYTHON = Path(sys.prefix).with_name("nats") / "bin/python"
MODELS = ["echo", "Real_One"]


def wait_for_agent(client, model):
    for _ in range(600):
        with contextlib.suppress(openai.InternalServerError):
            client.responses.create(model=model, input="hello")
            return
        time.sleep(0.1)
    pytest.fail(f"{model} never answered")


@pytest.fixture(scope="module")
def bus(tmp_path_factory):
    # Debian puts it outside a user's PATH.
    server = shutil.which("nats-server", path=os.environ["PATH"] + ":/usr/sbin")
    assert server, "nats-server is not installed"
    [port] = free_ports(1)
    url = f"nats://127.0.0.1:{port}"
    copied = (HERE / "../../docs/nats.md").read_text().split("```python\n")[1].split("```")[0]
    transport = {"type": "nats", "config": {"subject_prefix": "my.app"}}
    platform = {"namespace": "prod", "transport": transport}
    agents = [{"name": "echo", "url": url}, {"name": "Real_One", "url": url, "platform": platform}]
    with contextlib.ExitStack() as stack:

        def start(*command):
            return stack.enter_context(running(command, stderr=subprocess.DEVNULL))

        wait_for_port(port, start(server, "--addr", "127.0.0.1", "--port", str(port)))
        start(PYTHON, "-c", copied, url)
        start(PYTHON, HERE / "peers/vystak_nats.py", url)
        address = stack.enter_context(gateway(tmp_path_factory.mktemp("bus"), {"agents": agents}))
        client = openai.OpenAI(base_url=address + "/v1", api_key="unused", max_retries=0)
        stack.enter_context(client)
        for model in MODELS:
            wait_for_agent(client, model)
        yield client


@pytest.mark.parametrize("name", MODELS)
def test_a_conversation_streams_and_keeps_its_session(bus, name):
    messages = []
    for turn, said in enumerate(["one", "two"], 1):
        messages.append({"role": "user", "content": said})
        chunks = bus.chat.completions.create(model=name, messages=messages, stream=True)
        answer = "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
        assert answer == f"Turn {turn}: you said {said}"
        messages.append({"role": "assistant", "content": answer})
    assert bus.responses.create(model=name, input="new").output_text == "Turn 1: you said new"


def test_a_crash_after_tokens_is_an_error(bus):
    with pytest.raises(openai.InternalServerError, match="boom"):
        bus.responses.create(model="Real_One", input="crash")
