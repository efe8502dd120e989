"""A server that sends its clients to the internet, for `flow-offload`."""

import concurrent.futures
import contextlib
import random
import select
import socket
import struct
import threading
import time
from dataclasses import dataclass
from typing import Any, Iterator, Optional

from .daemon import PENSTOCK, STOCK, Daemon, Kind
from .lab import Lab
from .network import Host, family_of
from .ports import dpdk_port, leave_to_dpdk
from .process import PATIENCE, wait_for
from .traffic import SO_RCVBUFFORCE

SO_MAX_PACING_RATE = 47
FAR, FAR6 = "203.0.113.9", "2001:db8:9::9"
TUNNEL = """
    server-ipv6 fd00:8::/64
    push "route 203.0.113.0 255.255.255.0"
    push "route-ipv6 2001:db8:9::/64"
    push "rcvbuf 4000000"
    rcvbuf 4000000
"""
MASQUERADE = """
    table inet nat { chain out { type nat hook postrouting priority 100
        ip saddr 10.0.0.0/8 masquerade; ip6 saddr fd00::/16 masquerade; }; }
"""


@dataclass(frozen=True)
class Gateway:
    """The server has one NIC. Its router is the internet, and has FAR and FAR6."""
    server: Daemon
    client: Daemon
    internet: Host
    interface: str

    def flows(self) -> Any:
        return self.server.status()["flow_offload"][0]

    def carried(self) -> tuple[int, int]:
        """Packets from the tunnel, and into it."""
        way = self.server.status()["ways"]["flow"]
        return int(way["sent"]["packets"]), int(way["received"]["packets"])

    def tun_packets(self) -> int:
        """By the kernel's counters."""
        device = self.server.host.ip_json("-s link show tun0")[0]["stats64"]
        return int(device["rx"]["packets"] + device["tx"]["packets"])

    def host_packets(self) -> int:
        """By the daemon's counters, in which a merged packet counts as its segments."""
        way = self.server.status()["ways"]["host"]
        return int(way["sent"]["packets"] + way["received"]["packets"])

    def wait_carried(self) -> None:
        """Until nearly all of the present traffic, in both directions, leaves the kernel out."""
        def is_carried() -> bool:
            before, tun = self.carried(), self.tun_packets()
            time.sleep(0.2)
            moved = [now - then for now, then in zip(self.carried(), before)]
            return min(moved) > 5 and self.tun_packets() - tun <= sum(moved) / 10

        wait_for(is_carried, "the flows to be carried")


def gateway(lab: Lab, *, rules: str = MASQUERADE, offload: bool = True, dpdk: bool = False,
            config: str = "", client: str = "", client_kind: Kind = STOCK,
            offloads: bool = False, queues: int = 1) -> Gateway:
    host, internet, client_host = lab.routed(offloads=offloads, queues=queues)
    interface = "wan0" if dpdk else "eth0"
    internet.ip(f"address add {FAR}/32 dev lo", f"address add {FAR6}/128 dev lo",
                "route add 10.0.0.0/8 via 192.0.2.1", "route add fd00::/16 via 2001:db8::1")
    host.forward()
    if rules:
        host.nft(rules)
    if dpdk:
        host.ip("address flush dev eth0")
        leave_to_dpdk(host, "eth0")
        config += "\n" + dpdk_port("net_af_packet0,iface=eth0,framecnt=4096", 1)
    if offload:
        config += f"\nflow-offload {interface}"
    server = lab.server(PENSTOCK, host, f"{TUNNEL}\n{config}")
    if dpdk:
        host.ip("route add default via 192.0.2.254", "route add default via 2001:db8::254")
    return Gateway(server, lab.client(client_kind, client_host, client), internet, interface)


class Talk:
    """One UDP connection, in which both ends send by the clock whether they hear anything or not.

    The lists are by direction, out and then in.
    """

    def __init__(self, near: Host, far: Host, address: str = FAR, port: int = 0,
                 source: Optional[tuple[str, int]] = None) -> None:
        self.ends = [host.socket(family_of(address), socket.SOCK_DGRAM) for host in (near, far)]
        self.sent = [0, 0]
        self.numbers: list[list[int]] = [[], []]  # as they arrived
        self.latest = [0.0, 0.0]  # when the last to arrive was sent
        for end in self.ends:
            end.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 4 << 20)
            end.setblocking(False)
        self.ends[1].bind((address, port))
        if source:
            self.ends[0].bind(source)
        self.targets = [self.ends[1].getsockname(), None]

    def send(self) -> None:
        for way, end in enumerate(self.ends):
            if self.targets[way]:
                with contextlib.suppress(OSError):
                    end.sendto(struct.pack("!Id", self.sent[way], time.monotonic()),
                               self.targets[way])
                self.sent[way] += 1

    def receive(self, end: socket.socket) -> None:
        way = int(end is self.ends[0])
        with contextlib.suppress(OSError):
            while True:
                data, sender = end.recvfrom(100)
                number, self.latest[way] = struct.unpack("!Id", data)
                self.numbers[way].append(number)
                self.targets[1] = self.targets[1] or sender

    def assert_whole(self) -> None:
        for way in (0, 1):
            assert sorted(self.numbers[way]) == list(range(self.sent[way])), \
                (way, self.sent, len(self.numbers[way]), len(set(self.numbers[way])))


@contextlib.contextmanager
def talking(*talks: Talk, rate: float = 100, max_seconds: float = 200) -> Iterator[None]:
    owners = {end: talk for talk in talks for end in talk.ends}
    stopping = threading.Event()

    def listen(seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            for end in select.select(list(owners), [], [], left)[0]:
                owners[end].receive(end)

    def run() -> None:
        end = time.monotonic() + max_seconds
        while not stopping.is_set() and time.monotonic() < end:
            for talk in talks:
                talk.send()
            listen(1 / rate)
        for _ in range(20):
            if any(talk.sent != [len(heard) for heard in talk.numbers] for talk in talks):
                listen(0.05)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
        for end in owners:
            end.close()


@contextlib.contextmanager
def streaming(near: Host, far: Host, address: str = FAR, *, up: int = 0, down: int = 0,
              max_seconds: float = 200) -> Iterator[list[int]]:
    """One TCP connection, paced at so many bytes a second, which must lose and damage nothing.

    It gives the bytes that have arrived, out and then in. Neither end closes before both are done.
    """
    block = random.randbytes(50_021)
    twice, arrived, stopping = block * 2, [0, 0], threading.Event()
    deadline = time.monotonic() + max_seconds

    def send(end: socket.socket, rate: int) -> int:
        sent = 0
        end.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, rate or -1)
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, len(block))
        while rate and not stopping.is_set() and time.monotonic() < deadline:
            end.sendall(block)
            sent += len(block)
        return sent

    def receive(end: socket.socket, way: int) -> None:
        while data := end.recv(len(block)):
            assert twice.startswith(data, arrived[way] % len(block)), "damaged"
            arrived[way] += len(data)

    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor(4))
        listener, caller = (stack.enter_context(host.socket(family_of(address)))
                            for host in (far, near))
        listener.bind((address, 0))
        listener.listen()
        caller.settimeout(PATIENCE)
        caller.connect(listener.getsockname())
        ends = [caller, stack.enter_context(listener.accept()[0])]
        ends[1].settimeout(PATIENCE)
        senders = [pool.submit(send, end, rate) for end, rate in zip(ends, (up, down))]
        receivers = [pool.submit(receive, ends[1 - way], way)
                     for way, rate in enumerate((up, down)) if rate]
        try:
            yield arrived
        finally:
            stopping.set()
        sent = [sender.result() for sender in senders]
        wait_for(lambda: arrived == sent or any(one.done() for one in receivers), "the last bytes")
        for end in ends:
            end.shutdown(socket.SHUT_WR)
        for receiver in receivers:
            receiver.result()
        assert arrived == sent
