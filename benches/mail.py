"""The load for the broker: senders and consumers of the mailbox `box`, under wrk."""

import re
import subprocess
from pathlib import Path

from clients import Run, connect, settled_cpu_seconds
from targets import Target


def depth(target: Target) -> int:
    connection = connect(target)
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    return int(re.findall(r'mailbox_depth{mailbox="agent:box"} (\d+)', text)[0])


def run(target: Target, seconds: int, *arguments: str) -> Run:
    """Counts messages by how the mailbox's depth has changed, and not by requests."""
    script, url = Path(__file__).with_name("mail.lua"), f"http://127.0.0.1:{target.port}"
    cpu, before = target.cpu_seconds(), depth(target)
    options = ["-t1", "-c16", f"-d{seconds}s", "--timeout", "10s", "-s", str(script)]
    output = subprocess.check_output(["wrk", *options, url, "--", *arguments])
    cpu = settled_cpu_seconds(target) - cpu
    count = abs(depth(target) - before)
    micros, errors, p50, p99 = map(int, output.splitlines()[-1].split())
    if errors:
        raise SystemExit(f"{errors} requests failed")
    return Run(count, count / micros * 1e6, cpu / count * 1e6, p50 / 1000, p99 / 1000)
