// The signed-in person's tokens. They last as long as the tab.

/** @typedef {{token_endpoint: string, client_id: string}} Client */
/** @typedef {{client: Client, access: string, refresh?: string, renewAt: number}} Tokens */

const TOKENS = "vystak-gateway.tokens";
const RENEW_AT_FRACTION = 0.8;
const REQUEST_TIMEOUT_MS = 10_000;

/** @type {Promise<void> | undefined} A refresh token may be good for one use only. */
let renewing;

/** @returns {Tokens | null} */
const stored = () => JSON.parse(sessionStorage.getItem(TOKENS) ?? "null");

export function forgetTokens() {
  sessionStorage.removeItem(TOKENS);
}

/**
 * @param {Client} client
 * @param {Record<string, string>} grant
 */
export async function fetchTokens({ token_endpoint, client_id }, grant) {
  const response = await fetch(token_endpoint, {
    method: "POST",
    body: new URLSearchParams({ client_id, ...grant }),
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  });
  const reply = await response.json();
  if (!reply.access_token) throw new Error(reply.error_description ?? reply.error);
  /** @type {Tokens} */
  const tokens = {
    client: { token_endpoint, client_id },
    access: reply.access_token,
    refresh: reply.refresh_token ?? grant.refresh_token,
    renewAt: Date.now() + (reply.expires_in ?? 300) * 1000 * RENEW_AT_FRACTION,
  };
  sessionStorage.setItem(TOKENS, JSON.stringify(tokens));
}

export async function accessToken() {
  const tokens = stored();
  if (tokens?.refresh && Date.now() > tokens.renewAt) {
    const grant = { grant_type: "refresh_token", refresh_token: tokens.refresh };
    // If this fails, the old token serves until the gateway refuses it.
    renewing ??= fetchTokens(tokens.client, grant)
      .catch(() => {})
      .finally(() => (renewing = undefined));
    await renewing;
  }
  return stored()?.access ?? null;
}
