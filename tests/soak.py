"""A sanitized server under clients that join, roam, rekey and leave. scripts/soak runs it."""

import argparse
import collections
import itertools
import os
import re
import signal
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from harness import (PENSTOCK, READY, SERVER_INNER, STOCK, Daemon, Host, Kind, Lab, link, program,
                     transfer, wait_for, wait_reachable)
from harness.paths import peer_paths

DEADLINE = 90.0  # for any one step: a slow machine is not a fault
ROUND_SECONDS = 3.0
SAMPLE_SECONDS = 60.0
GROWTH_ALLOWED_KIB = 2048
STEADY = (STOCK, STOCK, PENSTOCK)
CIPHERS = ("AES-256-GCM", "CHACHA20-POLY1305", "AES-128-GCM")
HANDSHAKE_DONE = r"Control Channel: TLS"
# The quarantine, the stand-in stacks and the store of backtraces all fill slowly, as a leak would.
ASAN_OPTIONS = ("quarantine_size_mb=1:thread_local_quarantine_size_kb=64:max_uar_stack_size_log=16:"
                "malloc_context_size=3:detect_leaks=1")
# With log_threads, LeakSanitizer prints this as it works: the only sign that a clean check ran.
LEAK_CHECK_RAN = r"Processing thread \d+"
REPORT = r"Sanitizer|runtime error"


@dataclass(frozen=True)
class Usage:
    pid: int
    private_kib: int
    shared_kib: int
    descriptors: int

    @staticmethod
    def of(pid: int) -> "Usage":
        status = Path(f"/proc/{pid}/status").read_text()
        kib = {name: int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
        return Usage(pid, kib["RssAnon"] + kib["VmSwap"], kib["RssShmem"],
                     len(os.listdir(f"/proc/{pid}/fd")))


class Soak:
    """Every client has a host of its own behind one NAT router, and roams by a new mapping."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.counts: collections.Counter[str] = collections.Counter()
        self.ports = itertools.cycle(range(10000, 60000))
        self.steady: list[Daemon] = []
        self.warm: dict[str, Usage] = {}
        self.reports = lab.directory / "reports"
        self.reports.mkdir()
        self.reports.chmod(0o1777)  # the children write here after giving up root

        server_host, self.router = lab.host("server"), lab.host("router")
        link(server_host, "192.0.2.1/24", self.router, "192.0.2.254/24 192.0.2.77/24", queues=2)
        self.router.forward()
        self.hosts = [self.add_host(number) for number in range(1, len(STEADY) + 2)]
        cpus = sorted(os.sched_getaffinity(0))
        self.server = lab.server(PENSTOCK, server_host, f"""
            dataplane-cores {cpus[0]},{cpus[-1]}
            keepalive 5 60
            reneg-sec 20
            status status.txt 5
            client-connect /bin/true
            client-disconnect /bin/true
            script-security 2
            """, wait=False, env=self.environment())

    def environment(self) -> dict[str, str]:
        log = f"log_path={self.reports}/report"
        return {"ASAN_OPTIONS": f"{ASAN_OPTIONS}:{log}", "LSAN_OPTIONS": "log_threads=1",
                "UBSAN_OPTIONS": f"halt_on_error=1:print_stacktrace=1:{log}"}

    def add_host(self, number: int) -> Host:
        host = self.lab.host(f"client{number}")
        link(host, f"172.16.{number}.2/24", self.router, f"172.16.{number}.1/24",
             b_name=f"eth{number}")
        host.ip(f"route add default via 172.16.{number}.1")
        return host

    def translate(self, host: Host) -> str:
        """Gives a host a new port outside, and for every other port the other address."""
        port, source = next(self.ports), f"172.16.{self.hosts.index(host) + 1}.2"
        endpoint = f"192.0.2.{77 if port % 2 else 254}:{port}"
        table = f"table ip {host.name}"
        self.router.nft(f"{table}\ndelete {table}\n{table} {{ chain out {{"
                        " type nat hook postrouting priority 100;"
                        f" ip saddr {source} udp dport 1194 snat to {endpoint}; }}; }}")
        self.router.run(f"conntrack -D -s {source}", check=False)  # fails if there was none
        return endpoint

    def exchange(self, client: Daemon, endpoint: str) -> None:
        wait_reachable(client.host, SERVER_INNER, DEADLINE)
        wait_for(lambda: any(path["remote"] == endpoint and path["way"] == "af_xdp"
                             for path in peer_paths(self.server)),
                 f"{client.name} to be on AF_XDP at {endpoint}", DEADLINE)
        transfer(client.host, self.server.host, SERVER_INNER, 50_000, timeout=DEADLINE)

    def join(self, kind: Kind, host: Host, identity: str, config: str = "") -> Daemon:
        endpoint = self.translate(host)
        cipher = CIPHERS[self.counts["joins"] % len(CIPHERS)]
        client = self.lab.client(kind, host, f"data-ciphers {cipher}\n{config}", identity=identity,
                                 wait=False, env=self.environment())
        self.exchange(client.wait_ready(timeout=DEADLINE), endpoint)
        self.counts["joins"] += 1
        return client

    def move(self, client: Daemon) -> None:
        self.exchange(client, self.translate(client.host))
        self.counts["moves"] += 1

    def start(self) -> None:
        self.server.wait_ready(timeout=DEADLINE)
        for kind, host in zip(STEADY, self.hosts):
            self.steady.append(self.join(kind, host, host.name))
            self.lab.start(host, "ping", "-nq", "-i", 0.2, "-s", 1200, SERVER_INNER)

    def visit(self, number: int) -> None:
        """A client joins, moves and leaves. One in four rekeys, and one in four just vanishes."""
        rekeys, vanishes = number % 4 == 1, number % 4 == 3
        client = self.join(STOCK, self.hosts[-1], f"visitor{number % 50}",
                           "explicit-exit-notify 1\n" + ("reneg-sec 2" if rekeys else ""))
        if rekeys:
            client.wait_log(HANDSHAKE_DONE, 2, DEADLINE)
        self.move(client)
        client.signal(signal.SIGKILL if vanishes else signal.SIGTERM)
        client.wait(DEADLINE)
        self.counts["vanished" if vanishes else "left"] += 1
        self.counts["rekeys"] += client.count(HANDSHAKE_DONE) - 1
        self.lab.processes.remove(client)
        client.log_files[0].unlink()

    def check(self) -> None:
        for daemon in (self.server, *self.steady):
            assert daemon.running and not daemon.faults(), f"{daemon.name} failed"
        for client in self.steady:
            assert client.count(READY) == 1 and not client.count(r"SIGUSR1|Inactivity timeout"), \
                f"{client.name} lost its tunnel"
        assert not self.sanitizer_reports(), "a sanitizer made a report"

    def usage(self) -> dict[str, Usage]:
        """The least of a few looks, since a script or a status file holds descriptors briefly."""
        pids = {f"{side} {name}": pid
                for side, daemon in (("server", self.server), ("client", self.steady[-1]))
                for name, pid in {"supervisor": daemon.pid, **daemon.children()}.items()}
        looks = []
        for _ in range(5):
            looks.append({name: Usage.of(pid) for name, pid in pids.items()})
            time.sleep(0.3)
        return {name: min((look[name] for look in looks), key=lambda usage: usage.descriptors)
                for name in pids}

    def run(self, seconds: float) -> None:
        """The first quarter is the warm-up."""
        started = sampled = time.monotonic()
        for number in itertools.count():
            due = time.monotonic() + ROUND_SECONDS
            self.visit(number)
            self.move(self.steady[number % len(self.steady)])
            self.check()
            time.sleep(max(due - time.monotonic(), 0))
            elapsed = time.monotonic() - started
            if not self.warm:
                self.warm = self.usage() if elapsed >= seconds / 4 else {}
            elif elapsed >= seconds:
                break
            if time.monotonic() - sampled >= SAMPLE_SECONDS:
                sampled = time.monotonic()
                print(f"{elapsed:5.0f} s, {self.counts['joins']} joins, private KiB:",
                      *(usage.private_kib for usage in self.usage().values()))
        for client in self.steady:
            wait_reachable(client.host, SERVER_INNER, DEADLINE)
            client.wait_log(HANDSHAKE_DONE, 2, DEADLINE)
            self.counts["rekeys"] += client.count(HANDSHAKE_DONE) - 1
        self.check()

    def growth(self) -> list[str]:
        end, faults = self.usage(), []
        print(f"{'warm -> end':18}{'private KiB':>20}{'shared KiB':>20}{'descriptors':>14}")
        for name, before in self.warm.items():
            after = end.get(name)
            if after is None or after.pid != before.pid:
                faults.append(f"{name} is gone or was replaced")
                continue
            print(f"{name:18}{before.private_kib:9} ->{after.private_kib:8}"
                  f"{before.shared_kib:9} ->{after.shared_kib:8}"
                  f"{before.descriptors:7} ->{after.descriptors:4}")
            if after.private_kib > before.private_kib + GROWTH_ALLOWED_KIB:
                faults.append(f"{name} grew by {after.private_kib - before.private_kib} KiB")
            if after.descriptors > before.descriptors:
                faults.append(f"{name} holds more descriptors")
        return faults

    def sanitizer_reports(self) -> list[str]:
        texts = (path.read_text(errors="replace") for path in sorted(self.reports.iterdir()))
        return [text for text in texts if re.search(REPORT, text)]

    def leak_checked(self, pid: int) -> bool:
        path = self.reports / f"report.{pid}"
        return path.exists() and bool(re.search(LEAK_CHECK_RAN, path.read_text(errors="replace")))


def run_soak(lab: Lab, seconds: float) -> list[str]:
    """Returns the faults."""
    soak = Soak(lab)
    try:
        soak.start()
        soak.run(seconds)
        faults = soak.growth()
        status = soak.server.status()
        print("server's packets:", soak.server.packets())
        print("server's drops:", {why: count for why, count in status["drops"].items() if count})
        for daemon in (soak.steady[-1], soak.server):
            daemon.signal(signal.SIGTERM)
            if daemon.wait(DEADLINE) != 0:
                faults.append(f"{daemon.name} ended with status {daemon.popen.returncode}")
    except (AssertionError, OSError):
        faults = [traceback.format_exc()]
    faults += lab.stop() + soak.sanitizer_reports()
    print(", ".join(f"{count} {what}" for what, count in soak.counts.items()))
    for name, usage in soak.warm.items():
        print(f"LeakSanitizer {'ran' if soak.leak_checked(usage.pid) else 'DID NOT RUN'} in {name}")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200, help="the length (default 1200)")
    seconds = parser.parse_args().seconds
    if not 0 < seconds < float("inf"):
        parser.error("--seconds must be a positive number")
    for name in ("penstock", "penstock-control", "penstock-dataplane", "penstock-hooks"):
        code = program(name).read_bytes() if program(name).exists() else b""
        if b"__asan_report_" not in code or b"__ubsan_handle_" not in code:
            parser.error(f"{program(name)} is not built with -Db_sanitize=address,undefined")
    # penstockctl runs thousands of times, and a leak check would be most of its cost.
    os.environ["ASAN_OPTIONS"] = "detect_leaks=0"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    lab = Lab()
    try:
        faults = run_soak(lab, seconds)
        if faults:
            os.environ["PENSTOCK_KEEP"] = "1"
    finally:
        lab.stop()
        lab.remove()
    print(*(f"FAILED: {fault}" for fault in faults), "failed" if faults else "passed",
          sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
