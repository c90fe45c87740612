"""Adapts the kit's requests to an agent behind a gateway. None of its checks is changed."""

import http.server
import json
import os

import httpx
import pytest

IS_V1 = os.environ["KIT_VERSION"] == "1.0"
WEBHOOK_PORT = int(os.environ["WEBHOOK_PORT"])
CARD_PATH = "/.well-known/agent-card.json"


def adapted(params):
    """The 1.0 kit names each scenario in `messageId`, and the gateway passes on only metadata."""
    if isinstance(params.get("message"), dict) and "messageId" in params["message"]:
        scenario = {"tckMessageId": params["message"]["messageId"]}
        params["metadata"] = (params.get("metadata") or {}) | scenario
    for config in (params, params.get("pushNotificationConfig")):
        if isinstance(config, dict) and str(config.get("url")).startswith("https://"):
            config["url"] = f"http://127.0.0.1:{WEBHOOK_PORT}/unused"
    return params


@pytest.fixture(autouse=True, scope="session")
def behind_a_gateway():
    build_request = httpx.Client.build_request

    def build(client, method, url, **options):
        if isinstance(options.get("json"), dict):
            body = options["json"] = json.loads(json.dumps(options["json"]))
            if isinstance(params := body.get("params", body), dict):
                adapted(params)
        request = build_request(client, method, url, **options)
        # The specification has clients say their version, and the kit does not for the card.
        if request.url.path.endswith(CARD_PATH):
            request.headers["A2A-Version"] = "1.0"
        return request

    with pytest.MonkeyPatch.context() as patch:
        if IS_V1:
            patch.setattr(httpx.Client, "build_request", build)
            # It would listen on every interface, at a port that the gateway is not told of.
            patch.setattr(
                "tck.webhook.server.HTTPServer",
                lambda _, handler: http.server.HTTPServer(("127.0.0.1", WEBHOOK_PORT), handler),
            )
        else:
            from tck import agent_card_utils

            # The 0.3 kit looks for the card only at the root of the host.
            join = agent_card_utils.urllib.parse.urljoin
            card_url = os.environ["AGENT_URL"] + CARD_PATH
            patch.setattr(
                "urllib.parse.urljoin",
                lambda base, url, *more: card_url if url == CARD_PATH else join(base, url, *more),
            )
        yield
