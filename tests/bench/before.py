"""The rows that set this build beside an earlier one, which is named by --before."""

import contextlib
import os
import signal
import time
from functools import partial
from typing import Iterator

from harness import PENSTOCK, Daemon, Kind, Lab, Roles

from . import packets, tunnels
from .generator import CROWD, ROUTE_TO_SOURCES, Generator
from .results import BEFORE, Bench
from .usage import cpu_seconds

NOW = "this build"
IDLE_SECONDS = 20  # one round of keepalives


def _builds(bench: Bench) -> dict[str, Kind]:
    if not bench.before:
        bench.note("Skipped the earlier build: give its folder with --before.")
        return {}
    return {**bench.earlier(), NOW: PENSTOCK}


def before_stream(bench: Bench, lab: Lab) -> None:
    """one TCP stream by AF_XDP, sockets and DPDK, beside --before"""
    builds = {subject: Roles(kind, kind) for subject, kind in _builds(bench).items()}
    for name, goal in (("AF_XDP", 0.97), ("sockets", 1.25), ("DPDK", 1.2)):
        ways = {}
        for index, (subject, roles) in enumerate(builds.items()):
            ways[subject] = (
                tunnels.over_memif(lab, f"wan{index}", roles=roles) if name == "DPDK" else
                tunnels.over_veth(lab, roles) if name == "AF_XDP" else
                tunnels.over_sockets(lab, roles))
        work = f"One TCP stream, {name}"
        bench.in_turn(work, "Gbit/s", {subject: partial(way.gbits, bench.seconds)
                                       for subject, way in ways.items()})
        bench.target(work, NOW, goal, over=BEFORE)


@contextlib.contextmanager
def _alone(server: Daemon, servers: list[Daemon]) -> Iterator[None]:
    """The servers are pinned to one CPU."""
    others = [pid for other in servers if other is not server
              for pid in (other.pid, *other.children().values())]
    for pid in others:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in reversed(others):
            os.kill(pid, signal.SIGCONT)


def before_core(bench: Bench, lab: Lab) -> None:
    """one core from memif to memif with `bypass`, beside --before"""
    with contextlib.ExitStack() as stack:
        ends = {}
        for index, (subject, kind) in enumerate(_builds(bench).items()):
            server = packets.memif_server(lab, True, kind, f"server{index}")
            generator = stack.enter_context(Generator.on_memif(lab, f"server{index}", 2))
            generator.connect(bench.clients)
            for verb in ("up", "down"):
                generator.ask(f"{verb} seconds=0.3 rate=20000")
            ends[subject] = server, generator

        def measure(command: str, server: Daemon, generator: Generator) -> float:
            with _alone(server, [end[0] for end in ends.values()]):
                return packets.bypass_mpps(server, generator, command, packets.LEASE_SECONDS)

        for way, verb in (("encrypt", "down"), ("decrypt", "up")):
            for size, clients in (("64", 1), ("1420", 1), ("64", bench.clients)):
                work = f"{packets.bypass_work(way, size)}, {clients:,} peer{'s' * (clients > 1)}"
                command = f"{verb} size={size} clients={clients}"
                bench.in_turn(work, "Mpps", {subject: partial(measure, command, *end)
                                             for subject, end in ends.items()})
                bench.target(work, NOW, 0.97, over=BEFORE)


def before_idle(bench: Bench, lab: Lab) -> None:
    """the CPU time that thousands of silent clients cost, beside --before"""
    work = f"Server CPU, {bench.clients:,} idle clients"
    with contextlib.ExitStack() as stack:
        servers = {}
        for subject, kind in _builds(bench).items():
            host, far = lab.pair()
            host.ip(ROUTE_TO_SOURCES)
            servers[subject] = lab.server(kind, host, CROWD)
            stack.enter_context(Generator.on_veth(lab, far)).connect(bench.clients)
        time.sleep(5 if servers else 0)
        for _ in range(bench.rounds if servers else 0):
            used = {subject: cpu_seconds(server) for subject, server in servers.items()}
            time.sleep(IDLE_SECONDS)
            for subject, server in servers.items():
                bench.add(work, subject, "% of a core",
                          100 * (cpu_seconds(server) - used[subject]) / IDLE_SECONDS)
    bench.target(work, NOW, 1, over=BEFORE, at_most=True)
