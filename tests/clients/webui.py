"""Starts Open WebUI on loopback, and works it as a person would."""

import contextlib
import json
import os
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from conftest import free_ports, running, wait_for_port
from playwright.sync_api import expect
from stage import INSTALLED

OFFLINE = {
    "OFFLINE_MODE": "true",
    "ANONYMIZED_TELEMETRY": "false",
    "SCARF_NO_ANALYTICS": "true",
    "ENABLE_VERSION_UPDATE_CHECK": "false",
    "ENABLE_COMMUNITY_SHARING": "false",
    "ENABLE_OLLAMA_API": "false",
}


class Embeddings(BaseHTTPRequestHandler):
    """All texts are close to each other, so every search finds everything."""

    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        data = [{"embedding": [1.0, 0.5]} for _ in ([texts] if isinstance(texts, str) else texts)]
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def open_webui(folder, base_url, **settings):
    [port] = free_ports(1)
    command = [INSTALLED / "open-webui/bin/open-webui", "serve", "--host", "127.0.0.1"]
    with (
        serving(ThreadingHTTPServer(("127.0.0.1", 0), Embeddings)) as embeddings,
        (folder / "open-webui.log").open("w") as log,
    ):
        environment = {
            **os.environ,
            **OFFLINE,
            "OPENAI_API_BASE_URL": base_url,
            "OPENAI_API_KEY": "unused",
            "BYPASS_MODEL_ACCESS_CONTROL": "true",
            "DATA_DIR": str(folder),
            "WEBUI_SECRET_KEY": "only-for-tests-only-for-tests-1234",
            "RAG_EMBEDDING_ENGINE": "openai",
            "RAG_OPENAI_API_BASE_URL": embeddings,
            "RAG_OPENAI_API_KEY": "unused",
            **settings,
        }
        options = {"env": environment, "cwd": folder, "stdout": log, "stderr": log}
        with running([*command, "--port", str(port)], **options) as process:
            wait_for_port(port, process)
            yield f"http://127.0.0.1:{port}"


class User:
    """A new account in a browser of its own. The first account is the administrator's."""

    def __init__(self, browser, url, admin=None):
        self.api = httpx.Client(base_url=f"{url}/api/v1", timeout=60, trust_env=False)
        account = {"name": "Ada", "email": f"{uuid.uuid4()}@example.com", "password": "for-tests"}
        if admin:
            made = admin.post("/auths/add", role="user", **account)
        else:
            made = self.post("/auths/signup", **account)
        self.api.headers["authorization"] = f"Bearer {made['token']}"
        self.page = browser.new_page(base_url=url)
        self.page.add_init_script(f"localStorage.token = {made['token']!r}")
        self.log = self.page.get_by_role("log")

    def post(self, path, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).last

    def set_headers(self, headers):
        self.page.goto("/")
        self.page.get_by_role("button", name="Okay").click()
        self.page.goto("/admin/settings/connections")
        self.button("Configure").click()
        self.button("Advanced").click()
        self.page.get_by_placeholder("Enter additional headers").fill(headers)
        with self.page.expect_response("**/openai/config/update"):
            self.button("Save").click()

    def open_chat(self, *agents):
        self.page.goto("/?models=" + ",".join(f"vystak/{agent}" for agent in agents))
        self.page.get_by_role("button", name=f"Selected model: {agents[0]}").wait_for()

    def attach(self, name, media_type, content):
        file = {"name": name, "mimeType": media_type, "buffer": content}
        with self.page.expect_response("**/api/v1/files/**"):
            self.page.locator("input[type=file][multiple]").set_input_files(file)
        expect(self.page.locator("form [class*=spinner]")).to_have_count(0)

    @contextlib.contextmanager
    def answered(self):
        """Waits for the request, and then for the end of all that Open WebUI does for it."""
        with self.page.expect_response("**/api/chat/completions") as sent:
            yield
        tasks = self.api.base_url.join(f"/api/tasks/chat/{sent.value.json()['chat_id']}")
        for _ in range(300):
            self.page.wait_for_timeout(200)
            if not self.api.get(tasks).json()["task_ids"]:
                break
        expect(self.button("Voice mode")).to_be_visible()

    def say(self, *texts):
        for text in texts:
            self.page.locator("#chat-input").fill(text)
            with self.answered():
                self.button("Send message").click()

    def regenerate(self, how):
        self.button("Regenerate").click()
        with self.answered():
            self.button(how).click()
