"""Data packets on AF_XDP: what bypasses the kernel, and what is kept out."""

import dataclasses
import random
import socket
import time

import pytest

from harness import (NO_DETOUR, PENSTOCK, SERVER_INNER, STOCK, Capture, Roles, UdpStream, inject,
                     iperf, ping, transfer, wait_for, wait_reachable)
from harness.preload import Preload

AS_SERVER = Roles(PENSTOCK, STOCK)
DUAL_STACK = "server-ipv6 fd00:8::/112"


def device_packets(daemon):
    counts = daemon.host.ip_json(f"-s link show {daemon.device}")[0]["stats64"]
    return counts["rx"]["packets"], counts["tx"]["packets"]


def test_the_kernels_udp_counters_see_none_of_the_data(lab, roles):
    t = lab.tunnel(roles)
    t.check()
    ours, theirs = t.penstock.host.udp_datagrams(), t.stock.host.udp_datagrams()
    transfer(t.client.host, t.server.host, SERVER_INNER, 3 << 20)
    assert t.stock.host.udp_datagrams() - theirs > 4000
    assert t.penstock.host.udp_datagrams() - ours <= 4  # a late acknowledgement of the handshake


@pytest.mark.parametrize("version", [4, 6])
def test_large_packets_are_cut_on_the_way_out_and_merged_on_the_way_in(lab, version):
    t = lab.tunnel(Roles(PENSTOCK, PENSTOCK), DUAL_STACK, env=NO_DETOUR)
    t.check(version=version)
    with t.fast_path():
        transfer(t.client.host, t.server.host, t.server.address(version), 20 << 20)
    for daemon in (t.server, t.client):
        host = daemon.status()["ways"]["host"]
        written, read = device_packets(daemon)
        assert host["received"]["packets"] > 2 * read
        assert host["sent"]["packets"] > 2 * written


def test_replayed_damaged_and_truncated_packets_stay_out(lab, roles):
    t = lab.tunnel(roles)
    t.check()
    inner = t.penstock.address()
    with t.penstock.host.socket(kind=socket.SOCK_DGRAM) as receiver, \
            t.stock.host.socket(kind=socket.SOCK_DGRAM) as sender:
        receiver.bind((inner, 7000))
        receiver.settimeout(10)
        with Capture(t.stock.host) as capture:
            sender.sendto(b"once" * 100, (inner, 7000))
            assert receiver.recv(2000) == b"once" * 100
        good, = [d for d in capture.datagrams(outgoing=True) if d.is_data and len(d.payload) > 400]

        def changed(payload):
            return dataclasses.replace(good, payload=payload)

        def flipped(at):
            payload = bytearray(good.payload)
            payload[at] ^= 1
            return changed(bytes(payload))

        cases = {
            "replay": [good] * 5,
            "authentication": [flipped(at) for at in (4, 7, 8, 23, 24, len(good.payload) - 1)] +
                              [changed(good.payload[:size]) for size in (25, 100, 400)],
            "malformed": [changed(good.payload[:size]) for size in (4, 8, 23)],
            "unknown_key": [flipped(0)],
        }
        with UdpStream(t.stock.host, t.penstock.host, inner) as stream:
            for reason, frames in cases.items():
                before = t.penstock.drops(reason)
                inject(t.stock.host, *frames)
                wait_for(lambda: t.penstock.drops(reason) - before == len(frames), reason)
            noise = random.Random(1)
            inject(t.stock.host, *(changed(good.payload[:4] + noise.randbytes(size))
                                   for size in range(0, 1400, 7)))
            stream.wait_more()
        stream.assert_perfect()
        receiver.setblocking(False)
        with pytest.raises(BlockingIOError):
            receiver.recv(2000)
    t.check()


@pytest.mark.parametrize("version, forged", [(4, "10.8.0.3"), (4, "10.9.9.9"), (6, "fd00:8::77")])
def test_a_client_cannot_send_from_an_address_that_is_not_its_own(lab, version, forged):
    server_host, hosts = lab.switched(2)
    server = lab.server(PENSTOCK, server_host, DUAL_STACK)
    liar, other = (lab.client(STOCK, host, identity=f"client{n}")
                   for n, host in enumerate(hosts, 1))
    assert other.address() == "10.8.0.3"
    target = server.address(version)
    wait_reachable(liar.host, target)
    liar.host.ip(f"address add {forged} dev lo")
    before = server.drops("bad_source")
    with Capture(server_host, server.device) as capture:
        assert not ping(liar.host, target, timeout=0.5, options=f"-I {forged}").received
        assert ping(other.host, target) and ping(liar.host, target)
    source = socket.inet_pton(socket.AF_INET6 if version == 6 else socket.AF_INET, forged)
    assert server.drops("bad_source") >= before + 3
    assert forged == other.address() or not [p for p in capture.frames() if source in p]


def starting_after(lab, packet_id):
    """The environment in which Penstock starts each peer's first key after this id."""
    preload = Preload(lab, "first_packet_id", "FIRST_PACKET_ID_FILE")
    preload.set(packet_id)
    return preload.env


@pytest.mark.parametrize("first", [0xBFFFFF00, 0xFF000000], ids=["ahead-of-need", "past-stock's"])
def test_a_counter_near_its_limit_brings_a_new_key_and_no_nonce_repeats(lab, roles, first):
    server_host, client_host = lab.pair()
    env = starting_after(lab, first)
    with Capture(client_host if roles.server.is_penstock else server_host) as capture:
        server = lab.server(roles.server, server_host, "hand-window 4", env=env)
        client = lab.client(roles.client, client_host, "hand-window 4", env=env)
        ours, theirs = (server, client) if server.kind.is_penstock else (client, server)
        wait_reachable(client_host, SERVER_INNER)

        def sent():
            return [(d.key_id, d.payload[4:8]) for d in capture.datagrams(False) if d.is_data]

        with UdpStream(ours.host, theirs.host, theirs.address()) as stream:
            wait_for(lambda: ours.status()["clients"][0]["keys"] == 2, "a second key")
            wait_for(lambda: sent()[-1][0] == 1, "packets under the second key")
            stream.wait_more()
    stream.assert_perfect()
    nonces = sent()
    assert int.from_bytes(nonces[0][1], "big") > first
    assert len(set(nonces)) == len(nonces)


def test_sending_stops_at_the_last_packet_id(lab):
    server_host, client_host = lab.pair()
    server = lab.server(PENSTOCK, server_host, env=starting_after(lab, 2**32 - 200))
    # With the client's answer to the soft reset lost, no new key can come.
    client_host.nft("table inet t { chain c { type filter hook output priority 0; "
                    "udp dport 1194 @th,69,3 != 0 drop; }; }")
    with Capture(client_host) as capture:
        client = lab.client(STOCK, client_host)
        with UdpStream(server_host, client_host, client.address(), rate=2000, drain=0):
            wait_for(lambda: server.drops("key_exhausted") > 20, "the key to run out")
    ids = [int.from_bytes(d.payload[4:8], "big") for d in capture.datagrams(False) if d.is_data]
    assert ids == list(range(2**32 - 199, 2**32))


def test_it_sleeps_when_idle_and_polls_under_load(lab):
    t = lab.tunnel(Roles(PENSTOCK, PENSTOCK))
    t.check()

    def worker():
        return t.server.status()["workers"][0]

    time.sleep(0.3)
    before = worker()
    time.sleep(1)
    idle = worker()
    assert idle["sleeps"] - before["sleeps"] < 20
    iperf(t.client.host, t.server.host, SERVER_INNER)
    loaded = worker()
    packets, sleeps = (loaded[name] - idle[name] for name in ("received_packets", "sleeps"))
    assert packets > 3 * sleeps


def test_the_socket_fallback_carries_traffic_and_says_so(lab, roles):
    server_host, client_host = lab.pair()
    server = lab.server(roles.server, server_host, "setenv opt dataplane socket")
    client = lab.client(roles.client, client_host, "setenv opt dataplane socket")
    wait_reachable(client_host, SERVER_INNER)
    transfer(client_host, server_host, SERVER_INNER)
    packets = (server if server.kind.is_penstock else client).packets()
    assert packets["fast"] == 0 and packets["socket"] > 1400


def test_data_v1_is_found_by_its_address(lab):
    t = lab.tunnel(AS_SERVER, client='pull-filter ignore "peer-id"')
    with Capture(t.client.host) as capture:
        t.check()
    assert {d.opcode for d in capture.datagrams(outgoing=True) if d.is_data} == {6}
