"""The rows that time a ping while the tunnel's queues are full."""

import concurrent.futures
import statistics
import time

from harness import PENSTOCK, SERVER_INNER, STOCK, Host, Kind, Lab, Tunnel, ping

from . import tunnels
from .results import Bench
from .streams import congestion_controls, over_line
from .tunnels import Way

DOWNLOAD = "--reverse --congestion cubic"


def _kinds(bench: Bench) -> dict[str, Kind]:
    return {"OpenVPN": STOCK, **bench.earlier(), "Penstock": PENSTOCK}


def _under_load(way: Way, pinger: Host, options: str, seconds: int) -> tuple[float, float]:
    """The median ping of a download's second half, in ms, and the bits a second of all of it."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        rate = pool.submit(way.bits_per_second, seconds, f"{DOWNLOAD} {options}")
        time.sleep(seconds / 2)
        answered = ping(pinger, SERVER_INNER, 40, interval=seconds / 100, timeout=seconds)
        assert answered.received > answered.sent / 2, f"most pings were lost: {answered.output}"
        return statistics.median(answered.times_ms), rate.result()


def _two_clients(lab: Lab, kind: Kind) -> tuple[Way, Host]:
    server_host, (busy, quiet) = lab.switched(2)
    tunnel = Tunnel(lab.server(kind, server_host), lab.client(kind, busy))
    lab.client(kind, quiet, identity="client2")
    return tunnels.of_tunnel(tunnel, fast=False), quiet


def fairness(bench: Bench, lab: Lab) -> None:
    """one client's ping beside another's download over 8 CUBIC streams, with no tuning"""
    work, rate_work = "Ping beside another client's 8 streams", "Those 8 streams"
    ends = {subject: _two_clients(lab, kind) for subject, kind in _kinds(bench).items()}
    for subject, (way, pinger) in list(ends.items()) * bench.rounds:
        ms, rate = _under_load(way, pinger, "--parallel 8", 3)
        bench.add(work, subject, "ms", ms)
        bench.add(rate_work, subject, "Gbit/s", rate / 1e9)
    bench.target(work, "Penstock", 1, over="OpenVPN", at_most=True)


def slow_tcp(bench: Bench, lab: Lab) -> None:
    """ping beside a download, with `proto tcp` over a 2 Mbit/s line"""
    ways = {(f"`proto tcp` at 2 Mbit/s, {control}", subject):
            over_line(lab, 2e6, 0.05, control, "tcp", kind)
            for control in congestion_controls() for subject, kind in _kinds(bench).items()}
    # The lines are slow and separate, so they can run at the same time.
    with concurrent.futures.ThreadPoolExecutor(len(ways)) as pool:
        results = [pool.submit(_under_load, way, way.client, "", 16) for way in ways.values()]
    for (line, subject), result in zip(ways, results):
        work, rate_work = f"{line}: ping", f"{line}: download"
        ms, rate = result.result()
        bench.add(work, subject, "ms", ms)
        bench.add(rate_work, subject, "Mbit/s", rate / 1e6)
        if subject == "Penstock":
            bench.target(work, subject, 1, over="OpenVPN", at_most=True)
            bench.target(rate_work, subject, 0.95, over="OpenVPN")
