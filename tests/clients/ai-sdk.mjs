// The AI SDK as docs/clients.md sets it up: ai-sdk.mjs CLIENT MODE TEXT.
// MODE is `plain`, `stream` or `object`.

import { createRequire } from "node:module";

const require = createRequire(new URL("../interop/", import.meta.url));
const { createOpenAI } = require("@ai-sdk/openai");
const { createOpenAICompatible } = require("@ai-sdk/openai-compatible");
const { generateObject, generateText, jsonSchema, streamText } = require("ai");

const [client, mode, prompt] = process.argv.slice(2);
const settings = { name: "gateway", baseURL: process.env.OPENAI_BASE_URL, apiKey: "unused" };
const provider =
  client === "ai-sdk-chat"
    ? createOpenAICompatible({ ...settings, supportsStructuredOutputs: true })
    : createOpenAI(settings);
const model = provider("vystak/agent");

if (mode === "object") {
  const properties = { name: { type: "string" }, age: { type: "integer" } };
  const schema = jsonSchema({ type: "object", properties, required: ["name", "age"] });
  console.log(JSON.stringify((await generateObject({ model, prompt, schema })).object));
} else if (mode === "stream") {
  console.log(await streamText({ model, prompt }).text);
} else {
  console.log((await generateText({ model, prompt })).text);
}
