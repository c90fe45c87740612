// The Usage view: turns and tokens by day. An admin sees everyone's.

import { ApiError, send, throwIfFailed } from "./api.js";
import { directory } from "./directory.js";
import { el, fill } from "./dom.js";
import { notice } from "./widgets.js";

/**
 * @typedef {object} Row It also has the field that it is grouped by.
 * @property {string} day
 * @property {number} turns
 * @property {number} failures
 * @property {number} input_tokens
 * @property {number} output_tokens
 * @property {boolean} estimated
 */

const MAX_ROWS = 1000;
const GROUPINGS = { "key,user": "User", agent: "Agent", key: "Key" };
const HEADINGS = ["Turns", "Failures", "Tokens in", "Tokens out"];

/**
 * @param {Row & Record<string, any>} row
 * @param {string} fields
 */
function tableRow(row, fields) {
  const name = fields.split(",").flatMap((field) => row[field] ?? []);
  /** @param {number} count */
  const tokens = (count) => (row.estimated ? "≈ " : "") + count.toLocaleString();
  const counts = [row.turns, row.failures].map((count) => count.toLocaleString());
  const cells = [
    row.day,
    name.join(" · ") || "–",
    ...counts,
    tokens(row.input_tokens),
    tokens(row.output_tokens),
  ];
  return el("tr", {}, ...cells.map((text) => el("td", {}, text)));
}

/** @type {import("./main.js").View} */
export function usageView(signal) {
  const options = Object.entries(GROUPINGS).map(([value, name]) => el("option", { value }, name));
  const grouping = el("select", { onchange: refresh }, ...options);
  const list = el("div", { class: "panel usage" });

  async function refresh() {
    const [fields, heading] = [grouping.value, grouping.selectedOptions[0].text];
    try {
      const response = await send(`v1/usage?group_by=${fields}`, { signal });
      await throwIfFailed(response);
      /** @type {Row[]} */
      const rows = (await response.json()).data;
      if (fields !== grouping.value) return;
      rows.sort((a, b) => b.day.localeCompare(a.day) || b.turns - a.turns);
      const head = ["Day (UTC)", heading, ...HEADINGS].map((text) => el("th", {}, text));
      const shown = rows.slice(0, MAX_ROWS).map((row) => tableRow(row, fields));
      const table = el("table", {}, el("tr", {}, ...head), ...shown);
      const rest = `${rows.length - MAX_ROWS} more rows are in GET /v1/usage.`;
      fill(
        list,
        rows.length > 0 ? table : notice("Nothing yet", "Turns count here once they have ended."),
        rows.length > MAX_ROWS && el("p", { class: "muted" }, rest),
      );
    } catch (error) {
      fill(list, notice("Usage cannot be shown", ApiError.of(error).message));
    }
  }

  const whose = directory.admin ? "Everyone's" : "Your";
  const about = `${whose} turns in the last 30 days, at all gateways. ≈ marks a sum that holds estimates.`;
  const bar = el(
    "div",
    { class: "row apart" },
    el("p", { class: "muted" }, about),
    el("label", {}, "By ", grouping),
  );
  refresh();
  return [
    el("h1", {}, "Usage"),
    el("div", { class: "scroller" }, el("div", { class: "page" }, bar, list)),
  ];
}
