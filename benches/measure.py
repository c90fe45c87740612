"""Measures the gateway against nginx, which passes the same A2A calls through untouched."""

import argparse
import asyncio
import json
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

import clients
import mail
import targets
from clients import Run, wrk
from targets import Target

ROUNDS, ROUND_SECONDS = 3, 3
STREAMS = 8000
SESSIONS = 1_000_000
SOAK_MINUTES = 10
BACKLOGS = (10_000, 1_000_000)


def median(runs: list[Run], field: str) -> float:
    return float(statistics.median(getattr(run, field) for run in runs))


def row(name: str, ours: float, theirs: float) -> None:
    print(f"  {name:<30}{ours:>10.2f}{theirs:>10.2f}{ours / theirs:>8.2f}")


def throughput(agent: Target, dir: Path) -> None:
    """The two take turns, so that the machine's noise hits both alike."""
    with targets.gateway(agent, dir) as gateway, targets.nginx(agent, dir) as nginx:
        print(f"{'':<32}{'gateway':>10}{'nginx':>10}{'ratio':>8}")
        row("idle memory, MiB", gateway.memory_mib(), nginx.memory_mib())
        for stream in (False, True):
            for connections in (16, 1):
                runs: tuple[list[Run], list[Run]] = ([], [])
                for _ in range(ROUNDS):
                    for target, results in zip((gateway, nginx), runs, strict=True):
                        clients.check_answer(target, stream)
                        results.append(wrk(target, stream, connections, ROUND_SECONDS))
                        clients.check_answer(target, stream)
                print(f"{'streamed' if stream else 'not streamed'}, connections: {connections}")
                for field in ("cpu_us", "per_second", "p50_ms", "p99_ms"):
                    row(field, median(runs[0], field), median(runs[1], field))
        aloud = wrk(gateway, False, 16, ROUND_SECONDS, " aloud")
        print(f"not streamed, from an agent that reports progress: {aloud.cpu_us:.0f} us of CPU")
        direct = clients.first_token_ms(agent)
        added = [clients.first_token_ms(target) - direct for target in (gateway, nginx)]
        print(f"added time to first token: gateway {added[0]:.2f} ms, nginx {added[1]:.2f} ms")


def streams(agent: Target, dir: Path) -> None:
    for start in (targets.gateway, targets.nginx):
        with start(agent, dir) as target:
            clients.check_answer(target, stream=True)
            before = target.memory_mib()
            after = asyncio.run(clients.memory_with_streams(target, STREAMS))
            print(f"{start.__name__}: {(after - before) * 1024 / STREAMS:.1f} KiB a stream")


def history(agent: Target, dir: Path) -> None:
    with targets.gateway(agent, dir) as gateway:
        short, long = (clients.long_turn_ms(gateway, earlier) for earlier in (200, 2000))
        print(f"200 messages: {short:.2f} ms; 2,000: {long:.2f} ms; ratio {long / short:.1f}")


def sessions(agent: Target, dir: Path) -> None:
    """Short runs on a nearly empty store take turns with runs on the full one."""
    with targets.gateway(agent, dir) as full:
        stored = 0
        while stored < SESSIONS:
            stored += wrk(full, False, 16, 10).requests
        runs: tuple[list[Run], list[Run]] = ([], [])
        for _ in range(5):
            with (
                tempfile.TemporaryDirectory(dir=dir) as empty,
                targets.gateway(agent, Path(empty)) as fresh,
            ):
                runs[1].append(wrk(fresh, False, 16, ROUND_SECONDS))
            runs[0].append(wrk(full, False, 16, ROUND_SECONDS))
        print(f"{f'{stored:,} sessions':<32}{'full':>10}{'fresh':>10}{'ratio':>8}")
        for field in ("cpu_us", "p50_ms"):
            row(field, median(runs[0], field), median(runs[1], field))
        print(
            f"a fresh store goes from 0 to {median(runs[1], 'requests'):,.0f} sessions in its run"
        )
        print(f"peak memory: {full.memory_mib('VmHWM'):.0f} MiB")
    start = time.perf_counter()
    with targets.gateway(agent, dir) as restarted:
        clients.check_answer(restarted, stream=False)
        print(f"first answer after kill -9 and a restart: {time.perf_counter() - start:.2f} s")


def shared(agent: Target, dir: Path) -> None:
    """One NATS server, which shares the second core with the agent and the load."""
    with (
        targets.nats(dir) as nats,
        targets.gateway(agent, dir, "--store", f"nats://127.0.0.1:{nats.port}") as on_nats,
        targets.gateway(agent, dir) as embedded,
    ):
        clients.check_answer(on_nats, stream=False)
        turns = 0
        for connections in (16, 1):
            runs: tuple[list[Run], list[Run]] = ([], [])
            before = nats.cpu_seconds()
            for _ in range(ROUNDS):
                for target, results in zip((on_nats, embedded), runs, strict=True):
                    results.append(wrk(target, False, connections, ROUND_SECONDS))
            print(f"{f'connections: {connections}':<32}{'NATS':>10}{'embedded':>10}{'ratio':>8}")
            for field in ("cpu_us", "per_second", "p50_ms", "p99_ms"):
                row(field, median(runs[0], field), median(runs[1], field))
            turns += (count := sum(run.requests for run in runs[0]))
            print(f"  NATS's own CPU: {(nats.cpu_seconds() - before) / count * 1e6:.0f} us a turn")
        files = dir.glob("jetstream/*/streams/KV_vystak_sessions/msgs/*.blk")
        size = sum(file.stat().st_size for file in files)
        print(f"{turns:,} sessions: {size / turns:.0f} bytes each")
        print(f"NATS's memory: {nats.memory_mib():.0f} MiB")
        times = [clients.long_turn_ms(target, 22) for target in (on_nats, embedded)]
        print(f"a turn that continues its session: {times[0]:.2f} ms, embedded {times[1]:.2f} ms")


def messages(agent: Target, dir: Path) -> None:
    """Sends, then receives and acknowledges as many, behind a short and a long backlog."""
    config = {
        "gateway": {"limits": {"mailbox": 2 * BACKLOGS[-1]}},
        "agents": [{"name": "box", "mailbox": "queue"}],
    }
    (dir / "gateway.json").write_text(json.dumps(config))
    flags = ["--config", str(dir / "gateway.json")]
    with targets.gateway(agent, dir, *flags) as gateway:
        for backlog in BACKLOGS:
            while mail.depth(gateway) < backlog:
                mail.send(gateway, 1 if backlog < 100_000 else 5)
            print(f"from {mail.depth(gateway):,} queued, {gateway.memory_mib():.0f} MiB")
            rounds = [mail.send_and_take(gateway) for _ in range(5)]
            for name, runs in zip(
                ("sent", "received and acknowledged"), zip(*rounds, strict=True), strict=True
            ):
                rate, cpu = (median(list(runs), field) for field in ("per_second", "cpu_us"))
                print(f"  {name}: {rate:,.0f} a second, {cpu:.0f} us of CPU each")
    start = time.perf_counter()
    with targets.gateway(agent, dir, *flags) as restarted:
        print(
            f"{mail.depth(restarted):,} are there {time.perf_counter() - start:.1f} s after kill -9"
        )


def soak(agent: Target, dir: Path) -> None:
    """Half of each minute is streamed. Any error ends the run."""
    with targets.gateway(agent, dir) as gateway:
        turns = 0
        for minute in range(1, SOAK_MINUTES + 1):
            turns += sum(wrk(gateway, stream, 16, 30).requests for stream in (False, True))
            print(f"minute {minute}: {turns:,} turns, {gateway.memory_mib():.0f} MiB")
        clients.check_answer(gateway, stream=True)


def main() -> None:
    parts = {
        part.__name__: part
        for part in (throughput, streams, history, sessions, shared, messages, soak)
    }
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[[], *parts], help="default: all")
    chosen = parser.parse_args().parts or list(parts)
    os.sched_setaffinity(0, {targets.LOAD_CORE})
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for name in chosen:
        print(f"\n== {name}")
        with tempfile.TemporaryDirectory(dir=targets.BINARIES) as dir, targets.agent() as agent:
            parts[name](agent, Path(dir).resolve())


if __name__ == "__main__":
    main()
