// Draws the route table: an arrow from each agent to those that it may call.

import { svg } from "./dom.js";

/** @import { Agent } from "./directory.js" */

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [172, 36, 256, 60, 6];
const NAME_END = 9;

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
  const [way, gap] = [Math.sign(to.x - from.x), ACROSS - WIDTH];
  // Arrows that go back or up run lower, so that two agents who call each other have two.
  const drop = way > 0 ? 0 : way < 0 || to.y < from.y ? 9 : -9;
  const [x1, x2] = [from.x + (way < 0 ? 0 : WIDTH), to.x + (way > 0 ? -2 : WIDTH + 2)];
  const [y1, y2] = [from.y + drop, to.y + drop];
  /** @type {(x: number, y: number, toX: number, toY: number) => string} */
  const curve = (x, y, toX, toY) => `C${(x + toX) / 2} ${y} ${(x + toX) / 2} ${toY} ${toX} ${toY}`;
  let path = curve(x1, y1, x2, y2);
  if (way === 0) {
    const bulge = x1 + Math.min(gap - MARGIN, 14 + Math.abs(y2 - y1) / 4);
    path = `C${bulge} ${y1} ${bulge} ${y2} ${x2} ${y2}`;
  } else if (Math.abs(x2 - x1) > ACROSS) {
    // It passes the columns on its way in the lane between two rows.
    const [lane, start, end] = [from.y + DOWN / 2 + drop / 3, x1 + way * gap, x2 - way * gap];
    path = `${curve(x1, y1, start, lane)}H${end}${curve(end, lane, x2, y2)}`;
  }
  return svg("path", { class: "route", d: `M${x1} ${y1}${path}`, "marker-end": "url(#arrow)" });
}

/**
 * @param {Agent} agent
 * @param {Point} point
 */
function box({ name, up }, { x, y }) {
  const short =
    name.length > NAME_END * 2 + 1 ? `${name.slice(0, NAME_END)}…${name.slice(-NAME_END)}` : name;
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
      points[name] = {
        x: MARGIN + at * ACROSS,
        y: (row + Math.floor((rows - column.length) / 2) + 0.5) * DOWN,
      };
    }),
  );
  const routes = agents.flatMap(({ name, subagents }) => subagents.map((peer) => [name, peer]));
  const label = routes.map(([from, to]) => `${from} may call ${to}`).join("; ");
  const [width, height] = [columns.length * ACROSS - MARGIN * 3, rows * DOWN + MARGIN];
  const head = { id: "arrow", refX: 6, refY: 3, markerWidth: 6, markerHeight: 6, orient: "auto" };
  return svg(
    "svg",
    { class: "graph", role: "img", "aria-label": label, width, viewBox: `0 0 ${width} ${height}` },
    svg("marker", head, svg("path", { d: "M0 0 6 3 0 6z" })),
    ...routes.map(([from, to]) => arrow(points[from], points[to])),
    ...agents.map((agent) => box(agent, points[agent.name])),
  );
}
