"""Every object and event is valid by the Python SDK's own types, in its strict mode."""

import contextlib

import openai
import pydantic
import pytest

MODEL = "vystak/sdk1"
TOOL = {"type": "function", "name": "person", "parameters": {"type": "object"}, "strict": False}


class Person(pydantic.BaseModel):
    age: int


@pytest.fixture
def strict(base_url):
    options = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=base_url, **options) as client:
        yield client


@pytest.mark.parametrize("text", ["both", "status", "file", "ask", "slow 1.5 2"])
def test_answers(strict, text):
    events = list(strict.responses.create(model=MODEL, input=text, stream=True))
    assert events[-1].type == "response.completed"
    assert strict.responses.retrieve(events[-1].response.id).output_text
    messages = [{"role": "user", "content": text}]
    assert strict.chat.completions.create(model=MODEL, messages=messages).choices[0].message.content
    chunks = strict.chat.completions.create(model=MODEL, messages=messages, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def test_a_failed_and_a_cancelled_response(strict):
    events = []
    with contextlib.suppress(openai.APIError):
        events.extend(strict.responses.create(model=MODEL, input="crash", stream=True))
    error = strict.responses.retrieve(events[0].response.id).error
    assert (error.code, error.gateway_code) == ("server_error", "agent_failed")
    long = strict.responses.create(model=MODEL, input="slow 1 60", background=True)
    assert strict.responses.cancel(long.id).status == "cancelled"


def test_items_of_every_kind(strict):
    conversation = strict.conversations.create()
    assert strict.conversations.items.list(conversation.id).data == []
    search = {"type": "search", "query": "Ada"}
    items = [
        {"role": "user", "content": "Who is Ada?"},
        {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": search},
        {"type": "function_call", "call_id": "c", "name": "person", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "36"},
        {"role": "assistant", "content": "A mathematician."},
        {"role": "user", "content": [{"type": "input_text", "text": "both"}]},
    ]
    response = strict.responses.create(model=MODEL, input=items, conversation=conversation.id)
    assert len(strict.responses.input_items.list(response.id).data) == len(items)
    assert len(strict.conversations.items.list(conversation.id).data) > len(items)
    assert strict.conversations.delete(conversation.id).deleted


def test_files(strict):
    file = strict.files.create(file=("größe.txt", b"42"), purpose="user_data")
    assert [each.filename for each in strict.files.list()] == ["größe.txt"]
    assert strict.files.content(file.id).read() == b"42"
    content = [{"type": "input_file", "file_id": file.id}, {"type": "input_text", "text": "whoami"}]
    response = strict.responses.create(model=MODEL, input=[{"role": "user", "content": content}])
    assert "text/plain" in response.output_text
    assert strict.files.delete(strict.files.retrieve(file.id).id).deleted


def test_structured_output(strict):
    text = 'say ```json\n{"age": 36}\n```'
    messages = [{"role": "user", "content": text}]
    reply = strict.chat.completions.parse(model=MODEL, messages=messages, response_format=Person)
    assert reply.choices[0].message.parsed == Person(age=36)
    with strict.responses.stream(model=MODEL, input=text, text_format=Person) as stream:
        assert stream.get_final_response().output_parsed == Person(age=36)
    forced = {"tools": [TOOL], "tool_choice": "required"}
    *_, last = strict.responses.create(model=MODEL, input=text, stream=True, **forced)
    assert last.response.output[-1].arguments == '{"age":36}'
