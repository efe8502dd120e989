"""The rows with thousands of clients, and with floods, while a stock client stays connected."""

import contextlib
import re
import signal
import statistics
import time
from typing import Iterator

from harness import (PENSTOCK, SERVER_INNER, STOCK, Daemon, Host, Kind, Lab, wait_reachable)

from .generator import CROWD, ROUTE_TO_SOURCES, Generator
from .results import Bench
from .usage import cpu_seconds, resident_bytes

SUBJECTS = {"OpenVPN": STOCK, "Penstock": PENSTOCK}
FLOOD_RATE, FLOOD_SECONDS = 100_000, 6


def _serve(lab: Lab, kind: Kind, settings: str) -> tuple[Daemon, list[Host]]:
    """A server, and hosts for the generator, for a client that is connected, and for another."""
    host, others = lab.switched(3)
    host.ip(ROUTE_TO_SOURCES)
    server = lab.server(kind, host, settings)
    lab.client(STOCK, others[1], identity="client2")
    wait_reachable(others[1], SERVER_INNER)
    return server, others


@contextlib.contextmanager
def _pinging(bench: Bench, lab: Lab, host: Host, work: str, subject: str) -> Iterator[None]:
    pinger = lab.start(host, "ping", "-n", "-i", "0.02", "-w", 600, SERVER_INNER)
    yield
    time.sleep(0.3)
    pinger.stop(signal.SIGINT)
    answers = dict(re.findall(r"icmp_seq=(\d+) .*time=([\d.]+) ms", pinger.log()))
    # The last few requests may still have been on their way.
    sent = int(pinger.wait_log(r"(\d+) packets transmitted")[1]) - 10
    lost = sum(str(number) not in answers for number in range(1, sent + 1))
    bench.add(f"{work}: median ping", subject, "ms",
              statistics.median(map(float, answers.values())))
    bench.add(f"{work}: pings lost", subject, "%", 100 * lost / max(sent, 1))


def _scale_one(bench: Bench, lab: Lab, subject: str, kind: Kind) -> None:
    settings = CROWD + ("" if kind.is_penstock else "connect-freq-initial 100000 1")
    server, hosts = _serve(lab, kind, settings)
    with Generator.on_veth(lab, hosts[0]) as generator:
        memory, cpu, seconds = resident_bytes(server), cpu_seconds(server), 0.0
        with _pinging(bench, lab, hosts[1], "While they connect", subject):
            for count in (max(bench.clients // 10, 1), bench.clients):
                seconds += generator.connect(count)
                bench.add(f"{count:,} clients: time to connect", subject, "s", seconds)
                bench.add(f"{count:,} clients: CPU for each", subject, "ms",
                          1000 * (cpu_seconds(server) - cpu) / count)
                bench.add(f"{count:,} clients: memory for each", subject, "KB",
                          (resident_bytes(server) - memory) / 1000 / count)
        if kind.is_penstock:
            server.stop()
            generator.ask("forget")
            start = time.monotonic()
            server = lab.server(kind, server.host, settings)
            generator.connect(bench.clients, parallel=1000)
            bench.add(f"{bench.clients:,} clients: time to return after a restart", subject, "s",
                      time.monotonic() - start)
        server.stop(signal.SIGTERM if kind.is_penstock else signal.SIGKILL)


def scale(bench: Bench, lab: Lab) -> None:
    """thousands of clients connecting: time, CPU, memory and an established client's ping"""
    for subject, kind in SUBJECTS.items():
        _scale_one(bench, lab, subject, kind)
    crowd = f"{bench.clients:,} clients"
    bench.target(f"{crowd}: memory for each", "Penstock", 64, at_most=True)
    bench.target(f"{crowd}: CPU for each", "Penstock", 0.5, over="OpenVPN", at_most=True)
    bench.target("While they connect: median ping", "Penstock", 5, at_most=True)
    bench.target("While they connect: pings lost", "Penstock", 0, at_most=True)


def _time_to_get_in(bench: Bench, lab: Lab, host: Host, work: str, subject: str) -> None:
    start = time.monotonic()
    client = lab.client(STOCK, host, identity="client3", wait=False)
    try:
        client.wait_ready(timeout=FLOOD_SECONDS - 0.7)
    except AssertionError:
        bench.note(f"{work}: no new client got in to {subject}; the figure is how long it tried.")
    bench.add(f"{work}: a new client gets in", subject, "s", time.monotonic() - start)
    client.stop(signal.SIGKILL)


def flood(bench: Bench, lab: Lab) -> None:
    """100,000 first packets, random packets or forged data packets a second, from 256 addresses"""
    floods = {"hellos": "Flood of first packets", "garbage": "Flood of garbage",
              "forged": "Flood of forged data"}
    for subject, kind in SUBJECTS.items():
        server, hosts = _serve(lab, kind, "verb 3")
        with Generator.on_veth(lab, hosts[0], "198.18.0.0/24") as generator:
            for verb, work in floods.items():
                memory, lines = resident_bytes(server), server.count("\n")
                with _pinging(bench, lab, hosts[1], work, subject):
                    generator.tell(f"{verb} clients=1 rate={FLOOD_RATE} seconds={FLOOD_SECONDS}")
                    time.sleep(0.6)
                    _time_to_get_in(bench, lab, hosts[2], work, subject)
                    generator.answer()
                bench.add(f"{work}: memory gained", subject, "MB",
                          (resident_bytes(server) - memory) / 1e6)
                bench.add(f"{work}: log", subject, "lines", server.count("\n") - lines)
    for work in floods.values():
        bench.target(f"{work}: a new client gets in", "Penstock", 5, at_most=True)
