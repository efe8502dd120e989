"""The rows in which iperf3 and ping cross a whole tunnel, with both ends on this machine."""

import concurrent.futures
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from typing import Optional

from harness import NO_DETOUR, PENSTOCK, SERVER_OUTER, STOCK, Kind, Lab, Roles, Tunnel, link, ping

from . import tunnels
from .results import Bench
from .tunnels import OPENVPN, OURS, TUNED, Way
from .usage import cpu_seconds, resident_bytes

TUN_STREAM, TAP_STREAM = "One TCP stream, TUN", "One TCP stream, TAP"
MEMIF, XDP = "Penstock, DPDK over memif", "Penstock, AF_XDP on veth"
SOCKETS, AUTO = "Penstock, sockets on veth", "Penstock, `dataplane auto`"


def _streams(bench: Bench, work: str, ways: dict[str, Way], options: str = "") -> None:
    bench.in_turn(work, "Gbit/s", {subject: partial(way.gbits, bench.seconds, options)
                                   for subject, way in ways.items()})


def _against_peers(bench: Bench, lab: Lab, work: str, settings: str, ways: dict[str, Way]) -> None:
    _streams(bench, work, {"OpenVPN": tunnels.over_veth(lab, OPENVPN, settings), **ways,
                           XDP: tunnels.over_veth(lab, OURS, settings),
                           MEMIF: tunnels.over_memif(lab, "wan", settings)})
    bench.target(work, MEMIF, 15, over="OpenVPN")
    bench.target(work, XDP, 5, over="OpenVPN")
    bench.target(work, XDP, 1.5, over="wireguard-go")


def tun(bench: Bench, lab: Lab) -> None:
    """one TCP stream from TUN to TUN, beside OpenVPN, wireguard-go and the bare link"""
    ways = {}
    if bench.wireguard_go:
        ways["wireguard-go"] = tunnels.wireguard(lab, bench.wireguard_go)
    else:
        bench.note("Skipped wireguard-go: give a current one with --wireguard-go.")
    ways[SOCKETS] = tunnels.over_sockets(lab, OURS)
    ways[AUTO] = tunnels.of_tunnel(lab.tunnel(OURS, both=TUNED), fast=False)
    _against_peers(bench, lab, TUN_STREAM, TUNED, ways)
    bench.target(TUN_STREAM, SOCKETS, 2, over="wireguard-go")
    _streams(bench, "One TCP stream, no tunnel", {"veth": tunnels.bare(lab)})


def tap(bench: Bench, lab: Lab) -> None:
    """the same from TAP to TAP"""
    _against_peers(bench, lab, TAP_STREAM, TUNED + "dev tap\n", {})


def wire(bench: Bench, lab: Lab) -> None:
    """one TCP stream by `auto`, sockets and AF_XDP, over a link that cuts packets as a wire does"""
    work, ways = "One TCP stream, link without offloads", {}
    for subject, kind, mode in (("OpenVPN", STOCK, "auto"),
                                *((*earlier, "auto") for earlier in bench.earlier().items()),
                                (AUTO, PENSTOCK, "auto"), (SOCKETS, PENSTOCK, "socket"),
                                (XDP, PENSTOCK, "xdp")):
        tunnel = lab.tunnel(Roles(kind, kind), both=f"{TUNED}setenv opt dataplane {mode}",
                            offloads=False)
        for daemon in (tunnel.server, tunnel.client):
            daemon.host.run("ethtool -K eth0 gro on")  # as every NIC has
        ways[subject] = tunnels.of_tunnel(tunnel, fast=mode == "xdp")
    _streams(bench, work, ways)
    auto = ways[AUTO].tunnel
    assert auto
    path = auto.client.status()["clients"][0]["path"]
    assert path["way"] == "af_xdp", f"the host left `auto` no choice: {path['reason']}"
    for subject in (SOCKETS, XDP):
        bench.target(work, AUTO, 0.9, over=subject)


def queues(bench: Bench, lab: Lab) -> None:
    """one TCP stream over a link with one queue, and with --queues"""
    work, one, many = f"One TCP stream, {XDP}", "one queue", f"{bench.queues} queues"
    _streams(bench, work, {
        subject: tunnels.of_tunnel(lab.tunnel(OURS, both=TUNED, queues=count, env=NO_DETOUR))
        for subject, count in ((one, 1), (many, bench.queues))})
    bench.target(work, many, 0.95, over=one)


def formats(bench: Bench, lab: Lab) -> None:
    """CBC, ChaCha20, compression, fragment and TCP transport, beside OpenVPN"""
    for name, settings in {
        "AES-256-CBC with SHA256": "data-ciphers AES-256-CBC\nauth SHA256",
        "ChaCha20-Poly1305": "data-ciphers CHACHA20-POLY1305",
        "LZ4 compression": "compress lz4-v2\nallow-compression yes",
        "fragment 1300, every packet cut": "fragment 1300\nmssfix 0",
        "TCP transport": "proto tcp",
    }.items():
        work = f"One TCP stream, {name}"
        ways = {subject: tunnels.over_veth(lab, roles, TUNED + settings + "\ntun-mtu 1500")
                for subject, roles in (("OpenVPN", OPENVPN), ("Penstock", OURS))}
        bench.in_turn(work, "Gbit/s", {subject: partial(way.gbits, 1, "--repeating-payload")
                                       for subject, way in ways.items()})
        bench.target(work, "Penstock", 2, over="OpenVPN")


def _cpu_per_gigabyte(way: Way, seconds: int, options: str) -> float:
    assert way.tunnel
    before = cpu_seconds(way.tunnel.server)
    gigabytes = way.gbits(seconds, options) * seconds / 8
    return (cpu_seconds(way.tunnel.server) - before) / gigabytes


def cpu(bench: Bench, lab: Lab) -> None:
    """the server's CPU time for each gigabyte, with a stock client"""
    ways = {"OpenVPN": tunnels.over_veth(lab, OPENVPN),
            "Penstock": tunnels.over_veth(lab, Roles(PENSTOCK, STOCK))}
    for direction, options in (("from", ""), ("to", "--reverse")):
        work = f"Server CPU, traffic {direction} a stock client"
        bench.in_turn(work, "s/GB", {
            subject: partial(_cpu_per_gigabyte, way, bench.seconds, options)
            for subject, way in ways.items()})
        bench.target(work, "Penstock", 1 / 3, over="OpenVPN", at_most=True)


def _ping_times(way: Way, loaded: bool) -> list[float]:
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        if loaded:
            stream = pool.submit(way.gbits, 2)
            time.sleep(0.4)
        times = ping(way.client, way.address, 300, interval=0.004, timeout=1).times_ms
        if loaded:
            stream.result()
    return times


def latency(bench: Bench, lab: Lab) -> None:
    """ping through the tunnel, idle and beside a bulk stream"""
    ways = {"OpenVPN": tunnels.over_veth(lab, OPENVPN), "Penstock": tunnels.over_veth(lab, OURS)}
    for state in ("idle", "beside a stream"):
        works = {f"Ping, {state}, median": 49, f"Ping, {state}, 99th percentile": 98}
        for subject, way in list(ways.items()) * bench.rounds:
            percentiles = statistics.quantiles(_ping_times(way, state != "idle"), n=100)
            for work, index in works.items():
                bench.add(work, subject, "ms", percentiles[index])
        for work in works:
            bench.target(work, "Penstock", 1, over="OpenVPN", at_most=True)


def idle(bench: Bench, lab: Lab) -> None:
    """a server with default settings and one silent client: start, CPU and memory"""
    for _ in range(bench.rounds):
        server_host, client_host = lab.pair()
        start = time.monotonic()
        server = lab.server(PENSTOCK, server_host)
        bench.add("Start, until ready", "Penstock", "s", time.monotonic() - start)
        client = lab.client(STOCK, client_host)
        tunnels.of_tunnel(Tunnel(server, client))
        before = cpu_seconds(server)
        time.sleep(bench.seconds)
        bench.add("Idle CPU", "Penstock", "% of a core",
                  100 * (cpu_seconds(server) - before) / bench.seconds)
        bench.add("Idle memory", "Penstock", "MB", resident_bytes(server) / 1e6)
        server.stop()
    for work, goal in (("Start, until ready", 1), ("Idle CPU", 1), ("Idle memory", 128)):
        bench.target(work, "Penstock", goal, at_most=True)


def over_line(lab: Lab, rate: float, round_trip: float, control: str, transport: Optional[str],
              kind: Kind = PENSTOCK) -> Way:
    """With no `transport`, there is no tunnel. `control` is TCP's congestion control."""
    server, line, client = lab.host("server"), lab.host("line"), lab.host("client")
    link(server, "192.0.2.1/24", line, "", offloads=False)
    link(client, "192.0.2.2/24", line, "", b_name="eth1", offloads=False)
    for host in (server, client):
        host.ip(f"route replace 192.0.2.0/24 dev eth0 congctl {control}")
    lab.start(line, sys.executable, Path(__file__).with_name("delay_line.py"), rate, round_trip)
    if not transport:
        return Way(server, client, SERVER_OUTER)
    listens, calls = ("tcp-server", "tcp-client") if transport == "tcp" else (transport, transport)
    return tunnels.of_tunnel(Tunnel(lab.server(kind, server, f"proto {listens}"),
                                    lab.client(kind, client, f"proto {calls}")),
                             fast=transport == "udp")


def _long_links(bench: Bench, lab: Lab, control: str) -> None:
    download = "Penstock, TCP, download"
    ways = {(f"50 Mbit/s line at {ms} ms, {control}", subject):
            over_line(lab, 50e6, ms / 1000, control, transport)
            for ms in (100, 200) for subject, transport in
            (("bare link", None), ("Penstock, UDP", "udp"), ("Penstock, TCP", "tcp"),
             (download, "tcp"))}
    # The lines are slow and separate, so they can run at the same time.
    with concurrent.futures.ThreadPoolExecutor(len(ways)) as pool:
        rates = [pool.submit(way.bits_per_second, 12, f"--omit 10 --congestion {control}"
                             + " --reverse" * (subject == download))
                 for (_, subject), way in ways.items()]
    for (work, subject), rate in zip(ways, rates):
        bench.add(work, subject, "Mbit/s", rate.result() / 1e6)
        if subject != "bare link":
            bench.target(work, subject, 0.9, over="bare link")


def congestion_controls() -> list[str]:
    """Debian's, and the machine's own if that differs."""
    default = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return list(dict.fromkeys(("cubic", default)))


def long_link(bench: Bench, lab: Lab) -> None:
    """one TCP stream at 50 Mbit/s and 100 or 200 ms, over UDP and TCP, with no tuning"""
    for control in congestion_controls():
        _long_links(bench, lab, control)


def shaper(bench: Bench, lab: Lab) -> None:
    """a TCP stream from a server with `shaper`"""
    for mbits in (8, 80, 800):
        way = tunnels.over_veth(lab, OURS, "", server=f"shaper {mbits * 125000}")
        work = f"One TCP stream, shaper at {mbits} Mbit/s"
        bench.add(work, "Penstock", "Mbit/s", way.bits_per_second(3, "--reverse --omit 1") / 1e6)
        bench.target(work, "Penstock", 0.9 * mbits)
        bench.target(work, "Penstock", 1.1 * mbits, at_most=True)
