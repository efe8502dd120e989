"""The rows in which a program's ports pass buffers by pointer, so that only its own work counts."""

import contextlib
import json
import mmap
import socket
import statistics
import subprocess
import time
from functools import partial
from typing import Callable, Mapping

from harness import PENSTOCK, SERVER_INNER, Daemon, Kind, Lab, Process, program

from .generator import CROWD, GENERATOR_CPU, ROUTE_TO_SOURCES, SUBJECT_CPU, Generator
from .packets import ONE_PEER, SECGW, forwarder, kernel_packets, memif_server, running, secgw
from .results import Bench
from .usage import cpu_seconds

RESULTS = 4096
TRAIN = 2048  # as many buffers as a NIC's two rings hold
LONG_TRAIN = 4096  # since two workers take longer to get into their stride
TWO_CPUS = [SUBJECT_CPU, GENERATOR_CPU]  # the generator sleeps while a train is timed
SECONDS = 0.15
LEASE_SECONDS = 1.3  # so that the renewal of every lease is in the figure
QUIET = "keepalive 900 1800"  # or those of idle peers would count as packets that took the kernel
OURS, LIBRARY = "cipher alone, Penstock's", "cipher alone, intel-ipsec-mb's"
WAYS = (("encrypt", "down", "plain to=10.8.0.2"), ("decrypt", "up", "esp"))
WITH, WITHOUT, RATIO = "Penstock", "without", "against no sharing"
SHARING: dict[str, Mapping[str, str]] = {WITH: {}, WITHOUT: {"PENSTOCK_NO_SHARING": "1"}}
CROWD_SIZE, LIGHT_RATE = 500, 10_000
CIPHERS = {"AES-256-GCM": "AES-256-GCM", "CHACHA20-POLY1305": "ChaCha20-Poly1305",
           "AES-256-CBC": "AES-256-CBC with SHA256"}


class PointerPort:
    """Steers pointer_port.c, in the program that is given `env`."""

    def __init__(self, lab: Lab, name: str, train: int = TRAIN) -> None:
        self.train = train
        path = lab.directory / f"{name}.report"
        path.write_bytes(bytes(8 * (3 + RESULTS)))
        with path.open("r+b") as file:
            self._report = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
        self.env = {"LD_PRELOAD": str(program("tests/bench/pointer-port.so")),
                    "POINTER_PORT": str(path)}
        self.trains, self.kernel_share = 0, 0.0  # in the latest measurement

    def mpps(self, generator: Generator, command: str, seconds: float = SECONDS) -> float:
        """The median train's rate, less the share of each second that the kernel took."""
        report = self._report
        report[0], report[1], report[2] = self.train, 0, 0
        start = time.monotonic()
        for _ in range(9):
            answer = generator.ask(f"{command} seconds={seconds} train={self.train} pause=0.002")
            if report[2]:
                break
        self.kernel_share = report[1] / 1e9 / (time.monotonic() - start)
        report[0], self.trains = 0, report[2]
        assert report[2], f"{command}: nothing could be timed"
        assert answer["received"] > 0.99 * answer["sent"], f"{command}: {answer}"
        return statistics.median(report[3:3 + report[2]]) * (1 - self.kernel_share) / 1e6


class Server:
    """Penstock between two such ports, with its clients."""

    def __init__(self, stack: contextlib.ExitStack, lab: Lab, cpus: list[int], clients: int,
                 cipher: str = "AES-256-GCM", train: int = TRAIN, kind: Kind = PENSTOCK,
                 env: Mapping[str, str] = {}) -> None:
        name = "-".join([kind.name, cipher, str(len(cpus)), *env])
        config = f"data-ciphers {cipher}\nauth SHA256"
        self.port = PointerPort(lab, name, train)
        self.daemon = memif_server(
            lab, lan=True, kind=kind, name=name, env={**self.port.env, **env},
            config=f"{config}\n{QUIET}\ndataplane-cores {','.join(map(str, cpus))}")
        self.daemon.host.ip("link set wan0 mtu 1600")  # for CBC's longer packets
        self.daemon.host.sysctl("net.ipv6.conf.tun0.disable_ipv6", 1)  # or it solicits routers
        self.generator = stack.enter_context(Generator.on_memif(lab, name, 2, config))
        self.generator.connect(clients)
        for verb in ("up", "down"):  # until it knows its next hops
            self.generator.ask(f"{verb} seconds=0.1 rate=20000")

    def _warm(self, command: str, seconds: float) -> None:
        """Peers that were idle have no leases yet."""
        for _ in range(9):
            before = kernel_packets(self.daemon.host)
            warm = self.generator.ask(f"{command} seconds={seconds / 4} train=512 "
                                      "pause=0.0005")
            if kernel_packets(self.daemon.host) - before < warm["sent"] / 20:
                break

    def settle(self) -> None:
        """Until the leases of idle peers have lapsed, their probes would count against the next."""
        for _ in range(9):
            before = kernel_packets(self.daemon.host)
            time.sleep(LEASE_SECONDS)
            if kernel_packets(self.daemon.host) == before:
                break

    def mpps(self, command: str, seconds: float = SECONDS) -> float:
        self._warm(command, seconds)
        before = kernel_packets(self.daemon.host)
        rate = self.port.mpps(self.generator, command, seconds)
        slow = kernel_packets(self.daemon.host) - before
        timed = self.port.trains * self.port.train
        assert slow < timed / 10, f"{command}: {slow} packets took the kernel"
        return rate


def _yardstick(lab: Lab, name: str,
               start: Callable[..., tuple[Process, Generator]]) -> Callable[[str], float]:
    port = PointerPort(lab, name)
    process, generator = start(name=name, env=port.env)

    def measure(command: str) -> float:
        with running(process):
            return port.mpps(generator, command)
    return measure


def pipeline(bench: Bench, lab: Lab) -> None:
    """one core between ports that pass pointers, beside the cipher alone and ipsec-secgw"""
    many = f"Penstock, {bench.clients:,} peers"
    with contextlib.ExitStack() as stack:
        server = Server(stack, lab, [SUBJECT_CPU], bench.clients)
        others = {subject: _yardstick(lab, name, partial(
            forwarder, stack, lab, path=str(program("cipher-alone")), options=name))
            for subject, name in ((OURS, "penstock"), (LIBRARY, "library"))}
        if bench.ipsec_secgw:
            others[SECGW] = _yardstick(lab, "secgw", partial(secgw, stack, lab, bench.ipsec_secgw))
        else:
            bench.note("Skipped ipsec-secgw: give its path with --ipsec-secgw.")

        for way, verb, esp in WAYS:
            for size in (64, 1420):
                work = f"Pipeline on one core, {way}ing, {size} bytes"
                subjects = {subject: partial(measure, f"{esp} size={size}")
                            for subject, measure in others.items()}
                subjects[ONE_PEER] = partial(server.mpps, f"{verb} size={size} clients=1")
                for _ in range(bench.rounds):
                    for subject, measure in [*subjects.items()] * 2:
                        bench.add(work, subject, "Mpps", measure())
                    bench.add(work, many, "Mpps", server.mpps(f"{verb} size={size}", LEASE_SECONDS))
                    bench.add(f"Leases of {bench.clients:,} busy peers", f"{way}ing",
                              "% of the worker", 100 * server.port.kernel_share)
                    server.settle()
                bench.target(work, many, 0.75, over=ONE_PEER)
                if size == 64:
                    bench.target(work, ONE_PEER, 0.5, over=LIBRARY)
                    bench.target(work, ONE_PEER, 1.5, over=SECGW)
                else:
                    bench.target(work, ONE_PEER, 0.85, over=OURS)


def _cached_mpps(cipher: str, way: str, cpus: list[int]) -> float:
    """`penstockctl speed` on each of these CPUs at once."""
    runs = [subprocess.Popen(["taskset", "-c", str(cpu), program("penstock-dataplane"), "--speed",
                              "--json", f"--cipher={cipher}", "--size=1420"],
                             stdout=subprocess.PIPE) for cpu in cpus]
    return float(sum(json.loads(run.communicate()[0])["results"][0][f"{way}_pps"]
                     for run in runs) / 1e6)


def _compare_workers(bench: Bench, cipher: str, way: str, command: str, one: Server,
                     two: Server) -> None:
    work = f"One tunnel, {CIPHERS[cipher]}, {way}ing, 1420 bytes"
    alone = "cipher in cache, one core"
    bench.in_turn(work, "Mpps", {
        "one worker": partial(one.mpps, command, 2 * SECONDS),
        "two workers": partial(two.mpps, command, 2 * SECONDS),
        alone: partial(_cached_mpps, cipher, way, [SUBJECT_CPU]),
        "cipher in cache, two cores": partial(_cached_mpps, cipher, way, TWO_CPUS)}, repeat=2)
    bench.target(work, "two workers", 1.7, over="one worker")
    # All but the cipher stays with the owner. The best samples are the least disturbed.
    best = {figure.subject: max(figure.samples) for figure in bench.figures if figure.work == work}
    serial = 1 - best["one worker"] / best[alone]
    if serial < 0.02:
        bench.note(f"{work}: the serial share is too small to tell from the noise.")
        return
    bench.add(work, "serial share", "% of one worker", 100 * serial)
    bench.add(work, "ceiling, calculated", "times one worker", 1 / serial)


def sharing(bench: Bench, lab: Lab) -> None:
    """one tunnel on two workers and on one, between ports that pass pointers"""
    for cipher in CIPHERS:
        with contextlib.ExitStack() as stack:
            servers = [Server(stack, lab, TWO_CPUS[:count], 1, cipher, LONG_TRAIN)
                       for count in (1, 2)]
            for way, verb, _ in WAYS:
                _compare_workers(bench, cipher, way, f"{verb} size=1420", *servers)
            for server in servers:
                server.daemon.stop()


def _light_load(server: Daemon, generator: Generator) -> float:
    command = f"up size=1420 to={SERVER_INNER} rate={LIGHT_RATE}"
    generator.ask(f"{command} seconds=0.05")  # until it has its lease
    used, carried = cpu_seconds(server), server.packets()["host"]
    sent = generator.ask(f"{command} seconds=0.2")["sent"]
    used = cpu_seconds(server) - used
    assert server.packets()["host"] - carried > 0.99 * sent, "packets were lost"
    return float(1e6 * used / sent)


def _in_pairs(bench: Bench, work: str, unit: str,
              subjects: Mapping[str, Callable[[], float]], repeat: int = 2) -> None:
    """The machine's speed wanders by more than the difference, so each pair gives a ratio."""
    for turn in range(repeat * bench.rounds):
        pair = {subject: subjects[subject]() for subject in sorted(subjects, reverse=turn % 2 == 0)}
        bench.add(work, WITH, unit, pair[WITH])
        bench.add(work, RATIO, "times", pair[WITH] / pair[WITHOUT])


def sharing_cost(bench: Bench, lab: Lab) -> None:
    """what being able to share a tunnel costs where it is of no use"""
    with contextlib.ExitStack() as stack:
        servers = {subject: Server(stack, lab, TWO_CPUS, CROWD_SIZE, train=LONG_TRAIN, env=env)
                   for subject, env in SHARING.items()}
        for way, verb, _ in WAYS:
            for size in (64, 1420):
                work = f"{CROWD_SIZE} peers on two workers, {way}ing, {size} bytes"
                _in_pairs(bench, work, "Mpps", {
                    subject: partial(server.mpps, f"{verb} size={size}", 2 * SECONDS)
                    for subject, server in servers.items()})
                bench.target(work, RATIO, 0.97)
        for server in servers.values():
            server.daemon.stop()
    with contextlib.ExitStack() as stack:
        work, subjects = f"Server CPU, one peer at {LIGHT_RATE:,} packets a second", {}
        for subject, env in SHARING.items():
            host, far = lab.pair()
            host.ip(ROUTE_TO_SOURCES)
            daemon = lab.server(PENSTOCK, host, CROWD, env=env)
            stack.enter_context(host.socket(kind=socket.SOCK_DGRAM)).bind((SERVER_INNER, 9))
            generator = stack.enter_context(Generator.on_veth(lab, far))
            generator.connect(1)
            subjects[subject] = partial(_light_load, daemon, generator)
        _in_pairs(bench, work, "us a packet", subjects, repeat=16)
        bench.target(work, RATIO, 1.03, at_most=True)
