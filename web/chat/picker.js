// Lets the user choose an agent.

import { directory } from "../directory.js";
import { el, fill } from "../dom.js";
import { health, openDialog, tags } from "../widgets.js";

/** @import { Agent } from "../directory.js" */

/**
 * @param {string} current
 * @param {(model: string) => void} choose
 */
export function pickAgent(current, choose) {
  const list = el("div", { class: "choices" });
  const label = "Search agents";
  const search = el("input", {
    placeholder: label,
    "aria-label": label,
    autofocus: true,
    oninput: draw,
  });

  /** @param {Agent} agent */
  function choice({ name, model, description, skills, up }) {
    const onclick = () => {
      dialog.close();
      choose(String(model));
    };
    return el(
      "button",
      { class: "plain", "aria-current": model === current && "true", onclick },
      el("span", { class: "row" }, health(up), el("strong", {}, name), tags(skills)),
      el("span", { class: "muted clamp" }, up ? description : "It is unreachable at the moment."),
    );
  }

  function draw() {
    const words = search.value.trim().toLowerCase();
    const found = directory.models.filter(({ name, description, skills }) =>
      [name, description, ...skills.map((skill) => skill.name)]
        .join(" ")
        .toLowerCase()
        .includes(words),
    );
    fill(
      list,
      ...found.map(choice),
      found.length === 0 && el("p", { class: "muted" }, "No agent matches."),
    );
  }

  const dialog = openDialog("Choose an agent", search, list);
  dialog.addEventListener("keydown", (event) => {
    const stops = [search, ...list.querySelectorAll("button")];
    const at = stops.findIndex((stop) => stop === event.target);
    if (event.key === "ArrowDown") stops[at + 1]?.focus();
    else if (event.key === "ArrowUp") stops[at - 1]?.focus();
    else if (event.key === "Enter" && at === 0) stops[1]?.click();
    else return;
    event.preventDefault();
  });
  draw();
}
