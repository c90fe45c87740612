"""The gateway's AWS signatures against botocore's, for an agent at an AgentCore address."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import openai
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from conftest import gateway

ARN = "arn:aws:bedrock-agentcore:us-east-1:000000000000:runtime/my_agent-1"
PATH = f"/runtimes/{quote(ARN, safe='')}/invocations/"
SESSION = "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id"
CREDENTIALS = Credentials("TESTKEYID", "test/secret+key", "test-session-token")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"name": "aws", "url": "http://localhost:9000/", "protocolVersion": "0.3.0"})

    def do_POST(self):
        posts = sum(method == "POST" for method, *_ in self.server.seen)
        state = "completed" if posts % 2 else "working"
        message = {"role": "agent", "parts": [{"text": "Hello"}]}
        status = {"state": state, "message": message}
        self.answer({"result": {"id": "t", "kind": "task", "status": status}})

    def answer(self, reply):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.command, self.path, self.headers, body))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def botocores_signature(method, path, headers, body):
    signed = headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    assert {"host", "x-amz-date", "x-amz-security-token", SESSION.lower()} <= set(signed)
    request = AWSRequest(method, f"http://{headers['host']}{path}", data=body)
    auth = SigV4Auth(CREDENTIALS, "bedrock-agentcore", "us-east-1")
    assert auth.payload(request) == headers["x-amz-content-sha256"]
    for name in signed:
        request.headers[name] = headers[name]
    request.context["timestamp"] = headers["x-amz-date"]
    return auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)


@pytest.mark.parametrize("source", ["variables", "file"])
def test_every_request_is_signed_and_a_chat_keeps_its_runtime_session(
    source, tmp_path, monkeypatch
):
    names = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"]
    values = dict(zip(names, CREDENTIALS.get_frozen_credentials(), strict=False))
    for name, value in values.items():
        monkeypatch.delenv(name.upper(), raising=False)
        if source == "variables":
            monkeypatch.setenv(name.upper(), value)
    lines = [f"{name} = {value}" for name, value in values.items() if source == "file"]
    (tmp_path / "credentials").write_text("\n".join(["[default]", *lines]))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        agent = {
            "name": "a",
            "url": f"http://127.0.0.1:{server.server_port}{PATH}?qualifier=DEFAULT",
            "aws_sigv4": {"service": "bedrock-agentcore", "region": "us-east-1"},
            "headers": {SESSION: "{context_id}"},
        }
        with gateway(tmp_path, {"agents": [agent]}) as url:
            client = openai.OpenAI(base_url=url + "/v1", api_key="-", max_retries=0)
            messages = []
            for text in ["Grüße", "Again"]:
                messages.append({"role": "user", "content": text})
                reply = client.chat.completions.create(model="a", messages=messages)
                messages.append({"role": "assistant", "content": reply.choices[0].message.content})
        server.shutdown()

    for request in server.seen:
        assert request[2]["authorization"].endswith(f"Signature={botocores_signature(*request)}")
    posts = [request for request in server.seen if request[0] == "POST"]
    assert len(posts) == 4 and {path for _, path, _, _ in posts} == {PATH + "?qualifier=DEFAULT"}
    [session] = {headers[SESSION] for _, _, headers, _ in posts}
    assert len(session) >= 33
