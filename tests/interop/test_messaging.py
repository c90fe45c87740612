"""The shell agent of docs/messaging.md, as it stands there."""

import os
import re
import signal
import subprocess

import openai
from conftest import HERE, gateway

SCRIPT = re.search(r"```sh\n(.*?)```", (HERE / "../../docs/messaging.md").read_text(), re.S)[1]
CONFIG = {
    "gateway": {
        "keys": [{"name": "u", "key": "u"}, {"name": "s", "key": "s", "acts_as": "shouter"}]
    },
    "agents": [{"name": "shouter", "mailbox": "queue"}],
}


def test_a_curl_loop_is_a_model(tmp_path):
    with gateway(tmp_path, CONFIG) as url:
        environment = {**os.environ, "GATEWAY": url, "SHOUTER_KEY": "s"}
        with subprocess.Popen(["sh", "-c", SCRIPT], env=environment, process_group=0) as agent:
            try:
                client = openai.OpenAI(base_url=f"{url}/v1", api_key="u", timeout=60)
                for text in ['it\'s "quoted"', "two\nlines \\n"]:
                    reply = client.responses.create(model="vystak/shouter", input=text)
                    assert reply.output_text == text.upper()
            finally:
                os.killpg(agent.pid, signal.SIGKILL)
