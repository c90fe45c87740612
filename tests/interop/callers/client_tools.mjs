// The Vercel AI SDK runs an agent's parallel tool calls. `test_client_tools.py` starts it.

import assert from "node:assert/strict";
import { test } from "node:test";

import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, jsonSchema, stepCountIs, streamText, tool } from "ai";

const baseURL = process.env.OPENAI_BASE_URL;
const providers = {
  responses: createOpenAI({ baseURL })("boss"),
  chat: createOpenAI({ baseURL }).chat("boss"),
  compatible: createOpenAICompatible({ name: "gateway", baseURL })("boss"),
};
const weather = tool({
  inputSchema: jsonSchema({ type: "object", properties: { city: { type: "string" } } }),
  execute: ({ city }) => `sunny in ${city}`,
});

for (const [name, model] of Object.entries(providers)) {
  for (const run of [generateText, streamText]) {
    test(`${run.name} with the ${name} provider`, async () => {
      const messages = [];
      for (const content of ["Weather?", "And now?"]) {
        messages.push({ role: "user", content });
        const result = await run({ model, messages, tools: { weather }, stopWhen: stepCountIs(3) });
        const results = JSON.parse(await result.text).map(({ result }) => result);
        assert.deepEqual(results, ["sunny in Oslo", "sunny in Tromsø"]);
        messages.push(...(await result.response).messages);
      }
    });
  }
}
