"""Builds a copy of the gateway with every mutant in it, and runs the history checks on each."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from mutations import MUTANTS, Mutant
from tally import Check

HOME = Path("target/mutants")
COPY, BINARY = HOME / "source", HOME / "debug/vystak-gateway"
SOURCES = "Cargo.toml", "Cargo.lock", "src", "web", "benches"


def mutated_files() -> dict[Path, str]:
    if unproven := set(Check) - {mutant.check for mutant in MUTANTS}:
        sys.exit(f"These checks have no mutant: {', '.join(sorted(unproven))}")
    files: dict[Path, str] = {}
    for mutant in MUTANTS:
        switch = f'std::env::var("MUTANT").is_ok_and(|name| name == "{mutant.name}")'
        for edit in mutant.edits:
            path = Path("src", edit.file)
            text = files.get(path) or path.read_text()
            if (count := text.count(edit.old)) != 1:
                sys.exit(f"{mutant.name}: `{edit.old}` is in {path} {count} times, and not once")
            files[path] = text.replace(edit.old, edit.new.replace("BROKEN", switch))
    return files


def build(files: dict[Path, str]) -> None:
    shutil.rmtree(COPY, ignore_errors=True)
    COPY.mkdir(parents=True)
    subprocess.run(["cp", "-R", *SOURCES, COPY], check=True)
    for path, text in files.items():
        (COPY / path).write_text(text)
    # A target directory of its own, so that no mutant can replace the real binary.
    manifest = ["--manifest-path", f"{COPY}/Cargo.toml", "--target-dir", str(HOME)]
    subprocess.run(["cargo", "build", "--locked", *manifest], check=True)


def run(name: str, flags: list[str]) -> tuple[bool, dict[str, int]]:
    """Whether the run passed, and its violations."""
    logs = HOME / "logs" / name
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    env = os.environ | {"GATEWAY_BINARY": str(BINARY), "MUTANT": name}
    with (logs / "output.log").open("w") as output:
        argv = ["tests/history/run", "--logs", str(logs), *flags]
        passed = subprocess.run(argv, env=env, stdout=output, stderr=output).returncode == 0
    counts = logs / "violations.json"
    return passed, json.loads(counts.read_text()) if counts.exists() else {}


def is_caught(mutant: Mutant) -> bool:
    flags = ["--stop-at", mutant.check, "--faults", str(mutant.faults)]
    if mutant.check is Check.LOST_MESSAGE:
        # This check alone waits for the end of the run.
        flags += ["--turns", "0", "--drain", "10"]
    else:
        flags += ["--turns", "5000", "--seconds", "90"]
    passed, violations = run(mutant.name, flags)
    caught = not passed and mutant.check in violations
    found = ", ".join(f"{count} {check}" for check, count in violations.items())
    verdict = "caught" if caught else "MISSED"
    print(f"{mutant.name:28} {verdict} by {mutant.check:18} {found}", flush=True)
    return caught


def main() -> bool:
    parser = argparse.ArgumentParser("mutants", description=__doc__)
    parser.add_argument("names", nargs="*", help="run only these mutants")
    parser.add_argument("--check", action="store_true", help="only see that each edit applies")
    parser.add_argument("--no-build", action="store_true", help="use the last build")
    args = parser.parse_args()
    if unknown := set(args.names) - {mutant.name for mutant in MUTANTS}:
        parser.error(f"no such mutant: {', '.join(unknown)}")
    files = mutated_files()
    if args.check:
        print(f"All {len(MUTANTS)} mutants apply.")
        return True
    if not args.no_build:
        build(files)
    # What the mutants show means nothing if the same build fails without them.
    if not args.names and not run("none", ["--faults", "0", "--turns", "0"])[0]:
        sys.exit(f"The build fails with no mutant switched on. See {HOME}/logs/none.")
    chosen = [mutant for mutant in MUTANTS if mutant.name in args.names or not args.names]
    return all([is_caught(mutant) for mutant in chosen])


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
