// The steps of sdk1.py, with the @a2a-js/sdk client.

import { randomUUID } from "node:crypto";

import { SendMessageRequest, Task } from "@a2a-js/sdk";
import {
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
} from "@a2a-js/sdk/client";

const [url, key] = process.argv.slice(2);

function fetchImpl(target, options = {}) {
  const headers = new Headers(options.headers);
  headers.set("authorization", `Bearer ${key}`);
  return fetch(target, { ...options, headers });
}

function request(text, ids = {}) {
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...ids };
  return SendMessageRequest.fromJSON({ message });
}

function summary(task) {
  const { status, artifacts = [] } = Task.toJSON(task);
  const parts = [status.message, ...artifacts].flatMap((holder) => holder?.parts ?? []);
  const state = status.state.replace("TASK_STATE_", "").replace("_", "-").toLowerCase();
  return [state, parts.map((part) => part.text).join(""), parts.length];
}

const client = await new ClientFactory({
  transports: [new JsonRpcTransportFactory({ fetchImpl })],
  cardResolver: new DefaultAgentCardResolver({ fetchImpl }),
}).createFromUrl(`${url}/`);

const events = [];
for await (const { payload } of client.sendMessageStream(request("both"))) events.push(payload.value);
const asked = await client.sendMessage(request("ask"));
const slow = client.sendMessageStream(request("slow 0.2 300"));
const running = (await slow.next()).value.payload.value;
const tasks = {
  got: await client.getTask({ id: events[0].id }),
  asked,
  resumed: await client.sendMessage(request("Oslo", { taskId: asked.id })),
  files: await client.sendMessage(request("file")),
  failed: await client.sendMessage(request("fail")),
  cancelled: await client.cancelTask({ id: running.id }),
};
while (!(await slow.next()).done);
const streamed = events.map((event) => event.artifact?.parts[0].content.value).join("");
const steps = Object.entries(tasks).map(([name, task]) => [name, summary(task)]);
console.log(JSON.stringify({ streamed, ...Object.fromEntries(steps) }));
