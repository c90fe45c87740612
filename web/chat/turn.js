// Runs a turn through the public API. It goes on while the user looks at something else.

import { ApiError, ask, send, throwIfFailed } from "../api.js";
import { directory } from "../directory.js";
import { chats, newId } from "./chats.js";

/** @import { Answer, Chat, Question } from "./chats.js" */

export const CHAT_ROUTE = "v1/chat/completions";

/** @type {Map<Chat, AbortController>} */
const running = new Map();

/** @param {Chat} chat */
export const isRunning = (chat) => running.has(chat);
/** @param {Chat} chat */
export const stop = (chat) => running.get(chat)?.abort();

/** @param {Question | Answer} message */
function content(message) {
  if (message.role === "assistant" || message.files.length === 0) return message.text;
  const files = message.files.map(({ name, url }) => ({
    type: "file",
    file: { filename: name, file_data: url },
  }));
  return [...files, { type: "text", text: message.text }];
}

/**
 * The request that an answer is the reply to.
 * @param {Chat} chat
 * @param {Answer} answer
 */
export function requestFor(chat, answer) {
  const earlier = chat.messages.slice(0, chat.messages.indexOf(answer));
  const said = earlier.filter((message) => message.role === "user" || message.text);
  const messages = said.map((message) => ({ role: message.role, content: content(message) }));
  return { model: answer.model, stream: true, messages };
}

/**
 * The JSON of each frame. The gateway writes a frame as one `data:` line.
 * @param {NonNullable<Response["body"]>} body
 */
async function* frames(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      yield JSON.parse(line.slice("data: ".length));
    }
  }
  throw new ApiError("cut_off", "The connection closed before the answer was complete.");
}

/**
 * Asks the chat's agent to answer its last message.
 * @param {Chat} chat
 */
export async function startTurn(chat) {
  /** @type {Answer} */
  const answer = {
    role: "assistant",
    model: chat.model,
    text: "",
    progress: "",
    state: "running",
    facts: { requestId: newId() },
  };
  const [controller, start, { facts }] = [new AbortController(), performance.now(), answer];
  const changed = () => chats.dispatchEvent(new Event(chat.id));
  const save = () => chats.all.includes(chat) && chats.save(chat);
  chat.messages.push(answer);
  running.set(chat, controller);
  chats.save(chat);
  changed();
  try {
    const headers = { "x-chat-id": chat.id, "x-request-id": facts.requestId };
    const body = requestFor(chat, answer);
    const response = await send(CHAT_ROUTE, { body, headers, signal: controller.signal });
    facts.session = response.headers.get("x-session-id");
    facts.source = response.headers.get("x-session-source");
    await throwIfFailed(response);
    for await (const { error, choices, needs } of response.body ? frames(response.body) : []) {
      if (error) throw new ApiError(error.code, error.message);
      answer.needs = needs;
      answer.text += choices[0]?.delta.content ?? "";
      answer.progress += choices[0]?.delta.reasoning_content ?? "";
      if (answer.text || answer.progress) facts.firstToken ??= performance.now() - start;
      changed();
    }
    answer.state = "done";
  } catch (error) {
    const { code, message } = ApiError.of(error);
    answer.state = controller.signal.aborted ? "stopped" : "failed";
    if (answer.state === "failed") answer.error = { code, message };
  }
  facts.total = performance.now() - start;
  running.delete(chat);
  save();
  changed();

  const lookUp = ask(`turns/${facts.requestId}`).catch(() => []);
  const [hops] = await Promise.all([lookUp, directory.refresh()]);
  facts.fork = hops[0]?.fork;
  facts.hops = hops;
  facts.dialect = directory.find(answer.model)?.dialect;
  save();
  changed();
}
