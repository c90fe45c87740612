// The chats, kept in the browser. IndexedDB has room for attached files; localStorage has not.

/** @typedef {{name: string, url: string}} Attachment Its bytes are in a data URL. */
/** @typedef {{role: "user", text: string, files: Attachment[]}} Question */
/**
 * @typedef {object} Answer
 * @property {"assistant"} role
 * @property {string} model
 * @property {string} text
 * @property {string} progress
 * @property {"running" | "done" | "stopped" | "failed"} state
 * @property {{code: string, message: string}} [error]
 * @property {Need[]} [needs] What the agent waits for.
 * @property {Facts} facts
 */
/** @typedef {{type: "approval" | "reply" | "sign_in", tool?: string, number?: number}} Need */
/**
 * What is known of a turn. Times are in milliseconds.
 * @typedef {object} Facts
 * @property {string} requestId
 * @property {string | null} [session]
 * @property {string | null} [source]
 * @property {string | null} [fork]
 * @property {string | null} [dialect]
 * @property {number} [firstToken]
 * @property {number} [total]
 * @property {import("./hops.js").Hop[]} [hops] The turn itself, then the calls that it led to.
 */
/** @typedef {{id: string, model: string, updated: number, messages: (Question | Answer)[]}} Chat */

const TABLE = "chats";
const TITLE_LENGTH = 80;

/** `crypto.randomUUID` is missing on plain HTTP. */
export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {Chat} chat */
export function titleOf({ messages: [first] }) {
  const file = first.role === "user" ? first.files[0]?.name : "";
  return (first.text.trim() || file).slice(0, TITLE_LENGTH);
}

/**
 * Fires `change` when the list has changed, a chat's id when its messages have, and `fault` when
 * the browser refuses to keep them.
 */
class Chats extends EventTarget {
  /** @type {Chat[]} Newest first. */
  all = [];
  fault = "";
  /** @type {IDBDatabase | undefined} */
  #database;
  /** @type {BroadcastChannel | undefined} */
  #tabs;

  /** @param {string} [person] Each person who signs in has chats of their own. */
  async load(person) {
    const name = person ? `vystak-gateway ${person}` : "vystak-gateway";
    const opening = indexedDB.open(name);
    opening.onupgradeneeded = () => opening.result.createObjectStore(TABLE, { keyPath: "id" });
    this.#database = await this.#result(opening);
    const reading = this.#database?.transaction(TABLE).objectStore(TABLE).getAll();
    this.all = (reading && (await this.#result(reading))) ?? [];
    this.#tabs = new BroadcastChannel(name);
    this.#tabs.onmessage = ({ data }) => this.#takeOver(data);
    this.all.sort((a, b) => b.updated - a.updated);
    for (const message of this.all.flatMap((chat) => chat.messages)) {
      if (message.role === "assistant" && message.state === "running") message.state = "stopped";
    }
  }

  /** @param {Chat} chat */
  save(chat) {
    chat.updated = Date.now();
    this.#write([chat, ...this.all.filter((other) => other !== chat)], (table) => table.put(chat));
    this.#tabs?.postMessage(chat);
  }

  /** @param {Chat} chat */
  remove(chat) {
    this.#write(
      this.all.filter((other) => other !== chat),
      (table) => table.delete(chat.id),
    );
    this.#tabs?.postMessage({ ...chat, messages: [] });
  }

  /** @param {Chat} saved From another tab. With no messages, it was deleted there. */
  #takeOver(saved) {
    const chat = Object.assign(this.all.find(({ id }) => id === saved.id) ?? saved, saved);
    this.all = [chat, ...this.all.filter((other) => other !== chat)];
    this.all = this.all.filter(({ messages }) => messages.length);
    this.dispatchEvent(new Event("change"));
    this.dispatchEvent(new Event(chat.id));
  }

  /**
   * @param {Chat[]} all
   * @param {(table: IDBObjectStore) => void} change
   */
  #write(all, change) {
    this.all = all;
    this.dispatchEvent(new Event("change"));
    const transaction = this.#database?.transaction(TABLE, "readwrite");
    if (!transaction) return;
    transaction.onabort = () => this.#fail(transaction.error);
    change(transaction.objectStore(TABLE));
    transaction.commit();
  }

  /**
   * @template T
   * @param {IDBRequest<T>} request
   * @returns {Promise<T | undefined>}
   */
  #result(request) {
    return new Promise((resolve) => {
      request.onsuccess = () => resolve(request.result);
      request.onerror = () => resolve(void this.#fail(request.error));
    });
  }

  /** @param {DOMException | null} error */
  #fail(error) {
    this.fault = `This browser cannot keep your chats (${error?.name}). They last until the tab closes.`;
    this.dispatchEvent(new Event("fault"));
  }
}

export const chats = new Chats();
