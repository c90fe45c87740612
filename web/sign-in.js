// Signs in at an OpenID Connect issuer, by the authorization code flow with PKCE.

import { storeKey } from "./api.js";
import { fetchTokens } from "./tokens.js";

/**
 * @typedef {object} Issuer Its endpoints are null while the gateway cannot reach it.
 * @property {string} name
 * @property {string} client_id
 * @property {string} scope
 * @property {string} audience
 * @property {string | null} authorization_endpoint
 * @property {string | null} token_endpoint
 */

const ATTEMPT = "vystak-gateway.sign-in";
const redirect_uri = location.origin + location.pathname;

/** @param {Uint8Array} bytes */
function base64url(bytes) {
  const digits = btoa(String.fromCharCode(...bytes));
  return digits.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

const randomText = () => base64url(crypto.getRandomValues(new Uint8Array(32)));

/**
 * Leaves the page for the issuer's.
 * @param {Issuer} issuer
 */
export async function startSignIn(issuer) {
  const { name, client_id, scope, audience, authorization_endpoint } = issuer;
  if (!isSecureContext) throw new Error("Signing in needs the console to be opened by https.");
  if (!authorization_endpoint) throw new Error(`The gateway cannot reach ${name}. Try again.`);
  const [state, verifier] = [randomText(), randomText()];
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ issuer, state, verifier, hash: location.hash }));
  const url = new URL(authorization_endpoint);
  const request = { response_type: "code", client_id, redirect_uri, scope, audience, state };
  const proof = {
    code_challenge: base64url(new Uint8Array(digest)),
    code_challenge_method: "S256",
  };
  for (const [key, value] of Object.entries({ ...request, ...proof })) {
    url.searchParams.set(key, value);
  }
  location.assign(url);
}

/** If the issuer has just sent the browser back, gets the tokens. Returns why that has failed. */
export async function finishSignIn() {
  const reply = new URLSearchParams(location.search);
  if (!reply.has("state")) return "";
  const attempt = JSON.parse(sessionStorage.getItem(ATTEMPT) ?? "null");
  sessionStorage.removeItem(ATTEMPT);
  history.replaceState(null, "", location.pathname + (attempt?.hash ?? ""));
  try {
    if (attempt?.state !== reply.get("state")) throw new Error("it was not started in this tab");
    const code = reply.get("code");
    if (!code) throw new Error(reply.get("error_description") ?? reply.get("error") ?? "no code");
    const grant = { grant_type: "authorization_code", code, redirect_uri };
    await fetchTokens(attempt.issuer, { ...grant, code_verifier: attempt.verifier });
    storeKey(null);
    return "";
  } catch (error) {
    return `Signing in has failed: ${error instanceof Error ? error.message : error}`;
  }
}
