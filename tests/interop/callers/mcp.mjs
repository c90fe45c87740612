// The official TypeScript MCP client. test_mcp.py runs this against its gateway.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

// The client also lists 2024-10-07, which is not a released revision.
const revisions = {
  "2024-11-05": { supportedProtocolVersions: ["2024-11-05"] },
  "2025-11-25": {},
  "2026-07-28": { versionNegotiation: { mode: "auto" } },
};

for (const [revision, options] of Object.entries(revisions)) {
  async function connect(t, decide) {
    const capabilities = decide ? { elicitation: { form: {} } } : {};
    const client = new Client({ name: "test", version: "1" }, { ...options, capabilities });
    if (decide) client.setRequestHandler("elicitation/create", decide);
    await client.connect(new StreamableHTTPClientTransport(new URL(process.env.MCP_URL)));
    t.after(() => client.close());
    assert.equal(client.getNegotiatedProtocolVersion(), revision);
    const { tools } = await client.listTools();
    assert.deepEqual(
      tools.map((tool) => tool.name),
      ["ask_peer", "ask_ops"],
    );
    return (name, args, more) => client.callTool({ name, arguments: args }, more);
  }

  test(`${revision}: a conversation, files and a failure`, async (t) => {
    const call = await connect(t);
    const { session_id } = (await call("ask_peer", { question: "ask" })).structuredContent;
    const answered = await call("ask_peer", { question: "Oslo", session_id });
    assert.deepEqual(answered.structuredContent, { answer: "answer: Oslo", session_id });

    const { content } = await call("ask_peer", { question: "file" });
    const link = revision === "2024-11-05" ? "text" : "resource_link";
    assert.deepEqual(
      content.map((block) => block.type),
      ["text", "image", link, "text", "text"],
    );
    const failed = await call("ask_peer", { question: "fail" });
    assert.deepEqual([failed.isError, failed.structuredContent.error.code], [true, "agent_failed"]);
  });

  test(`${revision}: cancelling at the first progress reaches the agent`, async (t) => {
    const call = await connect(t);
    const cancels = async () => Number((await call("ask_peer", { question: "cancels" })).content[0].text);
    const before = await cancels();
    const abort = new AbortController();
    const more = { signal: abort.signal, onprogress: ({ message }) => message && abort.abort("enough") };
    await assert.rejects(call("ask_peer", { question: "hold" }, more), /enough/);
    while ((await cancels()) === before) await sleep(50);
    assert.equal(await cancels(), before + 1);
  });

  for (const action of ["accept", "decline", undefined]) {
    test(`${revision}: an approval that gets ${action ?? "no form"}`, async (t) => {
      const decide = ({ params }) => {
        const ids = Object.keys(params.requestedSchema.properties);
        return { action, content: Object.fromEntries(ids.map((id) => [id, true])) };
      };
      const call = await connect(t, action && decide);
      const result = await call("ask_ops", { question: "Restart the database" });
      assert.match(result.content[0].text, action === "accept" ? /I have restarted/ : /I have left/);
    });
  }
}
