// The Agents view: who may call whom, and each agent's health, replicas and card.

import { directory } from "./directory.js";
import { el, fill } from "./dom.js";
import { routeGraph } from "./graph.js";
import { facts, health, tags } from "./widgets.js";

/** @import { Agent } from "./directory.js" */

/**
 * @param {Agent["replicas"][number]} replica
 * @param {number} at
 */
function replicaRow({ address, fault, since }, at) {
  const name = address ? el("code", {}, address) : `Replica ${at + 1}`;
  const time = new Date((since ?? 0) * 1000).toLocaleString();
  return el(
    "div",
    { class: "replica" },
    health(!fault),
    name,
    fault && el("p", { class: "fault" }, `Down since ${time}. ${fault}`),
  );
}

/** @param {Agent} agent */
function agentCard({ name, model, description, dialect, up, skills, subagents, replicas, card }) {
  const href = `#/new/${encodeURIComponent(name)}`;
  const json = el("pre", { tabindex: 0 }, JSON.stringify(card, null, 2));
  return el(
    "article",
    { class: "panel agent", "aria-label": name },
    el(
      "div",
      { class: "row" },
      health(up),
      el("h3", {}, name),
      model && el("a", { class: "button", href, "aria-label": `Chat with ${name}` }, "Chat"),
    ),
    description && el("p", { class: "muted" }, description),
    facts([
      ["Speaks", dialect ?? "Not known until it answers"],
      ["Skills", skills.length > 0 && tags(skills)],
      ["May call", subagents.join(", ")],
      ["Replicas", replicas.length > 0 && el("div", {}, ...replicas.map(replicaRow))],
    ]),
    Boolean(card) && el("details", {}, el("summary", {}, "Card"), json),
  );
}

/** @type {import("./main.js").View} */
export function agentsView(signal) {
  const page = el("div", { class: "page" });
  function draw() {
    const { agents, admin } = directory;
    const called = new Set(agents.flatMap((agent) => agent.subagents));
    const routed = agents.filter(({ name, subagents }) => subagents.length || called.has(name));
    const none = el(
      "p",
      { class: "muted" },
      "No agent calls another. An agent's subagents show here.",
    );
    fill(
      page,
      el(
        "section",
        { class: "panel" },
        el("h2", {}, "Routes"),
        routed.length ? routeGraph(routed) : none,
      ),
      el("div", { class: "cards" }, ...agents.map(agentCard)),
      !admin && el("p", { class: "muted" }, "Addresses and cards need a key with admin: true."),
    );
  }
  directory.addEventListener("change", draw, { signal });
  draw();
  return [el("h1", {}, "Agents"), el("div", { class: "scroller" }, page)];
}
