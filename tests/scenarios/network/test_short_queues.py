"""What waits in front of a packet. These count packets; scripts/bench times them."""

import contextlib
import platform
import re
import signal
import socket
import struct

import pytest

from harness import (PENSTOCK, SERVER_INNER, SERVER_OUTER, STOCK, Roles, UdpStream, wait_for,
                     wait_reachable)
from harness.traffic import SO_RCVBUFFORCE

UDP_SEGMENT = 103
KERNEL = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))


def arrivals(receiver, got):
    with contextlib.suppress(BlockingIOError):
        while True:
            got.append(receiver.recv(2000, socket.MSG_DONTWAIT))
    return got


@pytest.mark.skipif(KERNEL < (6, 2), reason="a TUN device takes large UDP packets from Linux 6.2")
def test_a_quiet_flow_overtakes_a_bulk_one(lab):
    reads, segments = 300, 64
    server_host, client_host = lab.pair(offloads=False)
    server = lab.server(PENSTOCK, server_host)
    address = lab.client(STOCK, client_host).address()
    wait_reachable(client_host, SERVER_INNER)

    with client_host.socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_UDP) as wire, \
            server_host.socket(kind=socket.SOCK_DGRAM) as bulk, \
            server_host.socket(kind=socket.SOCK_DGRAM) as quiet:
        wire.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        wire.bind(("192.0.2.2", 0))
        quiet.bind((SERVER_OUTER, 0))
        server.kill_child("dataplane", signal.SIGSTOP)
        for _ in range(reads):
            bulk.sendmsg([bytes(100 * segments)],
                         [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", 100))], 0, (address, 9))
        quiet.sendto(bytes(900), (address, 9))
        server.kill_child("dataplane", signal.SIGCONT)
        got = []
        wait_for(lambda: any(len(packet) > 900 for packet in arrivals(wire, got)), "the quiet flow")
    ahead = [len(packet) > 900 for packet in got].index(True)
    assert 0 < ahead < reads * segments / 2


def tcp_tunnel(lab, roles, server=""):
    tunnel = lab.tunnel(roles, f"proto tcp-server\n{server}", "proto tcp-client", routed=True)
    wait_reachable(tunnel.client.host, SERVER_INNER)
    return tunnel


def test_a_slow_tcp_line_keeps_little_waiting(lab, roles):
    tunnel = tcp_tunnel(lab, roles)
    for device in ("eth0", "eth1"):
        tunnel.router.run(f"tc qdisc add dev {device} root tbf rate 4mbit burst 4k latency 30ms")
    ours, theirs = tunnel.penstock, tunnel.stock

    def taken():
        return ours.status()["ways"]["stream"]["sent"]["packets"]

    before = taken()
    with UdpStream(ours.host, theirs.host, theirs.address(), rate=1500, size=1000,
                   drain=0) as stream:
        # A fixed megabyte would hold 1,000 of them, and be full by now.
        wait_for(lambda: stream.sent - stream.received > 1200, "the line to fall far behind")
        wait_for(lambda: taken() - before - stream.received < 200, "the queue to be short")
    assert stream.received > 200 and not (stream.damaged or stream.reordered)


@pytest.mark.parametrize("limit", [300, 600])
def test_tcp_queue_limit_sets_how_many_wait(lab, limit):
    tunnel = tcp_tunnel(lab, Roles(PENSTOCK, STOCK), f"tcp-queue-limit {limit}\nsndbuf 16384")
    server, client = tunnel.server, tunnel.client

    def taken():
        return server.status()["ways"]["stream"]["sent"]["packets"]

    address, before = client.address(), taken()
    tunnel.router.sysctl("net.ipv4.ip_forward", 0)
    with UdpStream(server.host, client.host, address, rate=1500, size=1000, drain=0):
        wait_for(lambda: server.status()["drops"]["stream_full"] > 100, "the queue to overflow")
    assert limit <= taken() - before < limit + 100  # the kernel's buffer holds some too
