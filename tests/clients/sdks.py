"""Python clients as docs/clients.md sets them up: sdks.py CLIENT MODE TEXT...

Each sends the texts as one chat and prints the answers. MODE is `plain` or `stream`.
The imports are late because the clients are in different environments.
"""

import asyncio
import os
import sys

URL, MODEL = os.environ["OPENAI_BASE_URL"], "vystak/agent"
CLIENT, MODE, *TEXTS = sys.argv[1:]
STREAM = MODE == "stream"


def litellm_router():
    from litellm import Router

    params = {"model": f"openai/{MODEL}", "api_base": URL, "api_key": "unused"}
    router = Router(model_list=[{"model_name": "agent", "litellm_params": params}])
    messages = []
    for text in TEXTS:
        messages.append({"role": "user", "content": text})
        reply = router.completion(model="agent", messages=messages, stream=STREAM)
        if STREAM:
            answer = "".join(chunk.choices[0].delta.content or "" for chunk in reply)
        else:
            answer = reply.choices[0].message.content
        messages.append({"role": "assistant", "content": answer})
        print(answer)


def llamaindex():
    from llama_index.core.llms import ChatMessage
    from llama_index.llms.openai_like import OpenAILike

    llm = OpenAILike(model=MODEL, api_base=URL, api_key="unused", is_chat_model=True)
    messages = []
    for text in TEXTS:
        messages.append(ChatMessage(role="user", content=text))
        reply = list(llm.stream_chat(messages))[-1] if STREAM else llm.chat(messages)
        messages.append(reply.message)
        print(reply.message.content)


async def pydantic_ai(kind):
    from pydantic_ai import Agent
    from pydantic_ai.models import openai
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=URL, api_key="unused")
    agent = Agent(getattr(openai, kind)(MODEL, provider=provider))
    history = []
    for text in TEXTS:
        if STREAM:
            async with agent.run_stream(text, message_history=history) as result:
                print(await result.get_output())
        else:
            result = await agent.run(text, message_history=history)
            print(result.output)
        history = result.all_messages()


def instructor():
    import instructor
    from openai import OpenAI
    from pydantic import BaseModel

    class Person(BaseModel):
        name: str
        age: int

    client = instructor.from_openai(OpenAI(base_url=URL, api_key="unused"))
    for text in TEXTS:
        messages = [{"role": "user", "content": text}]
        person = client.chat.completions.create(
            model=MODEL, messages=messages, response_model=Person
        )
        print(person.model_dump_json())


{
    "litellm": litellm_router,
    "llamaindex": llamaindex,
    "pydantic-ai-chat": lambda: asyncio.run(pydantic_ai("OpenAIChatModel")),
    "pydantic-ai-responses": lambda: asyncio.run(pydantic_ai("OpenAIResponsesModel")),
    "instructor": instructor,
}[CLIENT]()
