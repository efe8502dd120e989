"""Traffic that checks what arrives: ping, TCP transfers, iperf3 and numbered UDP streams."""

import concurrent.futures
import hashlib
import itertools
import json
import random
import re
import select
import socket
import subprocess
import threading
import time
from dataclasses import dataclass
from typing import Optional

from .network import Host, family_of
from .process import PATIENCE, wait_for

SO_RCVBUFFORCE = 33
_iperf_ports = itertools.count(5201)


@dataclass(frozen=True)
class PingResult:
    """True if every request was answered."""
    sent: int
    times_ms: list[float]
    output: str
    requests: int  # more than `sent` if the answers were slow

    @property
    def received(self) -> int:
        return len(self.times_ms)

    def __bool__(self) -> bool:
        return self.received == self.sent


def ping(host: Host, address: str, count: int = 3, *, size: int = 56, interval: float = 0.01,
         timeout: float = 5, options: str = "") -> PingResult:
    """`assert ping(...)` for no loss, and `assert not ping(..., timeout=1).received` for no way."""
    # -W alone stops waiting two round trips after the last request, too soon on a busy machine.
    # With -w, ping goes on sending until it has enough answers: only the first requests count.
    deadline = int(timeout + count * interval + 0.5) or 1
    done = host.run(f"ping -n -c {count} -s {size} -i {interval} -w {deadline} {options} {address}",
                    check=False, timeout=deadline + PATIENCE)
    answers = re.findall(r"icmp_seq=(\d+) .*time=([\d.]+) ms$", done.stdout, re.MULTILINE)
    requests = re.search(r"(\d+) packets transmitted", done.stdout)
    return PingResult(count, [float(ms) for number, ms in answers if int(number) <= count],
                      (done.stdout + done.stderr)[-600:], int(requests[1]) if requests else 0)


def wait_reachable(host: Host, address: str, timeout: float = PATIENCE) -> None:
    wait_for(lambda: host.run(f"ping -n -c 1 -i 0.1 -w 1 {address}", check=False).returncode == 0,
             f"{host.name} to reach {address}", timeout)


def _exchange(connection: socket.socket, data: bytes) -> bytes:
    """Sends `data` and returns the digest of all that comes the other way meanwhile."""
    def send() -> None:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)

    digest = hashlib.sha256()
    with connection, concurrent.futures.ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        while block := connection.recv(1 << 18):
            digest.update(block)
        sending.result()
    return digest.digest()


def transfer(source: Host, target: Host, address: str, size: int = 1 << 20, *,
             compressible: bool = False, timeout: float = PATIENCE) -> int:
    """Connects to `address` on `target`, sends `size` bytes each way, and asserts that they arrive
    intact. Returns the MSS that the connecting side ended up with."""
    def payload() -> bytes:
        return (random.randbytes(40) * (size // 40 + 1))[:size] if compressible \
            else random.randbytes(size)

    there, back = payload(), payload()
    with target.socket(family_of(address)) as listener, source.socket(family_of(address)) as near:
        listener.bind((address, 0))
        listener.listen()
        for end in (listener, near):
            end.settimeout(timeout)
        near.connect(listener.getsockname())
        mss = near.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)
        far = listener.accept()[0]
        far.settimeout(timeout)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            arrived = pool.submit(_exchange, far, back)
            assert _exchange(near, there) == hashlib.sha256(back).digest(), "damaged coming back"
            assert arrived.result() == hashlib.sha256(there).digest(), "damaged on the way there"
    return mss


def iperf(source: Host, target: Host, address: str, seconds: int = 1, options: str = "") -> float:
    """Runs iperf3, and returns the bits a second that arrived."""
    port = next(_iperf_ports)
    with target.entered():
        server = subprocess.Popen(["iperf3", "--server", "--one-off", "--port", str(port)],
                                  stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: target.listens(port), "iperf3 to listen")
        done = source.run(f"iperf3 --json -c {address} -p {port} -t {seconds} "
                          f"--connect-timeout 10000 {options}", timeout=seconds + PATIENCE)
    finally:
        server.kill()
        server.wait()
    report = json.loads(done.stdout)
    assert "error" not in report, f"iperf3: {report['error']}"
    return float(report["end"]["sum_received"]["bits_per_second"])


class UdpStream:
    """Numbered datagrams from `source` to `address` on `target`, for the length of a `with` block.

    Afterwards: sent, received, lost, reordered, duplicated, damaged, and longest_gap in seconds.
    """

    def __init__(self, source: Host, target: Host, address: str, *, rate: float = 200,
                 size: int = 200, max_seconds: float = 300, drain: float = 3) -> None:
        """`drain` is how long to wait at the end for datagrams that are still missing."""
        self.sent = self.reordered = self.duplicated = self.damaged = 0
        self.longest_gap = 0.0
        self._source, self._target = source, target
        self._interval, self._max_seconds, self._drain = 1 / rate, max_seconds, drain
        self._filler = random.randbytes(size - 8)
        self._seen: set[int] = set()
        self._highest = -1
        self._last_arrival: Optional[float] = None
        self._receiver = target.socket(family_of(address), socket.SOCK_DGRAM)
        self._receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20)
        self._receiver.bind((address, 0))
        self._sender = source.socket(family_of(address), socket.SOCK_DGRAM)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    @property
    def received(self) -> int:
        return len(self._seen)

    @property
    def lost(self) -> int:
        return self.sent - self.received

    def wait_more(self, count: int = 20, timeout: float = PATIENCE) -> None:
        """Waits until `count` more datagrams have arrived."""
        goal = self.received + count
        wait_for(lambda: self.received >= goal, f"{count} more datagrams", timeout)

    def assert_perfect(self) -> None:
        assert self.sent and not (self.lost or self.duplicated or self.damaged), repr(self)
        # A receiver's sample, one a second, goes by way of the kernel and may come out of turn.
        assert self.reordered <= 1 + self.sent * self._interval, repr(self)

    def __repr__(self) -> str:
        missing = [number for number in range(self.sent) if number not in self._seen]
        return (f"<{self.sent} sent, {self.lost} lost {missing[:10]}, {self.reordered} reordered, "
                f"{self.duplicated} duplicated, {self.damaged} damaged, "
                f"longest gap {self.longest_gap:.3f} s>")

    def __enter__(self) -> "UdpStream":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._thread.join()
        self._sender.close()
        self._receiver.close()

    def _receive_until(self, deadline: float) -> None:
        while select.select([self._receiver], [], [], max(deadline - time.monotonic(), 0))[0]:
            data = self._receiver.recv(1 << 16)
            self._target.own_datagrams += 1
            now = time.monotonic()
            self.longest_gap = max(self.longest_gap, now - (self._last_arrival or now))
            self._last_arrival = now
            number = int.from_bytes(data[:8], "big")
            if data[8:] != self._filler or number >= self.sent:
                self.damaged += 1
            elif number in self._seen:
                self.duplicated += 1
            else:
                self._seen.add(number)
                self.reordered += number < self._highest
                self._highest = max(self._highest, number)

    def _run(self) -> None:
        due = time.monotonic()
        end = due + self._max_seconds
        while not self._stopping.is_set() and due < end:
            data = self.sent.to_bytes(8, "big") + self._filler
            self.sent += 1
            try:
                self._sender.sendto(data, self._receiver.getsockname())
                self._source.own_datagrams += 1
            except OSError:
                pass  # no route just now: it counts as lost
            # Catching up after a stall would be a burst, which a stock peer's socket may drop.
            due = max(due + self._interval, time.monotonic() - 10 * self._interval)
            self._receive_until(due)
        end = time.monotonic() + self._drain
        while self.lost and time.monotonic() < end:
            self._receive_until(time.monotonic() + 0.02)
