// The mailboxes that hold something.

import { el } from "./dom.js";

/** @typedef {{address: string, depth: number, age: number, dead: number}} Mailbox */

/** @param {number} seconds */
function age(seconds) {
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** @param {Mailbox} mailbox */
function row({ address, depth, age: seconds, dead }) {
  const cells = [address, depth.toLocaleString(), depth ? age(seconds) : "–"];
  const graves = el("td", { class: dead > 0 && "fault" }, dead.toLocaleString());
  return el("tr", {}, ...cells.map((text) => el("td", {}, text)), graves);
}

/** @param {Mailbox[]} all */
export function mailboxTable(all) {
  const used = all.filter(({ depth, dead }) => depth || dead);
  const headings = ["Mailbox", "Waiting", "Oldest", "Dead"].map((text) => el("th", {}, text));
  return used.length > 0 && el("table", {}, el("tr", {}, ...headings), ...used.map(row));
}
