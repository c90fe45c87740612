// The calls between agents that a turn led to, as a tree with a bar for each one's time.

import { el, svg } from "../dom.js";
import { duration } from "../widgets.js";

/**
 * @typedef {object} Hop Times are in milliseconds.
 * @property {string} turn
 * @property {string | null} parent
 * @property {string | null} agent Missing if the user's key may not know it.
 * @property {string} outcome
 * @property {number} ended
 * @property {number} duration
 */

/** @param {Hop} hop */
const start = (hop) => hop.ended - hop.duration;

/** @param {Hop[]} hops The first is the root. */
export function hopTree([root, ...rest]) {
  /** @param {number} ms */
  const share = (ms) => `${(100 * ms) / root.duration}%`;
  // A parent that ran at another gateway is not among them.
  const parentOf = (/** @type {Hop} */ hop) => rest.find(({ turn }) => turn === hop.parent) ?? root;

  /**
   * @param {Hop} hop
   * @returns {HTMLElement}
   */
  function branch(hop) {
    const children = rest.filter((child) => parentOf(child) === hop);
    children.sort((a, b) => start(a) - start(b));
    const failed = hop.outcome !== "ok";
    const bar = { x: share(start(hop) - start(root)), width: share(hop.duration), height: "100%" };
    const row = el(
      "div",
      { class: failed && "fault" },
      el("span", {}, hop.agent ?? "another agent", failed && `: ${hop.outcome}`),
      svg("svg", { "aria-hidden": "true" }, svg("rect", bar)),
      el("small", {}, duration(hop.duration)),
    );
    return el("li", {}, row, children.length > 0 && el("ul", {}, ...children.map(branch)));
  }

  return el("ul", { class: "hops", "aria-label": "Hops" }, branch(root));
}
