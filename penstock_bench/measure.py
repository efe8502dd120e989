"""Sends the traffic over one way, and checks by Penstock's counters which path it took."""

import re
import statistics
import time
from dataclasses import dataclass, field
from typing import Any, Callable, Optional, TypeVar

from .remote import Failure
from .results import Results
from .ways import Way

T = TypeVar("T")

ONE_STREAM, SMALL = "One TCP stream", "64-byte UDP packets"
PING_IDLE, PING_LOADED = "Ping, idle", "Ping under load"
PING_WORST, PING_LOST = "Ping under load, 99th percentile", "Pings lost under load"
SMALL_PAYLOAD = 64 - 28
PING_INTERVAL = 0.01
PATH_NAMES = {"socket": "kernel sockets", "af_xdp": "AF_XDP", "dpdk": "DPDK"}
# The least share of the packets, at each end, that must take the path which a row names.
# On a fast path, those before the first lease and a sample a second never do.
SHARE = 0.95
WARMING_TRIES = 4


@dataclass
class Row:
    """What became of one way."""
    subject: str
    outcome: str = "not reached"  # or measured, skipped, not taken, failed, cut short
    detail: str = ""
    shares: dict[str, float] = field(default_factory=dict)  # by host: the least of any figure
    ports: dict[str, Any] = field(default_factory=dict)
    doctor: dict[str, str] = field(default_factory=dict)


def busy_seconds(stat: str) -> float:
    """Of all CPUs, by /proc/stat. Only this sees the work of a kernel module."""
    user, nice, system, _, _, interrupts, soft = map(int, stat.split()[1:8])
    return (user + nice + system + interrupts + soft) / 100


class Measurer:
    def __init__(self, way: Way, row: Row, results: Results) -> None:
        self.way, self.row, self.results = way, row, results
        self.plan = way.plan
        self.server, self.client = (end.host.remote for end in self.plan.ends)
        self.machines = {"both ends": self.server} if self.plan.is_local else {
            "server": self.server, "client": self.client}
        self.astray = ""  # why the last traffic did not take the row's path
        self.last_shares: dict[str, float] = {}

    def _iperf(self, seconds: int, *options: object,
               beside: Callable[[], object] = lambda: None) -> Any:
        """Returns what the receiver counted."""
        port = self.plan.port + 1
        listener = self.server.start("iperf3", "--server", "--one-off", "--forceflush", "--bind",
                                     self.way.addresses[0], "--port", port)
        done = self.server.wait(listener, words="listening")
        if done.status is not None:
            raise Failure(f"iperf3 on {self.server.name}: {done.complaint}")
        sender = self.client.start(
            "iperf3", "--json", "--interval", 0, "--client", self.way.addresses[0], "--bind",
            self.way.addresses[1], "--port", port, "--time", seconds, *options)
        beside()
        done = self.client.wait(sender, seconds)
        if done.status is None:
            raise Failure(f"iperf3 on {self.client.name} did not finish")
        report = done.json()
        if done.status or "error" in report:
            raise Failure(f"iperf3 on {self.client.name}: "
                          f"{report['error'] if 'error' in report else done.complaint}")
        self.server.wait(listener)
        if not report["end"]["sum_received"]["bytes"]:
            raise Failure("none of iperf3's data arrived")
        return report["end"]["sum_received"]

    def _ping(self, seconds: float) -> tuple[list[float], int]:
        """The round trips in ms, and how many pings were sent."""
        count = int(seconds / PING_INTERVAL)
        done = self.client.wait(self.client.start(
            "ping", "-n", "-c", count, "-i", PING_INTERVAL, "-W", 1, "-I", self.way.addresses[1],
            self.way.addresses[0]), seconds)
        return [float(ms) for ms in re.findall(r"time=([\d.]+) ms$", done.out, re.MULTILINE)], count

    def _checked(self, traffic: Callable[[], T]) -> Optional[T]:
        """Returns None, and sets `astray`, unless the traffic took the row's path at both ends."""
        before = [daemon.status()["ways"] for daemon in self.way.penstocks]
        result = traffic()
        path, shares, reasons = self.way.path, {}, []
        for daemon, earlier in zip(self.way.penstocks, before):
            status, name = daemon.status(), daemon.host.name
            self.row.ports[name] = status["ports"]
            moved = {way: sum(status["ways"][way][direction]["packets"] -
                              earlier[way][direction]["packets"]
                              for direction in ("received", "sent")) for way in ("fast", "socket")}
            # The counters have one name for AF_XDP and DPDK, so the ports say which it was.
            taken = moved["socket"] if path == "socket" else \
                moved["fast"] * ({port["kind"] for port in status["ports"]} == {path})
            shares[name] = taken / max(sum(moved.values()), 1)
            if shares[name] < SHARE:
                why = [peer["path"]["reason"] for peer in status["clients"]
                       if peer["path"]["reason"]]
                reasons.append(f"{shares[name]:.0%} of the packets took {PATH_NAMES[path]} on "
                               f"{name}" + "".join(f" ({reason})" for reason in why))
        self.astray = "; ".join(reasons)
        if self.astray:
            return None
        self.last_shares = shares
        return result

    def _sample(self, traffic: Callable[[], dict[tuple[str, str], float]], work: str) -> None:
        figures = self._checked(traffic)
        if figures is None:
            self.results.note(f"{work}; {self.row.subject}: a round was left out, since only "
                              f"{self.astray}.")
            return
        for name, share in self.last_shares.items():
            self.row.shares[name] = min(share, self.row.shares.get(name, 1))
        for (name, unit), value in figures.items():
            self.results.add(name, self.row.subject, unit, value)

    def _busy(self) -> list[float]:
        return [busy_seconds(remote.read("/proc/stat")[0]) for remote in self.machines.values()]

    def _one_stream(self) -> dict[tuple[str, str], float]:
        before = self._busy()
        received = self._iperf(self.results.seconds)
        return {(ONE_STREAM, "Gbit/s"): received["bits_per_second"] / 1e9} | {
            (f"CPU, {machine}", "s/GB"): (end - start) / (received["bytes"] / 1e9)
            for machine, start, end in zip(self.machines, before, self._busy())}

    def _many_streams(self, work: str, with_ping: bool) -> dict[tuple[str, str], float]:
        figures = {}

        def ping() -> None:
            time.sleep(self.results.seconds / 5)
            times, sent = self._ping(self.results.seconds / 2)
            if len(times) > 1:
                figures[PING_LOADED, "ms"] = statistics.median(times)
                figures[PING_WORST, "ms"] = statistics.quantiles(times, n=100,
                                                                 method="inclusive")[98]
            figures[PING_LOST, "%"] = 100 * (1 - len(times) / sent)

        received = self._iperf(self.results.seconds, "--parallel", self.plan.options.streams,
                               beside=ping if with_ping else lambda: None)
        return {(work, "Gbit/s"): received["bits_per_second"] / 1e9} | figures

    def _small_packets(self) -> dict[tuple[str, str], float]:
        received = self._iperf(self.results.seconds, "--udp", "--bitrate", 0, "--length",
                               SMALL_PAYLOAD)
        return {(SMALL, "kpps"): received["bits_per_second"] / 8 / SMALL_PAYLOAD / 1e3}

    def _doctor(self) -> None:
        def ask() -> None:
            daemons = self.way.penstocks
            pids = [daemon.host.remote.start(*daemon.ctl("doctor")) for daemon in daemons]
            for daemon, pid in zip(daemons, pids):
                done = daemon.host.remote.wait(pid, 30)
                self.row.doctor[daemon.host.name] = (done.out + done.err).strip()

        self._iperf(2, beside=ask)

    def run(self) -> None:
        row, many = self.row, f"{self.plan.options.streams} TCP streams"
        row.detail = self.way.start()
        if self.way.penstocks and not any(self._checked(lambda: self._iperf(1))
                                          for _ in range(WARMING_TRIES)):
            self._doctor()
            row.outcome, row.detail = "not taken", f"Only {self.astray}."
            return
        idle = self._ping(0.5)[0]
        if idle:
            self.results.add(PING_IDLE, row.subject, "ms", statistics.median(idle))
        else:
            self.results.note(f"{row.subject}: {self.server.name} answers no ping.")
        for _ in range(self.results.rounds):
            self._sample(self._one_stream, ONE_STREAM)
            self._sample(lambda: self._many_streams(many, bool(idle)), many)
            self._sample(self._small_packets, SMALL)
        if self.way.penstocks:
            self._doctor()
            if not row.shares:
                row.outcome, row.detail = "not taken", f"Only {self.astray}."
                return
            row.detail = f"By the counters, {PATH_NAMES[self.way.path]} carried at least " + \
                " and ".join(f"{int(share * 1000) / 10:g}% of the packets on {name}" + "".join(
                    f" ({port['name']}: {port['mode']}, {port['queues']} queue"
                    f"{'s' * (port['queues'] != 1)})" for port in row.ports[name])
                    for name, share in row.shares.items()) + "."
        row.outcome = "measured"
