"""The agent of docs/guide.md, as it stands there."""

import sys

import openai
from conftest import HERE, free_ports, gateway, running, wait_for_port


def test_the_agent_counts_the_messages_of_each_conversation(tmp_path):
    [port] = free_ports(1)
    source = (HERE / "../../docs/guide.md").read_text().split("```python\n")[1].split("```")[0]
    config = {"agents": [{"name": "counter", "url": f"http://127.0.0.1:{port}"}]}
    with running([sys.executable, "-c", source.replace("9001", str(port))]) as agent:
        wait_for_port(port, agent)
        with (
            gateway(tmp_path, config) as url,
            openai.OpenAI(base_url=url + "/v1", api_key="unused") as client,
        ):

            def say(*texts):
                roles = ["user", "assistant", "user"]
                messages = [{"role": roles[at], "content": text} for at, text in enumerate(texts)]
                reply = client.chat.completions.create(model="vystak/counter", messages=messages)
                return reply.choices[0].message.content

            assert say("Hello") == "Message 1: Hello"
            assert say("Other") == "Message 1: Other"
            assert say("Hello", "Message 1: Hello", "Again") == "Message 2: Again"
