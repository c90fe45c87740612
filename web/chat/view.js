// One chat: its agent, its messages and the composer.

import { directory } from "../directory.js";
import { el, fill } from "../dom.js";
import { health, icon, notice } from "../widgets.js";
import { answerView } from "./answer.js";
import { chats, newId } from "./chats.js";
import { composerView } from "./composer.js";
import { pickAgent } from "./picker.js";
import { questionView } from "./question.js";
import { isRunning, startTurn, stop } from "./turn.js";

/** @import { Answer, Chat, Question } from "./chats.js" */
/** @import { Agent } from "../directory.js" */

const EXAMPLES = 4;
/** This near to the end, the view follows a growing answer. */
const NEAR_END_PX = 60;

/**
 * With the agent that was asked for, else the one last used, else the first that is up.
 * @param {string | undefined} name
 * @returns {Chat}
 */
function newChat(name) {
  const { models } = directory;
  const named = models.find((agent) => encodeURIComponent(agent.name) === name);
  const agent =
    named ?? directory.find(chats.all[0]?.model) ?? models.find(({ up }) => up) ?? models[0];
  return { id: newId(), model: agent?.model ?? "", updated: 0, messages: [] };
}

/**
 * @param {Agent | undefined} agent
 * @param {(question: Question) => void} send
 */
function welcome(agent, send) {
  if (!agent)
    return notice(
      "No agent is chosen",
      "Choose one above. If none is listed, your key may use none.",
    );
  const examples = [...new Set(agent.skills.flatMap((skill) => skill.examples))].slice(0, EXAMPLES);
  const example = (/** @type {string} */ text) =>
    el("button", { onclick: () => send({ role: "user", text, files: [] }) }, text);
  return notice(
    agent.name,
    agent.description ?? "Send it a message to begin.",
    !agent.up &&
      el(
        "p",
        { class: "fault box" },
        agent.replicas[0]?.fault ?? "It has not been heard from lately.",
      ),
    el("div", { class: "examples" }, ...examples.map(example)),
  );
}

/**
 * @param {{id?: string, agent?: string}} place A stored chat, or the agent for a new one.
 * @param {AbortSignal} signal
 * @returns {[Node, Node]}
 */
export function chatView(place, signal) {
  const chat = chats.all.find(({ id }) => id === place.id) ?? newChat(place.agent);
  const log = el("div", { class: "log", role: "log", "aria-label": "Messages" });
  const scroller = el("div", { class: "scroller" }, log);
  const composer = composerView(chat, send, () => stop(chat));
  const onclick = () => pickAgent(chat.model, choose);
  const picker = el("button", { class: "plain picker", title: "Choose an agent", onclick });
  /** @type {Map<Question | Answer, {element: Element, update?: () => void}>} */
  const views = new Map();
  let [following, lastTop] = [true, 0];

  /** @param {string} model */
  function choose(model) {
    chat.model = model;
    if (chat.messages.length) chats.save(chat);
    draw();
    composer.field.focus();
  }

  /**
   * Drops the messages from `at` on, and asks anew.
   * @param {number} at
   * @param {Question[]} question
   */
  function askFrom(at, ...question) {
    if (isRunning(chat)) return;
    chat.messages.splice(at, Infinity, ...question);
    following = true;
    startTurn(chat);
    location.hash = `#/chat/${chat.id}`;
    composer.field.focus();
  }

  /** @param {Question} question */
  function send(question) {
    askFrom(chat.messages.length, question);
  }

  /** @param {string} text */
  function reply(text) {
    send({ role: "user", text, files: [] });
  }

  /**
   * @param {Question | Answer} message
   * @param {number} at
   */
  function viewOf(message, at) {
    const view =
      views.get(message) ??
      (message.role === "user"
        ? { element: questionView(message, (edited) => askFrom(at, edited)) }
        : answerView(chat, message, () => askFrom(at), reply));
    views.set(message, view);
    return view;
  }

  function draw() {
    const agent = directory.find(chat.model);
    fill(
      picker,
      health(Boolean(agent?.up)),
      el("span", {}, agent?.name ?? "Choose an agent"),
      icon("down"),
    );
    composer.field.placeholder = agent ? `Message ${agent.name}` : "Message";
    if (chat.messages.length === 0) fill(log, welcome(agent, send));
  }

  function drawMessages() {
    const shown = chat.messages.map(viewOf);
    const last = shown.at(-1);
    if (last && last.element !== log.lastChild) fill(log, ...shown.map(({ element }) => element));
    last?.update?.();
    log.classList.toggle("running", isRunning(chat));
    composer.setRunning(isRunning(chat));
  }

  scroller.addEventListener("scroll", () => {
    const { scrollHeight, scrollTop, clientHeight } = scroller;
    following =
      scrollHeight - scrollTop - clientHeight < NEAR_END_PX || (following && scrollTop >= lastTop);
    lastTop = scrollTop;
  });
  // Opening a fold is no reason to jump to the end.
  log.addEventListener("click", () => (following &&= isRunning(chat)));
  const growth = new ResizeObserver(() => following && scroller.scrollTo(0, scroller.scrollHeight));
  growth.observe(log);
  signal.addEventListener("abort", () => growth.disconnect());
  directory.addEventListener("change", draw, { signal });
  chats.addEventListener(chat.id, drawMessages, { signal });
  /** @param {KeyboardEvent} event */
  const onEscape = ({ key }) => key === "Escape" && !document.querySelector("dialog") && stop(chat);
  document.addEventListener("keydown", onEscape, { signal });
  draw();
  drawMessages();
  return [picker, el("div", { class: "chat" }, scroller, composer.element)];
}
