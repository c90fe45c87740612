// The agents that the user may see, kept fresh for every view.

import { ApiError, ask } from "./api.js";

/**
 * @typedef {object} Agent
 * @property {string} name
 * @property {string | null} model Set if the user may chat with it.
 * @property {string | null} description
 * @property {string | null} dialect
 * @property {boolean} up
 * @property {{name: string, description: string, examples: string[]}[]} skills
 * @property {string[]} subagents
 * @property {{address: string | null, fault: string | null, since: number | null}[]} replicas
 * @property {unknown} card
 */

/** Fires `change` when any of it has changed. */
class Directory extends EventTarget {
  /** @type {Agent[]} */
  agents = [];
  /** @type {string | null} The name of the user's key. */
  key = null;
  /** @type {{id: string, name: string} | null} Set once the user has signed in at an issuer. */
  person = null;
  admin = false;
  /** @type {ApiError | null} Why the last refresh failed. */
  error = null;
  #last = "";

  async refresh() {
    const next = await ask("agents").then(
      (listed) => ({ ...listed, error: null }),
      (error) => ({ error: ApiError.of(error) }),
    );
    const summary = JSON.stringify(next);
    if (summary === this.#last) return;
    this.#last = summary;
    Object.assign(this, next, this.#isRefused(next.error) && { agents: [], key: null });
    this.dispatchEvent(new Event("change"));
  }

  /** @param {ApiError | null} error */
  #isRefused(error) {
    return error?.code === "invalid_api_key";
  }

  get needsKey() {
    return this.#isRefused(this.error);
  }

  get models() {
    return this.agents.filter((agent) => agent.model);
  }

  /** @param {string | undefined} model */
  find(model) {
    return this.models.find((agent) => agent.model === model);
  }
}

export const directory = new Directory();
