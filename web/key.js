// Asks for an API key.

import { ApiError, ask, storedKey, storeKey } from "./api.js";
import { directory } from "./directory.js";
import { el } from "./dom.js";
import { openDialog } from "./widgets.js";

export function askForKey() {
  if (document.querySelector("form.key")) return;
  const field = el("input", {
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "off",
  });
  const lasting = el("input", { type: "checkbox" });
  const fault = el("p", { class: "fault", role: "alert" });

  /** @param {string | null} key */
  async function use(key) {
    storeKey(key, lasting.checked);
    dialog.close();
    await directory.refresh();
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    const key = field.value.trim();
    await ask("agents", { key }).then(
      () => use(key),
      (error) => (fault.textContent = ApiError.of(error).message),
    );
  }

  const dialog = openDialog(
    "Enter a key",
    el(
      "form",
      { class: "key", onsubmit },
      el("h2", {}, "Enter a key"),
      el("p", { class: "muted" }, "This gateway needs one of the keys in its configuration."),
      el("label", { class: "field" }, "API key", field),
      el("label", {}, lasting, " Remember it in this browser"),
      fault,
      el(
        "div",
        { class: "row end" },
        storedKey() && el("button", { type: "button", onclick: () => use(null) }, "Forget my key"),
        el("button", { class: "primary" }, "Continue"),
      ),
    ),
  );
}
