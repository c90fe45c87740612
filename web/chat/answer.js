// An agent's answer, as it streams and afterwards.

import { el, fill } from "../dom.js";
import { copyButton, duration, iconButton } from "../widgets.js";
import { inspection } from "./inspect.js";
import { markdownView } from "./markdown.js";
import { waitingView } from "./waiting.js";

/** @import { Answer, Chat } from "./chats.js" */

/**
 * @param {Answer} answer
 * @param {(text: string) => void} reply
 */
function ending({ state, error, text, needs }, reply) {
  if (state === "done" && needs) return waitingView(needs, reply);
  if (error) {
    return el(
      "p",
      { class: "fault box", role: "alert" },
      el("code", {}, error.code),
      error.message,
    );
  }
  const note = state === "stopped" ? "Stopped." : !text && "The agent answered with no text.";
  return note && el("p", { class: "muted" }, note);
}

/**
 * @param {Chat} chat
 * @param {Answer} answer
 * @param {() => void} regenerate
 * @param {(text: string) => void} reply
 */
export function answerView(chat, answer, regenerate, reply) {
  const markdown = markdownView();
  const [summary, notes, end, time] = [el("summary"), el("p"), el("div"), el("span")];
  const progress = el("details", { class: "progress" }, summary, notes);
  const details = el("section", { class: "inspection", "aria-label": "This turn", hidden: true });
  const toggle = () => {
    details.hidden = !details.hidden;
    inspect.ariaExpanded = String(!details.hidden);
    update();
    details.scrollIntoView({ block: "nearest" });
  };
  const inspect = iconButton("inspect", "Inspect", { "aria-expanded": "false", onclick: toggle });
  const actions = el(
    "div",
    { class: "actions" },
    copyButton("Copy", () => answer.text),
    iconButton("again", "Regenerate", { class: "plain regenerate", onclick: regenerate }),
    inspect,
    time,
  );
  const name = el("h3", {}, answer.model.replace("vystak/", ""));
  const parts = [name, progress, markdown.element, end, actions, details];
  const element = el("article", { class: "answer" }, ...parts);

  function update() {
    const running = answer.state === "running";
    const latest = answer.progress.trimEnd();
    element.ariaBusy = String(running);
    progress.hidden = !latest;
    summary.textContent =
      running && !answer.text ? latest.slice(latest.lastIndexOf("\n") + 1) : "Progress";
    notes.textContent = latest;
    markdown.show(answer.text);
    actions.hidden = running;
    if (!running && !end.hasChildNodes()) fill(end, ending(answer, reply));
    time.textContent =
      duration(answer.facts.total) + (answer.facts.source === "fork" ? " · forked" : "");
    if (!details.hidden) fill(details, ...inspection(chat, answer));
  }

  update();
  return { element, update };
}
