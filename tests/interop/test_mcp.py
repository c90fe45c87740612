"""The official MCP clients, in the oldest and newest revisions that they speak."""

import asyncio
import contextlib
import os
import subprocess

import pytest
from conftest import HERE, SDK1, free_ports, gateway, running, wait_for_port
from mcp import Client, types
from mcp.client import session

OLDEST, HANDSHAKE, STATELESS = "2024-11-05", "2025-11-25", "2026-07-28"

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A gateway with a scripted peer, and the demo's agent that asks for approval."""
    folder, (port,) = tmp_path_factory.mktemp("mcp"), free_ports(1)
    place = ["--data-dir", tmp_path_factory.mktemp("demo"), "--listen", "127.0.0.1:0"]
    with (
        running([*SDK1, "--port", str(port)], stderr=subprocess.DEVNULL) as peer,
        running([os.environ["GATEWAY_BINARY"], "demo", *place], stdout=subprocess.PIPE) as demo,
    ):
        wait_for_port(port, peer)
        ops = demo.stdout.readline().split()[-1] + "/agents/ops-agent"
        agents = [{"name": "peer", "url": f"http://127.0.0.1:{port}"}, {"name": "ops", "url": ops}]
        with gateway(folder, {"gateway": {"keep_alive": "1s"}, "agents": agents}) as base:
            yield base + "/mcp"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=[OLDEST, HANDSHAKE, STATELESS])
def connect(request, url, monkeypatch):
    if request.param == OLDEST:
        # The client has no setting for the revision that it offers.
        monkeypatch.setattr(session, "LATEST_HANDSHAKE_VERSION", OLDEST)

    @contextlib.asynccontextmanager
    async def connect(**options):
        mode = "auto" if request.param == STATELESS else "legacy"
        async with Client(url, mode=mode, read_timeout_seconds=60, **options) as client:
            assert client.protocol_version == request.param
            yield client

    return connect


async def ask(client, question, tool="ask_peer", session_id=None, **options):
    arguments = {"question": question} | ({"session_id": session_id} if session_id else {})
    return await client.call_tool(tool, arguments, **options)


async def test_a_conversation(connect):
    async with connect() as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["ask_peer", "ask_ops"]
        asked = await ask(client, "ask")
        answered = await ask(client, "Oslo", session_id=asked.structured_content["session_id"])
        assert (answered.content[0].text, answered.is_error) == ("answer: Oslo", False)
        failed = await ask(client, "fail")
        assert failed.is_error and "on purpose" in failed.content[0].text


async def test_files(connect):
    async with connect() as client:
        kinds = [block.type for block in (await ask(client, "file")).content]
        link = "text" if client.protocol_version == OLDEST else "resource_link"
        assert kinds == ["text", "image", link, "text", "text"]


async def test_progress(connect):
    notes = asyncio.Queue()

    async def note(progress, total, message):
        if message:
            notes.put_nowait(message)

    async with connect() as client:
        result = await ask(client, "both", progress_callback=note)
        first = await asyncio.wait_for(notes.get(), 60)
        assert not result.is_error and first.strip() not in result.content[0].text


async def test_cancelling_reaches_the_agent(connect):
    async def cancels():
        return int((await ask(client, "cancels")).content[0].text)

    async with connect() as client, asyncio.timeout(60):
        before, started = await cancels(), asyncio.Event()

        async def note(progress, total, message):
            if message:
                started.set()

        call = asyncio.create_task(ask(client, "hold", progress_callback=note))
        await started.wait()
        call.cancel()
        while (after := await cancels()) == before:
            await asyncio.sleep(0.05)
        assert after == before + 1


@pytest.mark.parametrize("action", ["accept", "decline", None])
async def test_an_approval(connect, action):
    messages = []

    async def decide(context, params):
        messages.append(params.message)
        ticks = dict.fromkeys(params.requested_schema["properties"], True)
        return types.ElicitResult(action=action, content=ticks)

    async with connect(elicitation_callback=decide if action else None) as client:
        result = await ask(client, "Restart the database", "ask_ops")
        # The oldest revision has no elicitation.
        is_asked = action and client.protocol_version != OLDEST
        outcome = "I have restarted" if is_asked and action == "accept" else "I have left"
        assert outcome in result.content[0].text and not result.is_error
        assert ["database" in message for message in messages] == ([True] if is_asked else [])


def test_the_typescript_client(url):
    command = ["node", "--test", HERE / "callers/mcp.mjs"]
    subprocess.run(command, env={**os.environ, "MCP_URL": url}, check=True, timeout=300)
