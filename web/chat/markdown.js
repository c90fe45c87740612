// Shows Markdown. The gateway renders and sanitises it; until that is done, it is plain text.

import { ask } from "../api.js";
import { el } from "../dom.js";
import { copyButton } from "../widgets.js";

/** A growing text is sent whole each time, so the pause grows with it. */
const PAUSE_MS = 50;
const CHARACTERS_PER_MS = 200;

export function markdownView() {
  const element = el("div", { class: "markdown" });
  let [wanted, shown, busy] = ["", "", false];

  /** @param {string} text */
  function showPlain(text) {
    element.replaceChildren(el("p", { class: "typed" }, text));
  }

  /** @param {{html: string}} rendered */
  function showRendered({ html }) {
    element.innerHTML = html;
    for (const link of element.querySelectorAll("a")) {
      if (link.protocol === "data:") link.download = link.text;
    }
    for (const block of element.querySelectorAll("pre")) {
      const frame = el(
        "div",
        { class: "code" },
        copyButton("Copy code", () => block.textContent),
      );
      block.replaceWith(frame);
      frame.append(block);
    }
  }

  /** @param {string} text */
  async function show(text) {
    if (text && !wanted) showPlain(text);
    wanted = text;
    if (busy) return;
    busy = true;
    while (shown !== wanted) {
      shown = wanted;
      await ask("markdown", { body: { text: shown } }).then(showRendered, () => showPlain(shown));
      await new Promise((resume) =>
        setTimeout(resume, PAUSE_MS + shown.length / CHARACTERS_PER_MS),
      );
    }
    busy = false;
  }

  return { element, show };
}
