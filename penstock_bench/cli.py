"""A run of penstock-bench, from the first SSH to the report."""

import argparse
import contextlib
import math
import secrets
import signal
import sys
import time
from typing import Iterator, Optional

from .measure import Measurer, Row, busy_seconds
from .options import parse
from .plan import DEVICE_PREFIX, Plan, make_plan
from .remote import Failure, Lost, Remote
from .report import Report
from .results import Results
from .survey import Host
from .ways import WAYS, Way, how_to_open, knock

# What a host's programs can cause by answering in a form that is not known here.
SURPRISES = (KeyError, IndexError, TypeError, ValueError)
SETUP_SECONDS = 4  # of a row, roughly
BUSY_CORES = 0.25


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, (Failure, Lost)) else \
        f"an answer was not understood ({error!r})"


def _join_namespaces(remotes: list[Remote]) -> None:
    remotes[0].run("ip", "link", "add", "veth0", "type", "veth", "peer", "name", "veth0", "netns",
                   remotes[1].pid)
    for number, remote in enumerate(remotes, 1):
        remote.run("ip", "-batch", "-", text=[
            f"link set lo up\naddress add 192.0.2.{number}/24 dev veth0\nlink set veth0 up\n"])


def _describe(plan: Plan, ways: list[tuple[Way, Row]]) -> Iterator[str]:
    options = plan.options
    if plan.is_local:
        yield "Two new network namespaces, joined by veth and by memif. No NIC is touched."
    for end, role in zip(plan.ends, ("server", "client")):
        yield f"{end.host.name} is the {role}" + (
            f": {end.link} ({end.address}) will be filled with traffic." if end.link else ".")
        if daemons := end.host.vpn_daemons():
            yield f"  {', '.join(daemons)} will be left running, and must share the CPUs."
    yield (f"Each tunnel has the device {plan.device}, {plan.network}, an MTU of {plan.mtu} and "
           f"UDP port {plan.port}. iperf3 has TCP and UDP port {plan.port + 1}.")
    for way, row in ways:
        yield f"  {row.subject + ':':24}" + (
            f"skipped, since {row.detail}" if row.outcome == "skipped" else way.effect())
    seconds = sum(row.outcome != "skipped" for _, row in ways) * (
        3 * options.rounds * options.seconds + SETUP_SECONDS)
    yield (f"It takes about {math.ceil(seconds / 60)} min. No firewall rule is changed, and all is "
           "undone at the end.")


def _agreed(options: argparse.Namespace) -> bool:
    if options.yes or not options.hosts:
        return True
    if not sys.stdin.isatty():
        raise Failure("there is no terminal to ask at: add --yes")
    with contextlib.suppress(EOFError):
        return input("Go on? [y/N] ").strip().lower() in ("y", "yes")
    return False


def _check_link(plan: Plan) -> None:
    """A closed port is better found now than by a row's long wait."""
    addresses = [end.address for end in plan.ends]
    for protocol, port in (("TCP", plan.port + 1), ("UDP", plan.port + 1), ("UDP", plan.port)):
        if not knock(plan, addresses, protocol, port, plan.options.timeout / 6):
            raise Failure(f"{plan.ends[1].host.name} does not reach {plan.ends[0].host.name} at "
                          f"{addresses[0]}, {protocol} port {port}. {how_to_open(plan)}")


def _note_conditions(plan: Plan, results: Results) -> None:
    hosts = [end.host for end in plan.ends]
    if all(host.penstock for host in hosts) and hosts[0].penstock != hosts[1].penstock:
        results.note("The versions differ: " +
                     ", and ".join(f"{host.penstock} on {host.name}" for host in hosts) + ".")
    if plan.is_local:
        results.note("Both ends share this machine's CPUs, and the links are veth and memif.")
        hosts = hosts[:1]
    elif all(end.link and end.dpdk_device for end in plan.ends):
        results.note("The DPDK row runs on other NICs than the rest.")
    before = [busy_seconds(host.remote.read("/proc/stat")[0]) for host in hosts]
    time.sleep(1)
    for host, start in zip(hosts, before):
        if (cores := busy_seconds(host.remote.read("/proc/stat")[0]) - start) > BUSY_CORES:
            results.note(f"Other work kept {cores:.1f} CPUs busy on {host.name} before the run. "
                         "It counts in the CPU figures, and may lower the rates.")


def _hardware(plan: Plan) -> dict[str, dict[str, str]]:
    return {end.host.name: end.host.hardware() | {
        "Link": "; ".join(map(end.host.describe_link, sorted(end.links))),
        "DPDK device": "".join([end.dpdk_device.partition(",")[0], *(
            f": {nic['former_driver'] or nic['driver']}" for nic in end.host.nics
            if nic["address"] == end.dpdk_device.partition(",")[0])])} for end in plan.ends}


class Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.remotes: list[Remote] = []
        self.plan: Optional[Plan] = None
        self.report: Optional[Report] = None
        self.folder = f"/tmp/penstock-bench-{secrets.token_hex(8)}"  # for memif, in namespaces

    def _connect(self) -> list[Host]:
        options = self.options
        # One after the other, since ssh and sudo may ask for passwords.
        for name in options.hosts or ["A", "B"]:
            if options.hosts:
                print(f"Reaching {name}", flush=True)
            self.remotes.append(Remote(name, options.ssh if options.hosts else None,
                                       options.timeout))
            self.remotes[-1].begin(options.path)
        if not options.hosts:
            Host(self.remotes[0])  # which names any program that is missing
            _join_namespaces(self.remotes)
            options.interfaces = ["veth0", "veth0"]
            options.dpdk = [f"net_memif0,role={role},socket={self.folder}/memif,socket-abstract=no"
                            for role in ("server", "client")]
        return [Host(remote) for remote in self.remotes]

    def _measure(self, way: Way, row: Row, results: Results) -> None:
        row.outcome = "cut short"
        try:
            if way.plan.is_local and way.path == "dpdk":
                self.remotes[0].run("mkdir", "-m", 711, self.folder)
                self.remotes[0].ask("on_release", 'rm -r "$1"', [self.folder])
            Measurer(way, row, results).run()
        except (Failure, *SURPRISES) as error:
            row.outcome, row.detail = "failed", _explain(error)
        print(f"  {row.outcome.capitalize()}: {row.detail}", flush=True)
        for remote in reversed(self.remotes):
            remote.ask("release")

    def run(self) -> int:
        options = self.options
        plan = make_plan(self._connect(), options)
        ways = []
        for name in options.only:
            way = WAYS[name](plan)
            lack = next(filter(None, map(way.lacks, plan.ends)), "")
            ways.append((way, Row(way.subject, "skipped", lack) if lack else Row(way.subject)))
        lines = list(_describe(plan, ways))
        print("", *lines, "", sep="\n", flush=True)
        due = [(way, row) for way, row in ways if row.outcome != "skipped"]
        if not due:
            raise Failure("there is nothing to measure")
        if options.dry_run or not _agreed(options):
            return 0 if options.dry_run else 1
        self.plan = plan
        if plan.ends[0].link:
            _check_link(plan)
        results = Results(options.rounds, options.seconds,
                          " to ".join(f"{end.host.name} {end.link}".strip()
                                      for end in reversed(plan.ends)))
        self.report = Report(time.strftime("%Y-%m-%d %H:%M %Z"), results, [row for _, row in ways],
                             _hardware(plan), lines)
        _note_conditions(plan, results)
        start = time.monotonic()
        for index, (way, row) in enumerate(due, 1):
            print(f"[{index}/{len(due)}, {time.monotonic() - start:.0f} s] {row.subject}",
                  flush=True)
            self._measure(way, row, results)
        return int(any(row.outcome == "failed" for _, row in due))

    def finish(self) -> list[str]:
        """Ends the agents, and returns what is not known to be as it was."""
        for remote in self.remotes:
            remote.hang_up()
        last_words = [remote.last_words() for remote in self.remotes]
        doubts = []
        for end, links in zip(self.plan.ends if self.plan else [], last_words):
            if links is None:
                doubts.append(f"{end.host.name} could not confirm that all is undone. It does so "
                              f"by itself within {self.options.timeout} s of losing touch.")
            doubts += [f"{name} is still there on {end.host.name}." for name in links or []
                       if name.startswith(DEVICE_PREFIX) and name not in end.host.links]
        return doubts


def main() -> int:
    run = Run(parse())
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    stopped = ""
    try:
        status = run.run()
    except KeyboardInterrupt:
        status, stopped = 130, "interrupted"
    except (Failure, Lost, OSError, *SURPRISES) as error:
        status, stopped = 1, str(error) if isinstance(error, OSError) else _explain(error)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # what is left has its time limits
    if stopped:
        with contextlib.suppress(OSError):
            print(f"penstock-bench: {stopped}", file=sys.stderr, flush=True)
    doubts = run.finish()
    words = doubts or ["Both hosts are as they were."] * bool(run.plan and run.options.hosts)
    if report := run.report:
        report.stopped = stopped and f"The run did not reach its end: {stopped}."
        report.left_behind = doubts
        words.insert(0, f"\n{report.results.as_markdown()}")
        try:
            report.write(run.options.output, run.options.json)
            words.append(f"Wrote {run.options.output} and {run.options.json}")
        except OSError as error:
            status = 1
            words.append(f"Cannot write the report: {error}")
    for text in words:
        print(text)
    return status or int(bool(doubts))
