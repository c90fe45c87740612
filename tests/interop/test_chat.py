"""The Python SDK's chat completions against every peer and behaviour."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from conftest import PEERS

GREETING = "Hello wörld 🌍 from A2A"


def plain(client, **request):
    return client.chat.completions.create(**request).choices[0].message.content


def iterated(client, **request):
    chunks = client.chat.completions.create(**request, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def accumulated(client, **request):
    with client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as stream:
        completion = stream.get_final_completion()
    [choice] = completion.choices
    assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
    assert completion.usage.total_tokens > 0
    return choice.message.content


WAYS = [plain, iterated, accumulated]


@pytest.fixture(params=WAYS)
def say(request, client, model):
    """One conversation, sent whole on every turn."""
    messages = []

    def say(text):
        messages.append({"role": "user", "content": text})
        answer = request.param(client, model=model, messages=messages)
        messages.append({"role": "assistant", "content": answer})
        return answer

    return say


def once(text):
    return [{"role": "user", "content": text}]


def test_every_way_to_answer_arrives_once(say):
    for behaviour in ["artifact", "status", "both", "replace", "message"]:
        assert say(behaviour) == GREETING, behaviour
    assert say("slow 0.02 3") == "tick 1 tick 2 tick 3 "
    assert say("hi there") == "echo: hi there"
    caption, image, link, data = say("file").split("\n\n")
    assert caption == "Here are the files."
    assert image.startswith("![pixel.png](data:image/png;base64,iVBOR")
    assert link == "[report.pdf](https://example.com/report.pdf)"
    assert json.loads(data.strip("`").removeprefix("json")) == {"answer": 42, "tags": ["a", "b"]}


def test_three_turns_share_a_session_and_bring_only_the_new_message(say):
    reports = [json.loads(say(f"whoami {turn}")) for turn in range(3)]
    ids = {report["context_id"] for report in reports}
    for report in reports:
        ids |= {report["request_metadata"]["sessionId"], report["message_metadata"]["sessionId"]}
    assert len(ids) == 1
    assert reports[2]["previous_texts"] == ["whoami 0", "whoami 1"]
    assert [part["text"] for part in reports[2]["parts"]] == ["whoami 2"]


def test_a_question_is_answered_by_the_next_turn(say):
    assert say("ask") == "Which city?"
    assert say("Oslo") == "answer: Oslo"
    assert say("auth") == "Sign in at https://example.com/login"
    assert say("done") == "answer: done"
    assert say("more") == "echo: more"


@pytest.mark.parametrize(
    ("behaviour", "code"),
    [("fail", "agent_failed"), ("reject", "agent_rejected"), ("crash", "agent_failed")],
)
def test_a_failure_raises_and_is_not_retried(client, model, behaviour, code):
    # This SDK breaks the connection and leaves the task `working`, as a proxy's cut would.
    if behaviour == "crash" and model in ("vystak/sdk03", "vystak/sdk03-rest"):
        code = "agent_timeout"

    def attempt(way):
        session = {"X-Session-Id": f"{model} {behaviour} {way.__name__}"}
        with pytest.raises(openai.APIError) as raised:
            way(client, model=model, messages=once(behaviour), extra_headers=session)
        assert raised.value.code == code
        report = plain(client, model=model, messages=once("whoami"), extra_headers=session)
        assert json.loads(report)["previous_texts"] == [behaviour]

    with ThreadPoolExecutor() as pool:
        list(pool.map(attempt, WAYS))


def test_leaving_cancels_the_task(client):
    def leave(model):
        def cancels():
            return int(plain(client, model=model, messages=once("cancels")))

        before = cancels()
        request = {"model": model, "messages": once("slow 0.2 300"), "stream": True}
        with client.chat.completions.create(**request) as chunks:
            first = next(chunk for chunk in chunks if chunk.choices)
            assert first.choices[0].delta.content.startswith("tick 1 ")
        for _ in range(200):
            if cancels() == before + 1:
                return
            time.sleep(0.1)
        pytest.fail(f"{model} was never cancelled")

    # A call that waits for the whole answer has no task id to cancel.
    with ThreadPoolExecutor(len(PEERS)) as pool:
        list(pool.map(leave, [name for name in PEERS if name != "sdk03-waits"]))


def test_models_are_listed_and_retrieved(client):
    assert [model.id for model in client.models.list()] == [f"vystak/{name}" for name in PEERS]
    assert client.models.retrieve("vystak/js").id == "vystak/js"
    with pytest.raises(openai.NotFoundError, match="vystak/sdk1"):
        plain(client, model="vystak/nobody", messages=once("hi"))
