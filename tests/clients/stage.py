"""What both test files need: where the clients are, and an agent that records its turns."""

import contextlib
import json
from pathlib import Path

from conftest import free_ports, running, wait_for_port

HERE = Path(__file__).parent
TARGET = HERE.parents[1] / "target"
INSTALLED = TARGET / "clients"


class Agent:
    def __init__(self, name, port, file):
        self.entry = {"name": name, "url": f"http://127.0.0.1:{port}"}
        self.file = file
        self.forget()

    def forget(self):
        self.file.write_text("")

    def turns(self):
        return [json.loads(line) for line in self.file.read_text().splitlines()]

    def one_session(self, count):
        """Gives the turns, once it is sure that there were so many and that none forked."""
        turns = self.turns()
        assert [turn["session"] for turn in turns] == [turns[0]["session"]] * count
        return turns


@contextlib.contextmanager
def recorder(name, folder):
    [port] = free_ports(1)
    agent = Agent(name, port, folder / f"{name}.jsonl")
    python = TARGET / "interop/main/bin/python"
    with running([python, "-B", HERE / "agent.py", str(port), agent.file]) as process:
        wait_for_port(port, process)
        yield agent
