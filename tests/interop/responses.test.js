// The Node SDK's Responses stream, and both providers of the Vercel AI SDK.

import assert from "node:assert/strict";
import { test } from "node:test";

import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, streamText } from "ai";
import OpenAI from "openai";

const model = "vystak/js";
const baseURL = process.env.OPENAI_BASE_URL;

/** Three turns come from one session, which is sent each message once. */
async function assertRemembers(say) {
  const first = JSON.parse(await say("whoami"));
  assert.equal(await say("both"), "Hello wörld 🌍 from A2A");
  const last = JSON.parse(await say("whoami"));
  assert.equal(last.request_metadata.sessionId, first.request_metadata.sessionId);
  assert.deepEqual(last.previous_texts, ["whoami", "both"]);
}

test("responses.stream() with previous_response_id", async () => {
  const client = new OpenAI();
  let previous;
  const say = async (input) => {
    const stream = client.responses.stream({ model, input, previous_response_id: previous });
    const response = await stream.finalResponse();
    previous = response.id;
    return response.output_text;
  };
  await assertRemembers(say);
  assert.equal(await say("slow 1.5 2"), "tick 1 tick 2 ");
  await assert.rejects(say("crash"), /on purpose/);
});

const providers = {
  openai: createOpenAI({ baseURL })(model),
  compatible: createOpenAICompatible({ name: "gateway", baseURL })(model),
};

for (const [name, model] of Object.entries(providers)) {
  for (const run of [generateText, streamText]) {
    test(`${run.name} with the ${name} provider`, async () => {
      const messages = [];
      let reasoning, error;
      const say = async (content) => {
        messages.push({ role: "user", content });
        const onError = (event) => (error = event.error);
        const result = await run({ model, messages, maxRetries: 0, onError });
        messages.push(...(await result.response).messages);
        reasoning ||= await result.reasoningText;
        if (error) throw new Error(JSON.stringify(error));
        return result.text;
      };
      await assertRemembers(say);
      assert.equal(reasoning, "Looking things up...\nWriting the answer...");
      assert.equal(await say("slow 1.5 2"), "tick 1 tick 2 ");
      await assert.rejects(say("crash"), /on purpose/);
    });
  }
}
