"""An agent served by Vystak's own NATS transport. It counts the turns of each session."""

import asyncio
import sys
from collections import Counter

from vystak.transport import A2AEvent
from vystak_transport_nats import NatsTransport

turns = Counter()


class Agent:
    async def dispatch_a2a_stream(self, message, metadata):
        said, session = message.parts[-1]["text"], metadata["sessionId"]
        turns[session] += 1
        yield A2AEvent(type="tool_call", data={"tool_name": "look"})
        tokens = [f"Turn {turns[session]}: ", "you said ", said]
        for token in tokens:
            yield A2AEvent(type="token", text=token)
        if said == "crash":
            raise RuntimeError("boom")
        yield A2AEvent(type="final", text="".join(tokens), final=True)


transport = NatsTransport(sys.argv[1], subject_prefix="my.app")
asyncio.run(transport.serve("Real_One.agents.prod", Agent()))
