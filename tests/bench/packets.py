"""The rows in which the load generator, on one core, drives one program on another."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from functools import partial
from pathlib import Path
from typing import Any, Iterator, Mapping, Optional, Sequence

from harness import (PENSTOCK, SERVER_INNER, STOCK, Daemon, Host, Kind, Lab, Process, program,
                     wait_for)
from harness.daemon import merge_config

from .generator import (CROWD, LAN_GATEWAY, LAN_HOST, ROUTE_TO_SOURCES, SUBJECT_CPU, WAN_HOST,
                        Generator, eal, memif)
from .results import Bench

SIZES = ("64", "imix", "1420")
IMIX = {64: 7, 576: 4, 1420: 1}
ONE_PEER, SECGW = "Penstock, 1 peer", "ipsec-secgw"
FORWARDING, LIMIT = "forwarding alone (testpmd)", "limit: forwarding and cipher"
BURST_SECONDS, TRAIN = 0.2, 1920
LEASE_SECONDS = 1.5  # so that the renewal of every lease is in the figure
WARM_SECONDS = 0.5  # for peers that were idle to get their leases

SECGW_KEY = ":".join(["00"] * 36)
SECGW_CONFIG = f"""
    sp ipv4 out esp protect 5 pri 1 dst 10.8.0.0/16 sport 0:65535 dport 0:65535
    sp ipv4 in esp protect 5 pri 1 dst {LAN_HOST}/32 sport 0:65535 dport 0:65535
    sa out 5 aead_algo aes-256-gcm aead_key {SECGW_KEY} \\
    mode ipv4-tunnel src 192.0.2.1 dst {WAN_HOST}
    sa in 5 aead_algo aes-256-gcm aead_key {SECGW_KEY} \\
    mode ipv4-tunnel src {WAN_HOST} dst 192.0.2.1
    rt ipv4 dst {WAN_HOST}/32 port 0
    rt ipv4 dst {LAN_HOST}/32 port 1
"""


def bypass_work(way: str, size: str) -> str:
    return f"One core, {way}ing, {'IMIX' if size == 'imix' else size + ' bytes'}"


def _cipher_mpps(way: str, size: str, isa: str = "") -> float:
    mix = IMIX if size == "imix" else {int(size): 1}
    report = subprocess.run(
        ["taskset", "-c", str(SUBJECT_CPU), program("penstock-dataplane"), "--speed", "--json",
         "--cipher=AES-256-GCM", *(f"--size={length}" for length in mix)],
        env=os.environ | ({"PENSTOCK_ISA": isa} if isa else {}), capture_output=True, check=True)
    seconds = sum(mix[result["size"]] / result[f"{way}_pps"]
                  for result in json.loads(report.stdout)["results"])
    return float(sum(mix.values()) / seconds / 1e6)


@contextlib.contextmanager
def running(process: Process) -> Iterator[None]:
    """A program that polls without rest is kept stopped, except while it is measured."""
    process.signal(signal.SIGCONT)
    try:
        yield
    finally:
        process.signal(signal.SIGSTOP)


def _trains(generator: Generator, command: str, seconds: float = BURST_SECONDS) -> Any:
    # No train is timed if the generator was kept off its CPU while each went by.
    answers = (generator.ask(f"{command} seconds={seconds} train={TRAIN}") for _ in range(9))
    answer = next((answer for answer in answers if answer["received_pps"]), None)
    assert answer, f"{command}: nothing could be timed"
    assert answer["received"] > 0.99 * answer["sent"] > 0, f"{command}: {answer}"
    return answer


def forwarder(stack: contextlib.ExitStack, lab: Lab, name: str, path: str, options: str,
              cpus: str = "0", devices: Sequence[str] = (),
              env: Mapping[str, str] = {}) -> tuple[Process, Generator]:
    """Starts another DPDK program between two memif ports."""
    ports = [memif(lab, name, number, "server") for number in (0, 1)]
    process = lab.start(lab.host(name), "env", *map("=".join, env.items()), path,
                        *eal(f"{cpus}@{SUBJECT_CPU}", [*ports, *devices]), "--", *options.split(),
                        name=name)
    wait_for(lambda: (lab.directory / f"{name}.memif").exists() or not process.running, name)
    time.sleep(1)  # none says when its second port listens
    assert process.running, process.log()
    generator = stack.enter_context(Generator.on_memif(lab, name, 2))
    with running(process):
        wait_for(lambda: int(generator.ask("plain to=10.8.0.2 seconds=0.05")["received"]), name)
    return process, generator


def secgw(stack: contextlib.ExitStack, lab: Lab, path: str, name: str = "secgw",
          env: Mapping[str, str] = {}) -> tuple[Process, Generator]:
    config = lab.write("secgw.cfg", SECGW_CONFIG)
    options = f"-p 3 -u 1 -s 16383 --config (0,0,0),(1,0,0) -f {config}"
    return forwarder(stack, lab, name, path, options, devices=["crypto_aesni_gcm"], env=env)


def _forwarded_mpps(process: Process, generator: Generator, command: str) -> float:
    with running(process):
        return float(_trains(generator, command)["received_pps"] / 1e6)


def memif_server(lab: Lab, lan: bool, kind: Kind = PENSTOCK, name: str = "penstock",
                 config: str = "", env: Optional[Mapping[str, str]] = None) -> Daemon:
    ports = f"dpdk-port wan0 {memif(lab, name, 0, 'server')} 192.0.2.1/24\n"
    if lan:
        ports += (f"dpdk-port lan0 {memif(lab, name, 1, 'server')} {LAN_GATEWAY}/24\n"
                  "bypass lan0 172.16.0.0/24\n")
    host = lab.host("server")
    host.forward()
    server = lab.server(kind, host, env=env, config=merge_config(
        f"{CROWD}\ndataplane-cores {SUBJECT_CPU}\n{ports}", config))
    host.ip(ROUTE_TO_SOURCES)
    return server


def kernel_packets(host: Host) -> int:
    """By the kernel's counters: asking the daemon about 10,000 peers would hold up their leases."""
    device = host.ip_json("-s link show tun0")[0]["stats64"]
    return int(host.udp_datagrams() + device["rx"]["packets"] + device["tx"]["packets"])


def bypass_mpps(server: Daemon, generator: Generator, command: str,
                seconds: float = BURST_SECONDS) -> float:
    generator.ask(f"{command} seconds={WARM_SECONDS}")
    before = kernel_packets(server.host)
    answer = _trains(generator, command, seconds)
    slow = kernel_packets(server.host) - before
    assert slow < answer["received"] / 20, f"{slow} packets took the kernel: {answer}"
    return float(answer["received_pps"] / 1e6)


def _bypass_targets(bench: Bench, work: str, way: str, size: str, many: str) -> None:
    cipher = f"Cipher alone, {work.split(', ', 1)[1]}"
    bench.in_turn(cipher, "Mpps", {
        "Penstock": partial(_cipher_mpps, way, size),
        "intel-ipsec-mb, AVX2": partial(_cipher_mpps, way, size, "AVX2")})
    if bench.find(work, FORWARDING):
        bench.add(work, LIMIT, "Mpps",
                  1 / (1 / bench.median(work, FORWARDING) + 1 / bench.median(cipher, "Penstock")))
    bench.target(work, ONE_PEER, 0.8, over=LIMIT)
    bench.target(work, ONE_PEER, 1.5, over=SECGW)
    bench.target(work, many, 0.7, over=ONE_PEER)


def bypass(bench: Bench, lab: Lab) -> None:
    """one core from memif to memif with `bypass`, beside ipsec-secgw and plain forwarding"""
    many = f"Penstock, {bench.clients:,} peers"
    testpmd = shutil.which("dpdk-testpmd")
    with contextlib.ExitStack() as stack:
        server = memif_server(lab, lan=True)
        generator = stack.enter_context(Generator.on_memif(lab, "penstock", 2))
        generator.connect(bench.clients)
        for verb in ("up", "down"):  # until the server knows its next hops
            generator.ask(f"{verb} seconds=0.3 rate=20000")
        ours = partial(bypass_mpps, server, generator)
        if testpmd:
            forward = forwarder(stack, lab, "testpmd", testpmd,
                                "--total-num-mbufs=8192 --no-mlockall --stats-period=600", "(0-1)")
        else:
            bench.note("Skipped plain forwarding: dpdk-testpmd is not installed.")
        if bench.ipsec_secgw:
            gateway = secgw(stack, lab, bench.ipsec_secgw)
        else:
            bench.note("Skipped ipsec-secgw: give its path with --ipsec-secgw.")

        for way, verb, esp in (("encrypt", "down", "plain to=10.8.0.2"), ("decrypt", "up", "esp")):
            for size in SIZES:
                subjects = {ONE_PEER: partial(ours, f"{verb} size={size} clients=1"),
                            many: partial(ours, f"{verb} size={size}", LEASE_SECONDS)}
                if bench.ipsec_secgw:
                    subjects[SECGW] = partial(_forwarded_mpps, *gateway, f"{esp} size={size}")
                if testpmd:
                    subjects[FORWARDING] = partial(_forwarded_mpps, *forward,
                                                   f"plain to=10.8.0.2 size={size}")
                bench.in_turn(bypass_work(way, size), "Mpps", subjects, repeat=2)
                _bypass_targets(bench, bypass_work(way, size), way, size, many)


def _delivered_mpps(host: Host, generator: Generator, clients: int, fast: bool) -> float:
    """Counts what reaches a UDP socket. It is never read, so the kernel counts each as dropped."""
    def dropped() -> int:
        with host.entered():
            lines = Path("/proc/thread-self/net/udp").read_text().splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.split()[1].endswith(":0009"))

    command = f"up size=64 clients={clients} to={SERVER_INNER}"
    with host.socket(kind=socket.SOCK_DGRAM) as sink:
        sink.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        sink.bind((SERVER_INNER, 9))
        generator.ask(f"{command} seconds=0.3 rate=20000")  # until each peer has its lease
        before, slow, start = dropped(), host.udp_datagrams(), time.monotonic()
        generator.ask(f"{command} seconds=1")
        seconds = time.monotonic() - start
        delivered, slow = dropped() - before, host.udp_datagrams() - slow
    assert not fast or slow < delivered / 20, f"{slow} of {delivered} packets took the socket"
    return delivered / seconds / 1e6


def _veth_server(lab: Lab, kind: Kind, mode: str = "xdp") -> tuple[Host, Generator]:
    server, client = lab.pair()
    server.ip(ROUTE_TO_SOURCES)
    if kind.is_penstock:
        lab.server(kind, server, f"{CROWD}\ndataplane {mode}\ndataplane-cores {SUBJECT_CPU}")
    else:
        lab.server(kind, server, f"{CROWD}\nfast-io\nconnect-freq-initial 100000 1",
                   prefix=["taskset", "-c", str(SUBJECT_CPU)])
    return server, Generator.on_veth(lab, client)


def small(bench: Bench, lab: Lab) -> None:
    """64-byte UDP packets delivered through the TUN to a socket, beside OpenVPN"""
    crowd = min(bench.clients, 500)
    sockets, xdp = "Penstock, sockets on veth", "Penstock, AF_XDP on veth"
    with contextlib.ExitStack() as stack:
        slow = {"OpenVPN": _veth_server(lab, STOCK), sockets: _veth_server(lab, PENSTOCK, "socket")}
        ends = dict(slow)
        for name, kind in {"Penstock": PENSTOCK, **bench.earlier()}.items():
            ends[f"{name}, AF_XDP on veth"] = _veth_server(lab, kind)
            ends[f"{name}, DPDK over memif"] = (memif_server(lab, False, kind, name).host,
                                                Generator.on_memif(lab, name, 1))
        for _, generator in ends.values():
            stack.enter_context(generator)
        for _, generator in ends.values():
            generator.connect(crowd)
        for clients, flows in ((1, "one flow"), (crowd, f"{crowd} peers")):
            work = f"64 bytes to the TUN, {flows}"
            bench.in_turn(work, "Mpps", {
                subject: partial(_delivered_mpps, *end, clients, subject not in slow)
                for subject, end in ends.items()})
            for subject in (xdp, "Penstock, DPDK over memif"):
                bench.target(work, subject, 5, over="OpenVPN")
            bench.target(work, xdp, 0.9, over=sockets)
