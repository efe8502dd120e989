"""The instruments themselves, on stock alone: each must be able to see the fault it looks for."""

from dataclasses import replace
from pathlib import Path

import pytest

from harness import (SERVER_INNER, SERVER_OUTER, STOCK, Capture, Roles, UdpStream, inject, iperf,
                     ping, transfer, wait_reachable)


def test_stock_tunnel_is_seen_on_the_kernels_sockets(lab):
    tunnel = lab.tunnel(Roles(STOCK, STOCK), both="tls-crypt keys/shared.key")
    server, client = tunnel.server.host, tunnel.client.host
    wait_reachable(client, SERVER_INNER)
    before = server.udp_datagrams()
    with UdpStream(client, server, SERVER_INNER, rate=500) as stream:
        stream.wait_more(50)
    stream.assert_perfect()
    assert stream.sent <= server.udp_datagrams() - before < stream.sent + 10
    tunnel.check()  # only now, or its last packets would be counted above
    assert iperf(client, server, SERVER_INNER, options="--bitrate 5M") > 1e6


def test_loss_is_noticed(lab):
    server, router, client = lab.routed()
    assert ping(client, SERVER_OUTER)
    router.drop_forwarded("iif eth1 numgen inc mod 2 == 0")
    assert not ping(client, SERVER_OUTER, 4)
    with UdpStream(client, server, SERVER_OUTER, drain=0.1) as stream:
        stream.wait_more(10)
    assert abs(stream.lost - stream.sent / 2) <= 1
    router.drop_forwarded("")
    with pytest.raises(TimeoutError):
        transfer(client, server, SERVER_OUTER, timeout=0.2)


@pytest.mark.parametrize("address", [SERVER_OUTER, "2001:db8::1"])
def test_injected_copies_and_damage_are_noticed(lab, address):
    server, (client,) = lab.switched(1)
    with Capture(client) as capture, UdpStream(client, server, address) as stream:
        stream.wait_more(3)
        first = capture.datagrams(outgoing=True)[0]
        inject(client, first, replace(first, payload=first.payload[:-1]))
        stream.wait_more(3)
    assert (stream.lost, stream.duplicated, stream.damaged) == (0, 1, 1)


def test_a_daemon_cannot_reach_the_machines_resolver(lab):
    host = lab.host("alone")
    root = Path(f"/proc/{lab.server(STOCK, host).pid}/root")
    seen = host.run("nsenter", f"--mount={root.parent}/ns/mnt",
                    "stat", "-Lc", "%d %i", "/etc/resolv.conf").stdout.split()
    assert seen == [str(host.resolver_file.stat().st_dev), str(host.resolver_file.stat().st_ino)]
    assert not (root / "run").samefile("/run")
    assert not [path for path in (root / "run").rglob("*")
                if path.is_socket() and path.parent.name != "penstock"]
