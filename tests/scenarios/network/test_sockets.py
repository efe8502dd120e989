"""The kernel's UDP sockets as the main path: one for each worker, and merged datagrams."""

import collections
import concurrent.futures
import contextlib
import os
import re
import select
import socket
import struct
import threading
import time

from harness import (PENSTOCK, SERVER_INNER, SERVER_OUTER, STOCK, Roles, Tunnel, ping, transfer,
                     wait_for, wait_reachable)

UDP_SEGMENT = 103
DATA_V2 = 9
SOCKET = "setenv opt dataplane socket\n"


@contextlib.contextmanager
def merging_relay(host, merged):
    """From port 1194 to the server's. Once `merged` has a key, each of the client's control packets
    goes as one message with its next data packet, the longer first."""
    def forward():
        held, client = collections.deque(), None
        while not stopping.is_set():
            for end in select.select([near, far], [], [], 0.1)[0]:
                packet, sender = end.recvfrom(2000)
                if end is far:
                    near.sendto(packet, client)
                    continue
                client = sender
                if merged and packet[0] >> 3 != DATA_V2:
                    held.append(packet)
                elif held:
                    first, second = sorted((held.popleft(), packet), key=len, reverse=True)
                    merged["data first" if first is packet else "control first"] += 1
                    far.sendmsg([first, second],
                                [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", len(first)))])
                else:
                    far.send(packet)

    stopping = threading.Event()
    with host.socket(kind=socket.SOCK_DGRAM) as near, host.socket(kind=socket.SOCK_DGRAM) as far, \
            concurrent.futures.ThreadPoolExecutor(1) as pool:
        near.bind(("0.0.0.0", 1194))
        far.connect((SERVER_OUTER, 1194))
        running = pool.submit(forward)
        try:
            yield
        finally:
            stopping.set()
        running.result()


def test_control_and_data_packets_in_one_message_both_arrive(lab):
    server_host, router, client_host = lab.routed()
    merged = collections.Counter()
    with merging_relay(router, merged):
        server = lab.server(PENSTOCK, server_host, SOCKET)
        client = lab.client(STOCK, client_host, "remote 198.51.100.254\nreneg-sec 1")
        wait_reachable(client_host, SERVER_INNER)
        merged["control first"] = 0
        handshakes = client.count("Control Channel: TLS")

        def has_renegotiated():
            answered = ping(client_host, SERVER_INNER, 25, size=16)
            assert answered, answered.output
            return client.count("Control Channel: TLS") >= handshakes + 2

        wait_for(has_renegotiated, "two renegotiations")
    assert merged["control first"] and merged["data first"], merged
    assert server.drops("malformed") == 0


def packets_a_message(tunnel):
    """On the server's sockets, as the client sends in bulk."""
    def counts():
        with tunnel.server.host.entered(), open("/proc/thread-self/net/snmp") as file:
            messages = re.findall(r"^Udp: (\d+)", file.read(), re.MULTILINE)[0]
        return tunnel.server.status()["ways"]["socket"]["received"]["packets"], int(messages)

    before = counts()
    transfer(tunnel.client.host, tunnel.server.host, SERVER_INNER, 400_000)
    packets, messages = (now - then for now, then in zip(counts(), before))
    return packets / messages


def test_the_kernel_merges_only_while_nothing_must_see_each_packet(lab):
    server_host, client_host = lab.pair(offloads=False)
    server_host.run("ethtool -K eth0 gro on")
    server_host.run("unshare", "--mount", "sh", "-ec", "mount -t sysfs sys /sys; "
                    "echo 500000 >/sys/class/net/eth0/gro_flush_timeout")
    tunnel = Tunnel(lab.server(PENSTOCK, server_host, SOCKET),
                    lab.client(PENSTOCK, client_host, SOCKET))
    wait_reachable(client_host, SERVER_INNER)

    for do, undo in (
        ("nft add table ip t; nft add chain ip t in '{ type filter hook input priority 0; }'; "
         "nft add rule ip t in udp dport 1194 limit rate over 1000000/second drop",
         "nft delete table ip t"),
        ("iptables-legacy -w -A INPUT -p udp -m quota --quota 1000000000 -j ACCEPT",
         "iptables-legacy -w -F INPUT"),
        ("tc qdisc add dev eth0 clsact; tc filter add dev eth0 ingress u32 match u32 0 0",
         "tc qdisc delete dev eth0 clsact"),
    ):
        wait_for(lambda: packets_a_message(tunnel) > 2, "datagrams to be merged")
        server_host.run("sh", "-ec", do)
        wait_for(lambda: packets_a_message(tunnel) < 1.05, f"merging to stop for: {do}")
        assert packets_a_message(tunnel) < 1.05
        server_host.run("sh", "-ec", undo)
    assert tunnel.server.drops("authentication") == 0


def test_each_worker_reads_its_own_peers_also_after_an_upgrade_and_a_crash(lab):
    server_host, hosts = lab.switched(3)
    cpu = min(os.sched_getaffinity(0))
    server = lab.server(PENSTOCK, server_host, f"{SOCKET}dataplane-cores {cpu},{cpu},{cpu}")
    for number, host in enumerate(hosts, 1):
        lab.client(STOCK, host, identity=f"client{number}")

    def check():
        readers = []
        for host in hosts:
            wait_reachable(host, SERVER_INNER)
            before = server.status()["workers"]
            # Nothing answers these, so no worker has anything to read from the tunnel's device.
            with host.socket(kind=socket.SOCK_DGRAM) as sender:
                for _ in range(50):
                    sender.sendto(b"x", ("10.8.0.200", 9))
            readers += wait_for(lambda: [
                index for index, worker in enumerate(server.status()["workers"])
                if worker["received_packets"] >= before[index]["received_packets"] + 50],
                "one worker to read them")
        assert sorted(readers) == [0, 1, 2]

    check()
    server.ctl("upgrade")
    check()
    server.kill_child("dataplane")
    server.wait_log("Replacing penstock-dataplane")
    check()


def packets_by_socket(daemon):
    ways = daemon.status()["ways"]["socket"]
    return ways["sent"]["packets"], ways["received"]["packets"]


def test_a_busy_worker_sends_bulk_by_its_socket_and_then_returns_to_the_port(lab):
    t = lab.tunnel(Roles(PENSTOCK, STOCK), both="verb 4")
    t.check()
    target = t.client.address()

    def detours():
        before = packets_by_socket(t.server)
        # The host makes these faster than a worker can send them, whatever the peer takes.
        with t.server.host.socket(kind=socket.SOCK_DGRAM) as sender:
            sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, 1300)
            end = time.monotonic() + 0.4
            while time.monotonic() < end:
                sender.sendto(bytes(40 * 1300), (target, 9))
        sent, received = (now - then for now, then in zip(packets_by_socket(t.server), before))
        return sent > 2000 and received < 50

    with t.client.host.socket(kind=socket.SOCK_DGRAM) as sink:
        sink.bind(("0.0.0.0", 9))
        wait_for(detours, "bulk to take the socket")
    transfer(t.server.host, t.client.host, target)
    assert t.client.count("bad packet ID|Decrypt packet error") == 0
    time.sleep(0.3)
    assert ping(t.client.host, SERVER_INNER, 10, interval=0.03)
    t.check()


def test_raising_rcvbuf_gives_no_less_than_the_default(lab):
    def buffers(daemon):
        listing = daemon.host.run("ss --udp --all --memory").stdout
        return max(map(int, re.findall(r"\brb(\d+)", listing)))

    server_host, client_host = lab.pair()
    server = lab.server(PENSTOCK, server_host, f'{SOCKET}rcvbuf 393216\npush "rcvbuf 393216"')
    client = lab.client(PENSTOCK, client_host, f"{SOCKET}rcvbuf 393216")
    wait_reachable(client_host, SERVER_INNER)
    assert buffers(server) == buffers(client) == 4 << 20
