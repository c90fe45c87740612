// requirements: @mastra/core@1.85.0 @mastra/hono@1.7.9 @mastra/memory@1.41.2 @mastra/server@1.67.0 hono @hono/node-server zod
// Mastra's own server: `node mastra_peer.mjs PORT MODEL_URL`. The agent is at /api/a2a/agent,
// its card at /api/.well-known/agent/agent-card.json.

import { serve } from "@hono/node-server";
import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { InMemoryStore } from "@mastra/core/storage";
import { createTool } from "@mastra/core/tools";
import { MastraServer } from "@mastra/hono";
import { Memory } from "@mastra/memory";
import { InMemoryTaskStore } from "@mastra/server/a2a/store";
import { Hono } from "hono";
import { z } from "zod";

const [port, modelUrl] = process.argv.slice(2);

const weather = createTool({
  id: "weather",
  description: "Gives the weather.",
  inputSchema: z.object({ city: z.string() }),
  execute: async ({ city }) => `sunny in ${city}`,
});

const restart = createTool({
  id: "restart",
  description: "Restarts a service, once the user has confirmed it.",
  inputSchema: z.object({ service: z.string() }),
  requireApproval: true,
  execute: async ({ service }) => `RESTARTED ${service}`,
});

const agent = new Agent({
  id: "agent",
  name: "mastra",
  instructions: "Be helpful.",
  model: { id: "local/scripted", url: modelUrl, apiKey: "unused" },
  tools: { weather, restart },
  memory: new Memory(),
});

const app = new Hono();
const mastra = new Mastra({ agents: { agent }, storage: new InMemoryStore() });
await new MastraServer({ app, mastra, taskStore: new InMemoryTaskStore() }).init();
serve({ fetch: app.fetch, hostname: "127.0.0.1", port: Number(port) });
