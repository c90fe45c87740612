// The Activity view: the gateway's latest turns, and small charts of the last minutes.

import { ApiError, ask } from "./api.js";
import { el, fill, svg } from "./dom.js";
import { askForKey } from "./key.js";
import { mailboxTable } from "./mailboxes.js";
import { howFound } from "./sessions.js";
import { duration, notice } from "./widgets.js";

/**
 * @typedef {object} Turn A refused request has no agent.
 * @property {string} request_id
 * @property {number} ended
 * @property {string | null} key
 * @property {string | null} caller
 * @property {string | null} agent
 * @property {string | null} session
 * @property {string | null} source
 * @property {string | null} fork
 * @property {string} outcome
 * @property {string | null} error
 * @property {number | null} first_token
 * @property {number | null} duration
 */
/** @typedef {{start: number, turns: number, errors: number, first_tokens: number, first_token_sum: number}} Bucket */

const REFRESH_MS = 1000;
const HEADINGS = ["Time", "Agent", "Outcome", "Session", "First token", "Total"];

/** @param {number} time */
const clock = (time) => new Date(time).toLocaleTimeString([], { hour12: false });

/**
 * @param {string} title
 * @param {Bucket[]} buckets
 * @param {(buckets: Bucket[]) => number} measure
 * @param {(value: number) => string} format
 */
function chart(title, buckets, measure, format) {
  const values = buckets.map((bucket) => measure([bucket]) || 0);
  const top = Math.max(...values);
  const bars = values.map((value, at) => {
    const height = value ? 2 + (38 * value) / top : 0;
    const tip = svg("title", {}, `${clock(buckets[at].start)}: ${format(value)}`);
    return svg("rect", { x: at * 4, y: 40 - height, width: 3, height }, tip);
  });
  const frame = {
    viewBox: `0 0 ${bars.length * 4} 40`,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  };
  return el(
    "figure",
    { class: "panel chart", "data-of": title },
    el(
      "figcaption",
      {},
      el("span", { class: "muted" }, title),
      el("strong", {}, format(measure(buckets))),
    ),
    svg("svg", frame, ...bars),
  );
}

/** @param {Bucket[]} all */
function charts(all) {
  /** @type {(buckets: Bucket[], field: keyof Bucket) => number} */
  const sum = (buckets, field) => buckets.reduce((total, bucket) => total + bucket[field], 0);
  const minutesEach = (all[1].start - all[0].start) / 60_000;
  /** @param {number} count */
  const number = (count) => count.toLocaleString([], { maximumFractionDigits: 1 });
  return [
    chart("Turns a minute", all, (some) => sum(some, "turns") / some.length / minutesEach, number),
    chart("Errors", all, (some) => sum(some, "errors"), number),
    chart(
      "Mean first token",
      all,
      (some) => sum(some, "first_token_sum") / sum(some, "first_tokens"),
      (ms) => (ms ? duration(ms) : "–"),
    ),
  ];
}

/** @param {Turn} turn */
function row(turn) {
  const { outcome, error, agent, caller, key, session, source } = turn;
  const kind = outcome === "ok" || outcome === "cancelled" ? outcome : "failed";
  const cells = [
    [clock(turn.ended)],
    [agent ?? "Refused", el("small", {}, caller ? `from ${caller}` : key)],
    [
      el("span", { class: `outcome ${kind}` }, outcome),
      kind === "failed" && el("small", {}, error && `${error} · `, el("code", {}, turn.request_id)),
      source === "fork" && el("small", {}, howFound(turn)),
    ],
    [session && el("code", {}, session), el("small", {}, source)],
    [duration(turn.first_token)],
    [duration(turn.duration)],
  ];
  return el("tr", {}, ...cells.map((cell) => el("td", {}, ...cell)));
}

/** @param {Turn[]} turns */
function table(turns) {
  if (turns.length === 0)
    return notice("Nothing yet", "Turns show here as they end, from every client.");
  const head = el("thead", {}, el("tr", {}, ...HEADINGS.map((text) => el("th", {}, text))));
  return el("table", {}, head, el("tbody", {}, ...turns.map(row)));
}

/** @type {import("./main.js").View} */
export function activityView(signal) {
  const [figures, list] = [el("div", { class: "charts" }), el("div", { class: "panel turns" })];
  const [period, onlyErrors] = [el("p", { class: "muted" }), el("input", { type: "checkbox" })];
  const mail = el("div", { class: "panel mailboxes" });
  const filter = el(
    "div",
    { class: "row apart" },
    el("h2", {}, "Latest turns"),
    el("label", {}, onlyErrors, " Only errors"),
  );
  const page = el("div", { class: "page" }, period, figures, mail, filter, list);
  const view = el("div", { class: "scroller" }, page);
  let shown = "";

  async function refresh() {
    try {
      const { turns, buckets, mailboxes, open_turns } = await ask(
        onlyErrors.checked ? "activity?errors" : "activity",
      );
      period.textContent = `This gateway, over the last five minutes. Turns open now: ${open_turns}.`;
      fill(figures, ...charts(buckets));
      fill(mail, mailboxTable(mailboxes));
      // Drawing equal rows again would undo the user's selection.
      if (shown !== (shown = JSON.stringify(turns))) fill(list, table(turns));
      if (!page.isConnected) fill(view, page);
    } catch (error) {
      const { code, message } = ApiError.of(error);
      const other =
        code === "route_denied" && el("button", { onclick: () => askForKey() }, "Use another key");
      if (shown !== (shown = code)) fill(view, notice("Activity cannot be shown", message, other));
    }
  }

  const timer = setInterval(() => document.hidden || refresh(), REFRESH_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  onlyErrors.addEventListener("change", refresh);
  refresh();
  return [el("h1", {}, "Activity"), view];
}
