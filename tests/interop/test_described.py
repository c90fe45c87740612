"""Real requests and replies against /openapi.json, and the example files against their schema."""

import json

import httpx
import jsonschema
import pytest
import yaml
from conftest import HERE, gateway

ROOT = HERE.parent.parent
SCHEMA = json.loads((ROOT / "docs/config.schema.json").read_text())
EXAMPLES = [path for path in (ROOT / "config").glob("*.yaml") if "manifest" not in path.name]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example_fits_the_schema(path):
    jsonschema.validate(yaml.safe_load(path.read_text()), SCHEMA)


@pytest.mark.parametrize("wrong", [{"listn": 1}, {"limits": {"messages": 0}}, {"keys": [{}]}])
def test_a_mistake_does_not(wrong):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"gateway": wrong}, SCHEMA)


def test_requests_and_replies_fit_the_description(peer_urls, tmp_path):
    agents = [{"name": "a", "url": peer_urls["sdk1"]}, {"name": "box", "mailbox": "queue"}]
    with gateway(tmp_path, {"agents": agents}) as url, httpx.Client(base_url=url) as http:
        api = http.get("/openapi.json").json()

        def fits(value, described):
            schema = described["content"]["application/json"]["schema"]
            jsonschema.validate(value, {**schema, "components": api["components"]})

        def call(method, path, body=None, status=200, query=None, **names):
            operation = api["paths"][path][method]
            reply = http.request(method, path.format(**names), json=body, params=query)
            assert reply.status_code == status, reply.text
            if body:
                fits(body, operation["requestBody"])
            error = api["components"]["responses"]["Error"]
            fits(reply.json(), operation["responses"].get(str(status), error))
            return reply.json()

        messages = [{"role": "user", "content": "both"}]
        call("post", "/v1/chat/completions", {"model": "a", "messages": messages})
        call("post", "/v1/chat/completions", {"model": "none", "messages": messages}, 404)
        call("post", "/v1/completions", {"model": "a", "prompt": "hi"})
        talk = call("post", "/v1/conversations", {"metadata": {}})["id"]
        asked = {"model": "a", "input": "hi", "conversation": talk}
        response = call("post", "/v1/responses", asked)["id"]
        call("get", "/v1/responses/{id}/input_items", id=response)
        call("get", "/v1/conversations/{id}/items", id=talk)
        call("get", "/agents/{name}/.well-known/agent.json", name="a")
        for path in ["/v1/models", "/v1/routes", "/health", "/ready"]:
            call("get", path)

        call("post", "/v1/messages", {"to": "broadcast", "body": 1}, 202)
        (got,) = call("get", "/v1/messages", query={"agent": "box"})["data"]
        call("post", "/v1/messages/{id}/{action}", {"body": 2}, id=got["id"], action="reply")
        call("get", "/v1/messages/{id}", id=got["id"])
