// A real OpenID Connect server, with one public client for the console.

import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

import Provider from "oidc-provider";

export const AUDIENCE = "vystak-gateway";
const RESOURCE = "urn:vystak-gateway";

/** Asks only for a name. The package's own pages would load a font from the internet. */
async function signInPage(provider, request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end('<form method="post"><input name="name" aria-label="Name"></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("name");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope("openid");
  grant.addResourceScope(RESOURCE, "");
  const consent = { grantId: await grant.save() };
  const result = accountId ? { login: { accountId }, consent } : { error: "access_denied" };
  await provider.interactionFinished(request, response, result);
}

/** It answers once `serve` has been told the console's address. Those named `ops…` are in `ops`. */
export async function startIssuer() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  const [waiting, grants] = [[], []];
  server.on("request", (...call) => waiting.push(call));

  function serve(consoleUrl) {
    const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
    const provider = new Provider(url, {
      clients: [
        {
          client_id: "console",
          token_endpoint_auth_method: "none",
          grant_types: ["authorization_code", "refresh_token"],
          redirect_uris: [`${consoleUrl}/`],
        },
      ],
      jwks: { keys: [privateKey.export({ format: "jwk" })] },
      cookies: { keys: ["only for tests"] },
      clientBasedCORS: (_, origin) => origin === consoleUrl,
      findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub }) }),
      issueRefreshToken: () => true,
      extraTokenClaims: (_, { accountId }) => ({
        groups: [accountId.startsWith("ops") ? "ops" : "all"],
      }),
      features: {
        devInteractions: { enabled: false },
        resourceIndicators: {
          defaultResource: () => RESOURCE,
          useGrantedResource: () => true,
          getResourceServerInfo: () => ({
            scope: "",
            audience: AUDIENCE,
            accessTokenFormat: "jwt",
            accessTokenTTL: 3,
          }),
        },
      },
    });
    provider.on("grant.success", ({ oidc }) => grants.push(oidc.params.grant_type));
    const callback = provider.callback();
    const handle = (request, response) =>
      request.url.startsWith("/interaction/")
        ? signInPage(provider, request, response)
        : callback(request, response);
    server.removeAllListeners("request").on("request", handle);
    for (const call of waiting) handle(...call);
  }

  return { url, grants, serve, stop: () => server.close().closeAllConnections() };
}
