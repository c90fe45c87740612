// Where the user writes, attaches files, sends and stops.

import { el, fill } from "../dom.js";
import { iconButton } from "../widgets.js";
import { fileChip, messageField } from "./question.js";

/** @import { Attachment, Chat, Question } from "./chats.js" */

/** Every turn sends a chat's files again. As base64, this fits the default `limits.body`. */
const MOST_MEGABYTES = 20;

/** @type {Map<string, Question>} What was typed and not sent, by chat. */
const drafts = new Map();

/**
 * @param {File} file
 * @param {Attachment[]} others
 * @returns {Promise<Attachment>}
 */
function read(file, others) {
  const bytes = others.reduce((sum, { url }) => sum + (url.length * 3) / 4, file.size);
  return new Promise((resolve, reject) => {
    if (file.size === 0) throw new Error("it is empty");
    if (bytes > MOST_MEGABYTES * 1e6) throw new Error(`a chat holds ${MOST_MEGABYTES} MB of files`);
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, url: String(reader.result) });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/**
 * @param {Chat} chat
 * @param {(question: Question) => void} send
 * @param {() => void} stop
 */
export function composerView(chat, send, stop) {
  const place = chat.messages.length ? chat.id : "new";
  const draft = drafts.get(place) ?? { role: "user", text: "", files: [] };
  drafts.set(place, draft);
  const field = messageField("Message", draft.text);
  field.addEventListener("input", () => (draft.text = field.value));
  const [chips, fault] = [el("div", { class: "row" }), el("p", { class: "fault", role: "alert" })];
  const chooser = el("input", { type: "file", multiple: true, hidden: true });
  chooser.addEventListener("change", () => attach(chooser.files).then(() => (chooser.value = "")));
  const sendButton = iconButton("send", "Send", { type: "submit", class: "primary round" });
  const stopButton = iconButton("stop", "Stop", { class: "primary round", onclick: stop });

  /** @param {Attachment[]} files */
  function showFiles(files) {
    draft.files = files;
    const chip = (/** @type {Attachment} */ file) => {
      const onclick = () => showFiles(files.filter((other) => other !== file));
      return fileChip(file, iconButton("close", `Remove ${file.name}`, { onclick }));
    };
    fill(chips, ...files.map(chip));
  }

  /** @param {FileList | null | undefined} files */
  async function attach(files) {
    fault.textContent = "";
    for (const file of [...(files ?? [])]) {
      const others = [...chat.messages, draft].flatMap((each) =>
        "files" in each ? each.files : [],
      );
      await read(file, others).then(
        (attachment) => showFiles([...draft.files, attachment]),
        (error) => fault.append(`${file.name} cannot be attached: ${error.message}. `),
      );
    }
  }

  /** @param {DragEvent | ClipboardEvent} event */
  function takeFiles(event) {
    const data = "dataTransfer" in event ? event.dataTransfer : event.clipboardData;
    // Copied cells and paragraphs come with a picture of themselves.
    const isText = event.type === "paste" && data?.types.includes("text/plain");
    if (isText || !data?.types.includes("Files")) return;
    event.preventDefault();
    attach(data.files);
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    if (sendButton.hidden || !(draft.text.trim() || draft.files.length)) return;
    const question = { ...draft };
    draft.text = field.value = fault.textContent = "";
    showFiles([]);
    send(question);
  }

  const attachButton = iconButton("attach", "Attach a file", { onclick: () => chooser.click() });
  const element = el(
    "form",
    {
      class: "entry composer",
      onsubmit,
      onpaste: takeFiles,
      ondragover: takeFiles,
      ondrop: takeFiles,
    },
    chips,
    fault,
    el("div", { class: "line" }, attachButton, field, sendButton, stopButton, chooser),
  );
  showFiles(draft.files);

  /** @param {boolean} running */
  function setRunning(running) {
    if (!running && document.activeElement === stopButton) field.focus();
    [sendButton.hidden, stopButton.hidden] = [running, !running];
  }

  return { element, field, setRunning };
}
