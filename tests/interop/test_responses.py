"""The Python SDK's Responses, completions and retries, and the frameworks built on it."""

import asyncio
import json
import time

import agents
import openai
import pytest
from langchain_openai import ChatOpenAI

MODEL = "vystak/sdk1"
GREETING = "Hello wörld 🌍 from A2A"
SCRIPT = ["whoami", "both", "whoami"]


def assert_remembered(answers):
    """The answers to SCRIPT came from one session, which was sent each message once."""
    first, last = json.loads(answers[0]), json.loads(answers[2])
    assert answers[1] == GREETING
    assert last["request_metadata"]["sessionId"] == first["request_metadata"]["sessionId"]
    assert last["previous_texts"] == SCRIPT[:2]
    assert [part["text"] for part in last["parts"]] == ["whoami"]


def test_streamed_responses_chain(client, model):
    answers, previous = [], openai.omit
    for text in SCRIPT:
        with client.responses.stream(model=model, input=text, previous_response_id=previous) as s:
            deltas = [event.delta for event in s if event.type == "response.output_text.delta"]
            response = s.get_final_response()
        assert "".join(deltas) == response.output_text
        assert client.responses.retrieve(response.id).output_text == response.output_text
        answers.append(response.output_text)
        previous = response.id
    assert_remembered(answers)


def test_a_stream_survives_keep_alives_and_raises_on_failure(client):
    with client.responses.stream(model=MODEL, input="slow 1.5 2") as stream:
        assert "" in [event.delta for event in stream if event.type.endswith(".delta")]
        assert stream.get_final_response().output_text == "tick 1 tick 2 "
    with (
        pytest.raises(openai.APIError, match="on purpose"),
        client.responses.stream(model=MODEL, input="crash") as stream,
    ):
        stream.until_done()


def test_background_responses(client):
    response = client.responses.create(model=MODEL, input="slow 0.1 2", background=True)
    for _ in range(200):
        if (response := client.responses.retrieve(response.id)).status != "in_progress":
            break
        time.sleep(0.1)
    assert (response.status, response.output_text) == ("completed", "tick 1 tick 2 ")
    [item] = client.responses.input_items.list(response.id)
    assert item.content[0].text == "slow 0.1 2"
    client.responses.delete(response.id)
    long = client.responses.create(model="vystak/js", input="slow 1 60", background=True)
    assert client.responses.cancel(long.id).status == "cancelled"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions(client):
    assert client.completions.create(model=MODEL, prompt="both").choices[0].text == GREETING
    chunks = client.completions.create(model=MODEL, prompt="artifact", stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks if chunk.choices) == GREETING


def test_a_client_that_times_out_gets_the_answer_of_one_run(client):
    def say(client, text):
        messages = [{"role": "user", "content": text}]
        reply = client.chat.completions.with_raw_response.create(
            model=MODEL, messages=messages, extra_headers={"X-Session-Id": "impatient"}
        )
        return reply.parse().choices[0].message.content, reply.retries_taken

    answer, retries = say(client.with_options(timeout=1), "slow 1 2")
    assert (answer, retries > 0) == ("tick 1 tick 2 ", True)
    assert json.loads(say(client, "whoami")[0])["previous_texts"] == ["slow 1 2"]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("memory", ["previous", "conversation", "session", "input", "chat"])
def test_openai_agents(base_url, memory, streamed):
    async def converse():
        client = openai.AsyncOpenAI(base_url=base_url, api_key="unused")
        kind = (
            agents.OpenAIChatCompletionsModel if memory == "chat" else agents.OpenAIResponsesModel
        )
        agent = agents.Agent(name="test", model=kind(MODEL, client))
        options, history, answers = {}, [], []
        if memory == "conversation":
            options["conversation_id"] = (await client.conversations.create()).id
        if memory == "session":
            options["session"] = agents.OpenAIConversationsSession(openai_client=client)
        for text in SCRIPT:
            items = [*history, {"role": "user", "content": text}] if history else text
            if streamed:
                result = agents.Runner.run_streamed(agent, items, **options)
                assert [event async for event in result.stream_events()]
            else:
                result = await agents.Runner.run(agent, items, **options)
            answers.append(result.final_output)
            if memory == "previous":
                options["previous_response_id"] = result.last_response_id
            if memory in ("input", "chat"):
                history = result.to_input_list()
        await client.close()
        return answers

    agents.set_tracing_disabled(True)
    assert_remembered(asyncio.run(converse()))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("responses", [False, True])
def test_langchain(base_url, responses, streamed):
    chat = ChatOpenAI(model=MODEL, base_url=base_url, api_key="unused", use_responses_api=responses)
    history, answers = [], []
    for text in SCRIPT:
        history.append(("user", text))
        first, *rest = chat.stream(history) if streamed else [chat.invoke(history)]
        history.append(sum(rest, first))
        answers.append(history[-1].text)
    assert_remembered(answers)
