"""The rows in which a program's ports pass buffers by pointer, so that only its own work counts."""

import contextlib
import mmap
import statistics
import time
from functools import partial
from typing import Callable

from harness import Lab, Process, program

from .generator import SUBJECT_CPU, Generator
from .packets import ONE_PEER, SECGW, forwarder, kernel_packets, memif_server, running, secgw
from .results import Bench

TRAIN, RESULTS = 4096, 4096
SECONDS = 0.15
LEASE_SECONDS = 1.3  # so that the renewal of every lease is in the figure
OURS, LIBRARY = "cipher alone, Penstock's", "cipher alone, intel-ipsec-mb's"
WAYS = (("encrypt", "down", "plain to=10.8.0.2"), ("decrypt", "up", "esp"))
CIPHERS = {"AES-256-GCM": "AES-256-GCM", "CHACHA20-POLY1305": "ChaCha20-Poly1305",
           "AES-256-CBC": "AES-256-CBC with SHA256"}


class PointerPort:
    """Steers pointer_port.c, in the program that is given `env`."""

    def __init__(self, lab: Lab, name: str) -> None:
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
        report[0], report[1], report[2] = TRAIN, 0, 0
        start = time.monotonic()
        for _ in range(9):
            answer = generator.ask(f"{command} seconds={seconds} train={TRAIN} pause=0.002")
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
                 cipher: str = "AES-256-GCM") -> None:
        name = f"{cipher}-{len(cpus)}"
        config = f"data-ciphers {cipher}\nauth SHA256"
        self.port = PointerPort(lab, name)
        self.daemon = memif_server(
            lab, lan=True, name=name, env=self.port.env,
            config=f"{config}\ndataplane-cores {','.join(map(str, cpus))}")
        self.generator = stack.enter_context(Generator.on_memif(lab, name, 2, config))
        self.generator.connect(clients)
        for verb in ("up", "down"):  # until it knows its next hops
            self.generator.ask(f"{verb} seconds=0.1 rate=20000")

    def mpps(self, command: str, seconds: float = SECONDS) -> float:
        # Peers that were idle have no leases yet.
        for _ in range(9):
            before = kernel_packets(self.daemon.host)
            warm = self.generator.ask(f"{command} seconds={seconds / 4} train={TRAIN // 4}")
            if kernel_packets(self.daemon.host) - before < warm["sent"] / 20:
                break
        before = kernel_packets(self.daemon.host)
        rate = self.port.mpps(self.generator, command, seconds)
        slow = kernel_packets(self.daemon.host) - before
        assert slow < self.port.trains * TRAIN / 10, f"{command}: {slow} packets took the kernel"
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
                bench.target(work, many, 0.75, over=ONE_PEER)
                if size == 64:
                    bench.target(work, ONE_PEER, 0.5, over=LIBRARY)
                    bench.target(work, ONE_PEER, 1.5, over=SECGW)
                else:
                    bench.target(work, ONE_PEER, 0.85, over=OURS)
