"""The rows that time a ping while the tunnel's queues are full."""

import concurrent.futures
import statistics
import time

from harness import PENSTOCK, SERVER_INNER, STOCK, Host, Kind, Lab, Tunnel, ping

from . import tunnels
from .results import Bench
from .streams import over_line
from .tunnels import Way

KINDS = {"OpenVPN": STOCK, "Penstock": PENSTOCK}
DOWNLOAD = "--reverse --congestion cubic"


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
    ends = {subject: _two_clients(lab, kind) for subject, kind in KINDS.items()}
    for subject, (way, pinger) in list(ends.items()) * bench.rounds:
        ms, rate = _under_load(way, pinger, "--parallel 8", 3)
        bench.add(work, subject, "ms", ms)
        bench.add(rate_work, subject, "Gbit/s", rate / 1e9)
    bench.target(work, "Penstock", 1, over="OpenVPN", at_most=True)


def slow_tcp(bench: Bench, lab: Lab) -> None:
    """ping beside a download, with `proto tcp` over a 2 Mbit/s line"""
    line = "TCP transport at 2 Mbit/s"
    work, rate_work = f"{line}: ping beside a download", f"{line}: the download"
    ways = {subject: over_line(lab, 2e6, 0.05, "cubic", "tcp", kind)
            for subject, kind in KINDS.items()}
    with concurrent.futures.ThreadPoolExecutor(len(ways)) as pool:
        results = [pool.submit(_under_load, way, way.client, "", 16) for way in ways.values()]
    for subject, result in zip(ways, results):
        ms, rate = result.result()
        bench.add(work, subject, "ms", ms)
        bench.add(rate_work, subject, "Mbit/s", rate / 1e6)
    bench.target(work, "Penstock", 1, over="OpenVPN", at_most=True)
    bench.target(rate_work, "Penstock", 0.95, over="OpenVPN")
