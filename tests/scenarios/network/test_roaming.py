"""Peers that change their address or port, and packets that only pretend to."""

from dataclasses import replace

from harness import (PENSTOCK, READY, SERVER_INNER, STOCK, Capture, Roles, UdpStream, Tunnel,
                     inject, ping, wait_for, wait_reachable)
from harness.paths import peer_paths, wait_path

RENEGOTIATED = r"TLS: soft reset"
HANDSHAKE_DONE = r"Control Channel: TLS"


def translate(router, endpoint):
    """The client's NAT forgets its mapping, and makes a new one. It drops what the server sends
    in between, whose tracking entry would otherwise take the one port."""
    router.nft("table ip roam\ndelete table ip roam\ntable ip roam { chain out {"
               " type nat hook postrouting priority 100;"
               f" oif eth0 udp dport 1194 snat to {endpoint}; }};"
               " chain in { type filter hook prerouting priority 0;"
               " iif eth0 udp sport 1194 ct state new drop; }; }")
    router.run("conntrack -F")


def test_client_behind_nat_changes_port_and_then_address(lab):
    tunnel = lab.tunnel(Roles(PENSTOCK, STOCK), routed=True)
    tunnel.router.ip("address add 192.0.2.77/24 dev eth0")
    with UdpStream(tunnel.client.host, tunnel.server.host, SERVER_INNER) as stream:
        for endpoint in ("192.0.2.254:4000", "192.0.2.254:4001", "192.0.2.77:4001"):
            translate(tunnel.router, endpoint)
            wait_path(tunnel.server, remote=endpoint)
            tunnel.check(20_000)
    assert stream.lost == 0 and tunnel.client.count(READY) == 1


def test_client_host_gets_another_address(lab, roles):
    tunnel = lab.tunnel(roles, routed=True)
    tunnel.check(20_000)
    tunnel.client.host.ip("address delete 198.51.100.2/24 dev eth0",
                          "address add 198.51.100.3/24 dev eth0",
                          "route add default via 198.51.100.254")
    wait_reachable(tunnel.client.host, SERVER_INNER)
    wait_path(tunnel.penstock)
    tunnel.check(20_000)
    assert tunnel.client.count(READY) == 1


def test_move_just_before_a_rekey(lab):
    """The first packet from the new port is the one that starts the renegotiation."""
    server_host, router, client_host = lab.routed()
    translate(router, "192.0.2.254:4000")
    tunnel = Tunnel(lab.server(PENSTOCK, server_host, "keepalive 60 600"),
                    lab.client(STOCK, client_host, "reneg-sec 3"))
    client = tunnel.client
    assert ping(client_host, SERVER_INNER)
    done = client.count(HANDSHAKE_DONE)
    translate(router, "192.0.2.254:4001")
    client.wait_log(RENEGOTIATED, done)
    with UdpStream(client_host, server_host, SERVER_INNER) as stream:
        client.wait_log(HANDSHAKE_DONE, done + 1)
        stream.wait_more()
    stream.assert_perfect()
    wait_path(tunnel.server, remote="192.0.2.254:4001")
    tunnel.ping_fast(client_host, SERVER_INNER, control=60)
    assert client.count(READY) == 1


def test_replayed_forged_and_late_packets_move_nobody(lab):
    tunnel = lab.tunnel(Roles(PENSTOCK, STOCK), routed=True)
    server, client_host = tunnel.server, tunnel.client.host
    tunnel.check(20_000)
    home = peer_paths(server)[0]["remote"]
    with Capture(client_host) as capture:
        tunnel.router.drop_forwarded("iif eth1")
        assert not ping(client_host, SERVER_INNER, 1, timeout=0.5).received
        tunnel.router.drop_forwarded(None)
        assert ping(client_host, SERVER_INNER)
    sent = [replace(packet, source="198.51.100.66") for packet in capture.datagrams(outgoing=True)
            if packet.is_data]
    late, replayed = sent[0], sent[-1]
    forged = replace(replayed, payload=replayed.payload[:4] + b"\0\1\0\0" + replayed.payload[8:])
    before = server.packets()["socket"]
    inject(client_host, replayed, forged, late)
    wait_for(lambda: server.packets()["socket"] >= before + 3, "the three packets to arrive")
    wait_for(lambda: server.drops("replay") and server.drops("authentication"), "their drops")
    # Traffic from the server first: any from the client would move it back.
    with UdpStream(server.host, client_host, tunnel.client.address()) as stream:
        stream.wait_more()
    stream.assert_perfect()
    assert [path["remote"] for path in peer_paths(server)] == [home]
    tunnel.check(20_000)
