"""Compares what the A2A test kit says of an agent alone, and of it behind the gateway."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import SDK03, free_ports, gateway, running, wait_for_port

HERE = Path(__file__).parent
KITS = HERE.parents[1] / "target/tck"
# The kit's other 0.3 tests are for TLS, for sign-in and for the kit itself.
TESTS_03 = [
    "tests/mandatory/jsonrpc",
    "tests/mandatory/protocol",
    "tests/optional/capabilities/test_streaming_methods.py",
]


def run_kit(version, url, endpoint, webhook_port, report, *options):
    """Returns the outcome of each test. The kit's output goes beside the report."""
    target = ["tests/compatibility", "--sut-host", url, "--webhook-host", "127.0.0.1"]
    if version == "0.3":
        target = [*TESTS_03, "--sut-url", endpoint]
    settings = {"KIT_VERSION": version, "AGENT_URL": url, "WEBHOOK_PORT": str(webhook_port)}
    command = [".venv/bin/python", "-B", "-m", "pytest", "-p", "kit_plugin", *target]
    with report.with_suffix(".log").open("w") as log:
        subprocess.run(
            [*command, "-q", "--tb=short", *options, f"--junit-xml={report}"],
            cwd=KITS / version,
            env=os.environ | settings | {"PYTHONPATH": str(HERE)},
            stdout=log,
            stderr=log,
            timeout=900,
        )
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        marks = [mark.tag for mark in case if mark.tag in ("failure", "error", "skipped")]
        outcomes[f"{case.get('classname')}.{case.get('name')}"] = (marks or ["passed"])[0]
    print(f"\n{report.stem}: {dict(Counter(outcomes.values()))}")
    return outcomes


@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_the_gateway_passes_what_the_agent_passes(version, tmp_path):
    port, webhook_port = free_ports(2)
    agent = [sys.executable, HERE / "agent.py"] if version == "1.0" else [*SDK03, "--port"]
    url = f"http://127.0.0.1:{port}"
    config = {"agents": [{"name": "kit", "url": url}]}

    def run_behind_gateway(name, *options):
        with gateway(tmp_path, config) as base:
            url, report = f"{base}/agents/kit", KITS / f"{name}-{version}.xml"
            return run_kit(version, url, f"{url}/a2a", webhook_port, report, *options)

    with running([*agent, str(port)], stderr=subprocess.DEVNULL) as process:
        wait_for_port(port, process)
        alone = run_kit(version, url, url, webhook_port, KITS / f"agent-{version}.xml")
        behind = run_behind_gateway("gateway")
        if version == "1.0":
            config["gateway"] = {"push_allow": [f"http://127.0.0.1:{webhook_port}"]}
            with_push = run_behind_gateway("push", "-k", "test_push_notifications")
            assert set(with_push.values()) == {"passed", "skipped"}
    passed = [name for name, outcome in alone.items() if outcome == "passed"]
    assert passed
    assert [name for name in passed if behind[name] != "passed"] == []
