"""Runs the Node clients' tests against the same gateway."""

import os
import subprocess

import pytest
from conftest import HERE


@pytest.mark.parametrize("file", sorted(path.name for path in HERE.glob("*.test.js")))
def test_node_clients(base_url, file):
    environment = {**os.environ, "OPENAI_BASE_URL": base_url, "OPENAI_API_KEY": "unused"}
    subprocess.run(["node", "--test", file], cwd=HERE, env=environment, check=True, timeout=300)
