// The Node SDK against one peer of each A2A SDK.

import assert from "node:assert/strict";
import { test } from "node:test";

import OpenAI from "openai";

const client = new OpenAI();

const ways = {
  async plain(model, messages) {
    return (await client.chat.completions.create({ model, messages })).choices[0].message.content;
  },
  async iterated(model, messages) {
    let text = "";
    for await (const chunk of await client.chat.completions.create({ model, messages, stream: true })) {
      text += chunk.choices[0]?.delta.content ?? "";
    }
    return text;
  },
  accumulated(model, messages) {
    const options = { include_usage: true };
    return client.chat.completions.stream({ model, messages, stream_options: options }).finalContent();
  },
};

for (const model of ["vystak/sdk1", "vystak/sdk03", "vystak/js"]) {
  for (const [name, way] of Object.entries(ways)) {
    test(`${name} with ${model}`, async () => {
      const messages = [];
      const say = async (content) => {
        messages.push({ role: "user", content });
        const answer = await way(model, messages);
        messages.push({ role: "assistant", content: answer });
        return answer;
      };
      const first = JSON.parse(await say("whoami"));
      assert.equal(await say("status"), "Hello wörld 🌍 from A2A");
      const third = JSON.parse(await say("whoami"));
      assert.equal(third.request_metadata.sessionId, first.request_metadata.sessionId);
      assert.deepEqual(third.previous_texts, ["whoami", "status"]);
      await assert.rejects(say(model === "vystak/sdk03" ? "fail" : "crash"), /on purpose/);
    });
  }
}
