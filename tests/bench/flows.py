"""The rows for `flow-offload`."""

import contextlib
import time
from functools import partial
from pathlib import Path

from harness import PENSTOCK, STOCK, Daemon, Host, Kind, Lab, iperf, link
from harness.offload import FAR, gateway
from harness.process import process_status

from .generator import (CROWD, LAN_GATEWAY, ROUTE_TO_SOURCES, SUBJECT_CPU, Generator, memif)
from .packets import TRAIN
from .results import Bench

CLIENTS, FLOWS = 500, 10_000
OFFLOAD, BYPASS, WITHOUT = "flow-offload", "bypass, with no NAT", "Penstock without it"
TIMED_SECONDS = 1.6  # so that a sample of every flow is in the figure
KERNEL_SECONDS, FLOOD_RATE = 0.25, 2_000_000
YOUNG_SECONDS = 7  # in which a new flow is asked about more often
MILLION_SECONDS = 900  # at most
KERNEL_TRAIN = 448  # which the TUN's queue holds
MASQUERADE = """
    table ip nat { chain out { type nat hook postrouting priority 100
        ip saddr 10.8.0.0/16 masquerade; }; }
"""


def _memif_end(stack: contextlib.ExitStack, lab: Lab, name: str, config: str,
               masquerades: bool) -> tuple[Daemon, Generator]:
    host = lab.host(name)
    host.forward()
    if masquerades:
        host.nft(MASQUERADE)
        host.sysctl("net.netfilter.nf_conntrack_udp_timeout", 600)
    server = lab.server(PENSTOCK, host, f"""{CROWD}
        dataplane-cores {SUBJECT_CPU}
        dpdk-port wan0 {memif(lab, name, 0, 'server')} 192.0.2.1/24
        dpdk-port lan0 {memif(lab, name, 1, 'server')} {LAN_GATEWAY}/24
        {config}""")
    host.ip(ROUTE_TO_SOURCES)
    generator = stack.enter_context(Generator.on_memif(lab, name, 2))
    generator.connect(CLIENTS)
    return server, generator


def _veth_end(stack: contextlib.ExitStack, lab: Lab, kind: Kind) -> Generator:
    """Stock OpenVPN has no memif."""
    host, load = lab.pair()
    link(host, f"{LAN_GATEWAY}/24", load, "", a_name="eth1", b_name="eth1", offloads=False)
    load.ip("address flush dev eth0")
    host.forward()
    host.nft(MASQUERADE)
    host.sysctl("net.netfilter.nf_conntrack_udp_timeout", 600)
    host.ip(ROUTE_TO_SOURCES)
    lab.server(kind, host, f"{CROWD}\nfast-io\nconnect-freq-initial 100000 1",
               prefix=["taskset", "-c", str(SUBJECT_CPU)])
    generator = stack.enter_context(Generator(
        lab, load, [f"net_af_packet{n},iface=eth{n},framecnt=8192" for n in (0, 1)]))
    generator.connect(CLIENTS)
    return generator


def _tun_packets(host: Host) -> int:
    counts = host.ip_json("-s link show tun0")[0]["stats64"]
    return int(counts["rx"]["packets"] + counts["tx"]["packets"])


def _fast_mpps(server: Daemon, generator: Generator, command: str) -> float:
    for _ in range(20):  # flows that were idle have no leases
        before = _tun_packets(server.host)
        warm = generator.ask(f"{command} seconds=0.3 train={KERNEL_TRAIN}")
        if _tun_packets(server.host) - before < min(FLOWS / 2, warm["sent"] / 20):
            break
    before = _tun_packets(server.host)
    answer = generator.ask(f"{command} seconds={TIMED_SECONDS} train={TRAIN}")
    slow = _tun_packets(server.host) - before
    assert answer["received"] > 0.99 * answer["sent"] and slow < answer["received"] / 10, \
        f"{command}: {slow} packets took the TUN: {answer}"
    return float(answer["received_pps"] / 1e6)


def _kernel_mpps(generator: Generator, command: str) -> float:
    """The best of several steady rates, since the kernel's queues are shorter than a train.

    A flood alone would understate it: the work on each packet that is then dropped is lost.
    """
    def delivered(rate: float) -> float:
        return float(generator.ask(
            f"{command} seconds={KERNEL_SECONDS} rate={rate:.0f}")["received_pps"])

    best = delivered(FLOOD_RATE)
    while (rate := delivered(max(best, 10_000) * 1.25)) > best * 1.05:
        best = rate
    return max(best, rate) / 1e6


def flows(bench: Bench, lab: Lab) -> None:
    """500 clients' 10,000 masqueraded UDP flows on one core, beside `bypass` and OpenVPN"""
    nat = f"nat={LAN_GATEWAY}"
    with contextlib.ExitStack() as stack:
        offload = _memif_end(stack, lab, "offload", "flow-offload lan0", True)
        bypass = _memif_end(stack, lab, "bypass", "bypass lan0 172.16.0.0/24", False)
        without = _memif_end(stack, lab, "without", "", True)[1]
        stock = _veth_end(stack, lab, STOCK)
        works = {f"{FLOWS:,} flows, {way}ing, {label}": f"{verb} size={size} flows={FLOWS}"
                 for way, verb in (("decrypt", "up"), ("encrypt", "down"))
                 for size, label in (("64", "64 bytes"), ("imix", "IMIX"))}

        for generator in (stock, without, offload[1]):
            for verb in ("up", "up", f"down {nat}"):  # until conntrack has every flow
                generator.ask(f"{verb} flows={FLOWS} repeat=1 rate=20000 seconds=0.55")
        for verb in ("up", "down"):
            bypass[1].ask(f"{verb} seconds=0.2 rate=20000")
        for _ in range(10):
            if offload[0].status()["flow_offload"][0]["flows"] < FLOWS:
                offload[1].ask(f"up flows={FLOWS} rate=100000 seconds=1")
        offload[1].ask(f"up flows={FLOWS} rate=50000 seconds={YOUNG_SECONDS}")

        # These two first, since the grants would run out during the others' turns.
        for work, command in works.items():
            bench.in_turn(work, "Mpps", {OFFLOAD: partial(_fast_mpps, *offload, f"{command} {nat}"),
                                         BYPASS: partial(_fast_mpps, *bypass, command)})
            bench.target(work, OFFLOAD, 0.7, over=BYPASS)
        for work, command in works.items():
            bench.in_turn(work, "Mpps", {
                WITHOUT: partial(_kernel_mpps, without, f"{command} {nat}"),
                "OpenVPN, on veth": partial(_kernel_mpps, stock, f"{command} {nat}")})
            bench.target(work, OFFLOAD, 3, over=WITHOUT)


def flows_stream(bench: Bench, lab: Lab) -> None:
    """one masqueraded TCP stream through a server with one NIC, with and without `flow-offload`"""
    for link_kind, offloads in (("without", False), ("with", True)):
        sites = {subject: gateway(lab, offload=subject == OFFLOAD, client_kind=PENSTOCK,
                                  offloads=offloads) for subject in (OFFLOAD, WITHOUT)}
        for way, options in (("download", "-R"), ("upload", "")):
            def gbits(subject: str) -> float:
                site = sites[subject]
                return iperf(site.client.host, site.internet, FAR, bench.seconds, options) / 1e9

            work = f"Masqueraded TCP {way}, link {link_kind} offloads"
            bench.in_turn(work, "Gbit/s", {subject: partial(gbits, subject) for subject in sites})
            bench.target(work, OFFLOAD, 1, over=WITHOUT)


def _megabytes(server: Daemon) -> float:
    """Of the supervisor and the dataplane."""
    return sum(int(process_status(pid)["RssAnon"][0])
               for pid in (server.pid, server.children()["dataplane"])) / 1024


def _cpu_seconds(server: Daemon) -> float:
    """Of the supervisor and the dataplane's main thread, which keep the flows."""
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
               for pid in (server.pid, server.children()["dataplane"])) / 1e9


def flows_million(bench: Bench, lab: Lab) -> None:
    """the time and memory that 100,000 and a million routed flows take to be granted"""
    with contextlib.ExitStack() as stack:
        # With no NAT, since nf_conntrack_max is the whole machine's and seldom that high.
        server, generator = _memif_end(stack, lab, "million", "flow-offload lan0", False)
        generator.ask("up seconds=0.2 rate=1000")
        empty, spent, began = _megabytes(server), _cpu_seconds(server), time.monotonic()
        # Flows that were passed over are made up for by others, of twice as many.
        generator.tell(f"up flows=2000000 repeat=8 rate=320000 seconds={MILLION_SECONDS}")
        for count in (100_000, 1_000_000):
            while (held := server.status()["flow_offload"][0]["flows"]) < count:
                assert time.monotonic() < began + MILLION_SECONDS, f"only {held:,} flows"
                time.sleep(0.25)
            subject = f"{count:,} flows"
            bench.add("Granting, for each flow", subject, "us of CPU",
                      (_cpu_seconds(server) - spent) / held * 1e6)
            bench.add("Memory, for each flow", subject, "bytes",
                      (_megabytes(server) - empty) / held * 2**20)
            bench.add("Time until all are granted", subject, "s", time.monotonic() - began)
        for work in ("Granting, for each flow", "Memory, for each flow"):
            bench.target(work, "1,000,000 flows", 1.25, over="100,000 flows", at_most=True)
