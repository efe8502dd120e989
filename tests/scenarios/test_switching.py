"""A `dev tap` server as an Ethernet switch."""

import pytest

from harness import (PENSTOCK, SERVER_INNER, STOCK, Capture, fast_path, inject, link, ping,
                     transfer, wait_for, wait_reachable)

BROADCAST = b"\xff" * 6
EXPERIMENTAL = b"\x88\xb5"


def mac(number):
    return bytes([2, 0, 0, 0, 1, number])


def frame(destination, source, text, vlan=None):
    tag = b"" if vlan is None else b"\x81\x00" + vlan.to_bytes(2, "big")
    return destination + source + tag + EXPERIMENTAL + text.ljust(46, b".")


def seen(capture, text):
    return [data for data in capture.frames(outgoing=False) if text in data]


def start(lab, config, count=2):
    server_host, hosts = lab.switched(count)
    server = lab.server(PENSTOCK, server_host, "dev tap\n" + config)
    clients = [lab.client(STOCK, host, "dev tap", identity=f"client{n}", wait=False)
               for n, host in enumerate(hosts, 1)]
    return server, [client.wait_ready() for client in clients]


def test_frames_cross_in_both_roles(lab, roles):
    lab.tunnel(roles, both="dev tap").check(2 << 20)


def test_broadcasts_are_flooded_and_unicast_follows_the_latest_owner(lab):
    server, (a, b, c) = start(lab, "client-to-client", 3)
    for client in (a, b, c):
        wait_reachable(client.host, SERVER_INNER)
    with Capture(server.host, "tap0") as host, Capture(a.host, "tap0") as at_a, \
            Capture(b.host, "tap0") as at_b, Capture(c.host, "tap0") as at_c, fast_path(server):
        inject(a.host, frame(BROADCAST, mac(1), b"hello"), device="tap0")
        wait_for(lambda: all(seen(where, b"hello") for where in (host, at_b, at_c)), "the flood")
        inject(b.host, frame(mac(1), mac(2), b"first"), device="tap0")
        wait_for(lambda: seen(at_a, b"first"), "the unicast frame")
        inject(c.host, frame(BROADCAST, mac(1), b"moved"), device="tap0")
        wait_for(lambda: seen(at_b, b"moved"), "the move")
        inject(b.host, frame(mac(1), mac(2), b"second"), device="tap0")
        inject(server.host, frame(mac(9), mac(8), b"unknown"), device="tap0")
        wait_for(lambda: seen(at_c, b"second"), "the frame to follow its owner")
        transfer(a.host, b.host, b.address(), 300_000)
    assert not seen(at_a, b"hello") and not seen(at_a, b"second") and not seen(at_c, b"first")
    assert not seen(host, b"first") and not any(seen(at, b"unknown") for at in (at_a, at_b, at_c))


def test_a_client_gets_a_limited_number_of_sound_source_addresses(lab):
    server, (client,) = start(lab, "max-routes-per-client 5", 1)
    wait_reachable(client.host, SERVER_INNER)
    with Capture(server.host, "tap0") as host:
        inject(client.host, frame(BROADCAST, BROADCAST, b"group"),
               frame(BROADCAST, bytes(6), b"zero"),
               *(frame(BROADCAST, mac(n), b"many") for n in range(20)), device="tap0")
        wait_for(lambda: server.drops("mac_limit") == 16, "the limit")
        assert ping(client.host, SERVER_INNER)
    assert len(seen(host, b"many")) == 4 and not seen(host, b"group") and not seen(host, b"zero")


@pytest.mark.parametrize("kind", [PENSTOCK, STOCK], ids=["penstock", "stock"])
def test_vlans_keep_clients_apart_and_are_tagged_towards_the_host(lab, kind):
    lab.write("ccd/client2", "vlan-pvid 20\n")
    server_host, hosts = lab.switched(2)
    lab.server(kind, server_host, "dev tap\nclient-to-client\nclient-config-dir ccd\n"
                                  "vlan-tagging\nvlan-accept all\nvlan-pvid 10")
    a, b = (lab.client(STOCK, host, "dev tap", identity=f"client{n}")
            for n, host in enumerate(hosts, 1))
    wait_reachable(a.host, SERVER_INNER)
    with Capture(server_host, "tap0") as host, Capture(a.host, "tap0") as at_a, \
            Capture(b.host, "tap0") as at_b:
        inject(b.host, frame(BROADCAST, mac(2), b"hopping", vlan=10),
               frame(BROADCAST, mac(2), b"from-b"), device="tap0")
        inject(server_host, frame(BROADCAST, mac(8), b"to-20", vlan=20),
               frame(BROADCAST, mac(8), b"to-10"), device="tap0")
        wait_for(lambda: seen(host, b"from-b") and seen(at_b, b"to-20") and seen(at_a, b"to-10"),
                 "each frame in its own VLAN")
        assert not ping(b.host, SERVER_INNER, timeout=0.3).received
    assert seen(at_b, b"to-20") == [frame(BROADCAST, mac(8), b"to-20")]
    assert not seen(at_b, b"to-10") and not seen(at_a, b"to-20") and not seen(at_a, b"from-b")
    assert not seen(host, b"hopping") and not seen(at_a, b"hopping")


def test_a_bridged_client_gets_its_address_from_a_dhcp_server_on_the_lan(lab):
    server_host, client_host = lab.pair()
    lan = lab.host("lan")
    link(server_host, "", lan, "10.9.0.1/24", a_name="lan0")
    server = lab.server(PENSTOCK, server_host, "dev tap0\n-server\n-topology\nserver-bridge")
    server_host.bridge("br0", "tap0", "lan0")
    leases = lab.write("leases", "")
    lab.start(lan, "busybox", "udhcpd", "-f", lab.write("udhcpd.conf", f"""
        interface eth0
        start 10.9.0.77
        end 10.9.0.77
        lease_file {leases}
        pidfile {lab.directory}/udhcpd.pid
    """))
    configure = lab.write("configure", """
        #!/bin/sh
        [ "$1" != bound ] || ip address add "$ip/24" dev "$interface"
    """, 0o755)
    client = lab.client(STOCK, client_host, "dev tap")
    client_host.ip("link set tap0 up")
    with fast_path(server):
        client_host.run(f"busybox udhcpc -f -q -n -t 20 -T 1 -i tap0 -s {configure}")
        assert client.address() == "10.9.0.77"
        transfer(client_host, lan, "10.9.0.1", 500_000)
