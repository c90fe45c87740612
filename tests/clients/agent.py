"""An agent on the Python a2a-sdk that writes each turn to a file: agent.py PORT FILE.

Clients wrap the user's text, so a marker anywhere in the last part picks the behaviour.

  #fail    a failed task; with #late, after a progress note
  #notes   progress notes before the answer and in the middle of it
  #file    a CSV file
  #person  a person, as fenced JSON
  (other)  "Answer <n> from <port>.", so that no two answers are equal; but "hi" gets "Hello."
"""

import asyncio
import json
import sys

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.tasks import TaskUpdater
from a2a.types import Part
from google.protobuf.json_format import MessageToDict
from peers import sdk1

PORT, FILE = int(sys.argv[1]), sys.argv[2]


class Recorder(sdk1.ScriptedAgent):
    count = 0

    async def execute(self, context, event_queue):
        parts = context.message.parts
        texts = [part.text for part in parts if part.text]
        self.count += 1
        answer = "Hello." if texts[-1] == "hi" else f"Answer {self.count} from {PORT}."
        turn = {
            "session": MessageToDict(context.message.metadata)["sessionId"],
            "text": "\n".join(texts),
            "files": [part.media_type for part in parts if part.raw],
            "answer": answer,
        }
        with open(FILE, "a") as file:
            print(json.dumps(turn), file=file)

        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        reply = sdk1.Reply(task)
        if "#fail" in texts[-1]:
            if "#late" in texts[-1]:
                await task.start_work(reply.note("Looking things up..."))
                await asyncio.sleep(0.3)
            await task.failed(reply.note("The agent failed on purpose."))
        elif "#notes" in texts[-1]:
            await task.start_work(reply.note("Looking things up..."))
            await reply.chunk("I looked. ", append=False, last=False)
            await task.start_work(reply.note("Checking..."))
            await reply.chunk(answer, append=True, last=True)
            await task.complete()
        elif "#file" in texts[-1]:
            table = Part(raw=b"city\nOslo\n", filename="cities.csv", media_type="text/csv")
            await task.add_artifact([Part(text=answer), table])
            await task.complete()
        elif "#person" in texts[-1]:
            await reply.answer("```json\n", '{"name": "Ada", "age": 36}', "\n```")
        else:
            await reply.answer(answer)


sdk1.ScriptedAgent = Recorder
app = sdk1.build_app(PORT, rest=False, compat=False, streaming=True)
uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
