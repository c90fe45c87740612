// Puts into words how a turn's session was found.

/** @type {Record<string, string>} */
const SOURCES = {
  new: "New",
  named: "Named by the caller",
  response: "Continued, by an earlier response",
  chat: "Continued, by the chat's id",
  transcript: "Continued, by its transcript",
  fork: "Forked",
};

/** @type {Record<string, string>} */
const FORKS = {
  unknown:
    "no session has had these earlier messages; " +
    "it may have expired. If the client adds and drops context, name the end user or set `transcripts: loose`",
  diverged: "the earlier messages are not the session's latest, as after an edit or a regenerate",
  unsettled: "the session's last turn failed, was stopped, or was still running",
  contested: "two chats may know the id that was named",
};

/** @param {{source?: string | null, fork?: string | null}} turn */
export function howFound({ source, fork }) {
  return source ? SOURCES[source] + (fork ? `: ${FORKS[fork]}` : "") : "";
}
