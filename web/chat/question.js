// A user's message, which can be edited.

import { el, fill } from "../dom.js";
import { copyButton, icon, iconButton } from "../widgets.js";

/** @import { Attachment, Question } from "./chats.js" */
/** @import { Child } from "../dom.js" */

/**
 * @param {Attachment} file
 * @param {Child} [action]
 */
export function fileChip({ name, url }, action) {
  const picture = url.startsWith("data:image/") ? el("img", { src: url, alt: "" }) : icon("attach");
  return el("span", { class: "file" }, picture, el("span", {}, name), action);
}

/**
 * A field in which Enter submits its form, and Shift+Enter starts a line.
 * @param {string} label
 * @param {string} text
 */
export function messageField(label, text = "") {
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    field.form?.requestSubmit();
  };
  const field = el("textarea", { rows: 1, "aria-label": label, onkeydown });
  field.value = text;
  return field;
}

/**
 * @param {Question} question
 * @param {(edited: Question) => void} resend
 */
export function questionView(question, resend) {
  const element = el("article", { class: "question" });
  const editButton = iconButton("edit", "Edit", { class: "plain edit", onclick: edit });

  function show() {
    return fill(
      element,
      el("div", { class: "row" }, ...question.files.map((file) => fileChip(file))),
      question.text && el("p", { class: "typed" }, question.text),
      el(
        "div",
        { class: "actions" },
        copyButton("Copy", () => question.text),
        editButton,
      ),
    );
  }

  function edit() {
    const field = messageField("Edited message", question.text);
    const cancel = () => {
      show();
      editButton.focus();
    };
    /** @param {Event} event */
    const onsubmit = (event) => {
      event.preventDefault();
      if (field.value.trim() || question.files.length) resend({ ...question, text: field.value });
    };
    field.addEventListener("keydown", ({ key }) => key === "Escape" && cancel());
    const buttons = el(
      "div",
      { class: "row end" },
      el("small", {}, "This replaces what follows."),
      el("button", { type: "button", onclick: cancel }, "Cancel"),
      el("button", { class: "primary" }, "Save and send"),
    );
    fill(element, el("form", { class: "entry", onsubmit }, field, buttons));
    field.focus();
  }

  return show();
}
