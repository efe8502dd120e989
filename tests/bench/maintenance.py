"""The row that crashes, lists and upgrades a server with tens of thousands of clients."""

import contextlib
import json
import re
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Callable

from harness import PENSTOCK, SERVER_INNER, Daemon, Kind, Lab

from .before import NOW
from .generator import CROWD, ROUTE_TO_SOURCES, Generator
from .results import BEFORE, Bench

BUSY_CLIENTS, ECHOES_A_SECOND = 100, 20
PATIENCE_SECONDS = 150


def _wait(generator: Generator, done: Callable[[Any], object]) -> Any:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not done(gaps := generator.ask("gaps")):
        assert time.monotonic() < deadline, f"the clients did not come back: {gaps}"
        time.sleep(0.1)
    return gaps


def _start_echoes(generator: Generator, clients: int) -> None:
    busy = min(BUSY_CLIENTS, clients)
    generator.ask(f"echo to={SERVER_INNER} clients={busy} rate={busy * ECHOES_A_SECOND}")
    _wait(generator, lambda gaps: gaps["answers"] >= busy * ECHOES_A_SECOND / 2)


def _end_echoes(generator: Generator) -> Any:
    time.sleep(1.2)  # by when a client that is not back counts as silent
    gaps = _wait(generator, lambda gaps: gaps["silent"] <= gaps["failed"])
    generator.ask("echo rate=0")
    return gaps


def _ctl(server: Daemon, *arguments: str) -> "subprocess.Popen[bytes]":
    """Each build has its own."""
    program = Path(server.kind.path).with_name("penstockctl")
    return subprocess.Popen([program, "--pid", str(server.pid), *arguments], stdout=subprocess.PIPE)


def _peak_bytes(pid: int) -> int:
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def _crash(bench: Bench, subject: str, server: Daemon, generator: Generator, clients: int) -> None:
    _start_echoes(generator, clients)
    start = time.monotonic()
    server.kill_child("dataplane")
    _wait(generator, lambda gaps: gaps["new_keys"] + gaps["failed"] >= clients)
    work = f"Dataplane crash, {clients:,} clients"
    bench.add(f"{work}: the last is back", subject, "s", time.monotonic() - start)
    gaps = _end_echoes(generator)
    bench.add(f"{work}: longest gap of a busy one", subject, "s", gaps["longest_gap"])
    bench.add(f"{work}: sessions lost", subject, "clients", gaps["failed"])


def _status(bench: Bench, subject: str, server: Daemon, clients: int) -> None:
    Path(f"/proc/{server.pid}/clear_refs").write_text("5")
    resident, peak, parts = _peak_bytes(server.pid), 0, []
    start = time.monotonic()
    with _ctl(server, "status", "--json") as tool:
        assert tool.stdout
        while part := tool.stdout.read(65536):
            parts.append(part)
            with contextlib.suppress(OSError):
                peak = max(peak, _peak_bytes(tool.pid))
    work = f"status --json, {clients:,} clients"
    bench.add(f"{work}: time", subject, "s", time.monotonic() - start)
    bench.add(f"{work}: memory of penstockctl", subject, "MB", peak / 1e6)
    bench.add(f"{work}: memory gained by the daemon", subject, "MB",
              max(_peak_bytes(server.pid) - resident, 0) / 1e6)
    assert len(json.loads(b"".join(parts))["clients"]) > 0.9 * clients, "the list is not whole"


def _upgrade(bench: Bench, subject: str, server: Daemon, generator: Generator,
             clients: int) -> None:
    _start_echoes(generator, clients)
    start = time.monotonic()
    with _ctl(server, "upgrade") as tool:
        tool.communicate()
    assert tool.returncode == 0, "the upgrade failed"
    work = f"Upgrade, {clients:,} clients"
    bench.add(f"{work}: the command", subject, "s", time.monotonic() - start)
    gaps = _end_echoes(generator)
    assert subject == BEFORE or not gaps["refused"] + gaps["new_keys"], f"clients noticed: {gaps}"
    bench.add(f"{work}: longest gap", subject, "s", gaps["longest_gap"])


def maintenance(bench: Bench, lab: Lab) -> None:
    """a dataplane crash with twice --clients; the status and an upgrade with thrice as many"""
    builds = {BEFORE: Kind("before", bench.before, True)} if bench.before else {}
    crashed, upgraded = (min(times * bench.clients, 60000) for times in (2, 3))
    for subject, kind in (builds | {NOW: PENSTOCK}).items():
        host, far = lab.pair()
        host.ip(ROUTE_TO_SOURCES)
        server = lab.server(kind, host, CROWD)
        with Generator.on_veth(lab, far) as generator:
            generator.connect(crashed)
            _crash(bench, subject, server, generator, crashed)
            generator.ask(f"connect clients={upgraded} seconds=240")
            _status(bench, subject, server, upgraded)
            _upgrade(bench, subject, server, generator, upgraded)
        server.stop(signal.SIGKILL)
    bench.target(f"Upgrade, {upgraded:,} clients: longest gap", NOW, 1, at_most=True)
    bench.target(f"Dataplane crash, {crashed:,} clients: the last is back", NOW, 0.5, over=BEFORE,
                 at_most=True)
