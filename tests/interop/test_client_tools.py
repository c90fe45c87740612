"""Libraries that run tools themselves, against a hosted agent with `client_tools`."""

import asyncio
import json
import os
import subprocess

import agents
import openai
import pytest
from conftest import HERE, gateway
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from test_hosted import config

RESULTS = [{"result": "sunny in Oslo"}, {"result": "sunny in Tromsø"}]


def weather(city: str) -> str:
    """Gives the weather."""
    return f"sunny in {city}"


@pytest.fixture
def url(llm, tmp_path):
    llm.calls = [("weather", {"city": "Oslo"}), ("weather", {"city": "Tromsø"})]
    with gateway(tmp_path, config(llm, client_tools=True)) as url:
        yield url + "/v1"
        metrics = openai.OpenAI(base_url=url, api_key="-").get("/metrics", cast_to=str)
        assert 'source="new"' in metrics and 'source="fork"' not in metrics


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_openai_agents(url, api, stream):
    agents.set_tracing_disabled(True)

    async def run(agent, items):
        if not stream:
            return await agents.Runner.run(agent, items)
        result = agents.Runner.run_streamed(agent, items)
        async for _ in result.stream_events():
            pass
        return result

    async def converse():
        async with openai.AsyncOpenAI(base_url=url, api_key="-") as client:
            tools = [agents.function_tool(weather)]
            agent = agents.Agent(name="a", model=api("boss", client), tools=tools)
            first = await run(agent, "Weather?")
            again = [*first.to_input_list(), {"role": "user", "content": "And now?"}]
            return first, await run(agent, again)

    assert [json.loads(run.final_output) for run in asyncio.run(converse())] == [RESULTS] * 2


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("responses", [False, True])
def test_langchain(url, responses, streaming):
    options = {"use_responses_api": responses, "streaming": streaming}
    model = ChatOpenAI(model="boss", base_url=url, api_key="-", **options).bind_tools([weather])
    messages = []
    for text in ["Weather?", "And now?"]:
        messages.append(("user", text))
        messages.append(asked := model.invoke(messages))
        messages += [tool(weather).invoke(call) for call in asked.tool_calls]
        messages.append(model.invoke(messages))
        assert json.loads(messages[-1].text) == RESULTS


def test_ai_sdk(url):
    environment = {**os.environ, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "unused"}
    command = ["node", "--test", "callers/client_tools.mjs"]
    subprocess.run(command, cwd=HERE, env=environment, check=True, timeout=120)
