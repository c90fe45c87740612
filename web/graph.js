// Draws the route table: an arrow from each agent to those that it may call.

import { svg } from "./dom.js";

/** @import { Agent } from "./directory.js" */

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [172, 36, 256, 52, 6];
const NAME_LENGTH = 19;

/**
 * Callers stand left of whom they call. A cycle starts at its first agent.
 * @param {Agent[]} agents
 */
function columnsOf(agents) {
  const called = new Set(agents.flatMap((agent) => agent.subagents));
  /** @type {Agent[][]} */
  const columns = [];
  let rest = agents;
  for (let next = rest.filter(({ name }) => !called.has(name)), at = 0; rest.length; at++) {
    if (next.length === 0) [next, at] = [rest.slice(0, 1), 0];
    (columns[at] ??= []).push(...next);
    rest = rest.filter((agent) => !next.includes(agent));
    const peers = next.flatMap((agent) => agent.subagents);
    next = rest.filter(({ name }) => peers.includes(name));
  }
  return columns;
}

/** @typedef {{x: number, y: number}} Point The middle of a box's left side. */

/**
 * @param {Point} from
 * @param {Point} to
 */
function arrow(from, to) {
  const [forward, back, bend] = [to.x > from.x, to.x < from.x, (ACROSS - WIDTH) / 2];
  // Arrows that go back run lower, so that two agents who call each other have two.
  const drop = forward ? 0 : back || to.y < from.y ? 10 : -10;
  const [x1, x2] = [from.x + (back ? 0 : WIDTH), to.x + (forward ? -2 : WIDTH + 2)];
  const [y1, y2] = [from.y + drop, to.y + drop];
  const d = `M${x1} ${y1}C${x1 + (back ? -bend : bend)} ${y1} ${x2 + (forward ? -bend : bend)} ${y2} ${x2} ${y2}`;
  return svg("path", { class: "route", d, "marker-end": "url(#arrow)" });
}

/**
 * @param {Agent} agent
 * @param {Point} point
 */
function box({ name, up }, { x, y }) {
  const short = name.length > NAME_LENGTH ? `${name.slice(0, NAME_LENGTH - 1)}…` : name;
  return svg(
    "g",
    { transform: `translate(${x} ${y})` },
    svg("title", {}, name),
    svg("rect", { y: -HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: 10 }),
    svg("circle", { class: up ? "up" : "down", cx: 16, r: 4 }),
    svg("text", { x: 28, y: 4.5 }, short),
  );
}

/** @param {Agent[]} agents Those that call or are called. */
export function routeGraph(agents) {
  const columns = columnsOf(agents);
  const rows = Math.max(...columns.map((column) => column.length));
  /** @type {Record<string, Point>} */
  const points = Object.create(null);
  columns.forEach((column, at) =>
    column.forEach(({ name }, row) => {
      points[name] = { x: MARGIN + at * ACROSS, y: (row + (rows - column.length + 1) / 2) * DOWN };
    }),
  );
  const routes = agents.flatMap(({ name, subagents }) => subagents.map((peer) => [name, peer]));
  const label = routes.map(([from, to]) => `${from} may call ${to}`).join("; ");
  const [width, height] = [columns.length * ACROSS - (ACROSS - WIDTH) / 2, rows * DOWN];
  const head = { id: "arrow", refX: 6, refY: 3, markerWidth: 6, markerHeight: 6, orient: "auto" };
  return svg(
    "svg",
    { class: "graph", role: "img", "aria-label": label, width, viewBox: `0 0 ${width} ${height}` },
    svg("marker", head, svg("path", { d: "M0 0 6 3 0 6z" })),
    ...routes.map(([from, to]) => arrow(points[from], points[to])),
    ...agents.map((agent) => box(agent, points[agent.name])),
  );
}
