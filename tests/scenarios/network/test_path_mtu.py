"""Outer paths from 1280 to 9000 bytes, with inner packets of full size."""

import pytest

from harness import (SERVER_INNER, SERVER_OUTER, SERVER_OUTER6, Capture, UdpStream, link, ping,
                     transfer, wait_for)
from harness.paths import ip_counter, wait_path

BOTH_VERSIONS = pytest.mark.parametrize("outer", [SERVER_OUTER, SERVER_OUTER6], ids=["v4", "v6"])
REASSEMBLED = {SERVER_OUTER: "IpReasmOKs", SERVER_OUTER6: "Ip6ReasmOKs"}
FULL = 1500 - 28  # the UDP or ICMP payload of a full inner packet


def assert_fragments_leave_on_the_fast_path(tunnel, outer, size=FULL):
    near, far = tunnel.penstock, tunnel.stock
    before = ip_counter(far.host, REASSEMBLED[outer])
    with tunnel.fast_path(), UdpStream(near.host, far.host, far.address(), size=size) as stream:
        stream.wait_more()
    stream.assert_perfect()
    assert ip_counter(far.host, REASSEMBLED[outer]) - before >= stream.sent
    # Incoming fragments are the kernel's to put together.
    assert ping(far.host, near.address(), size=size, options="-M do")


@BOTH_VERSIONS
def test_narrow_link(lab, roles, outer):
    tunnel = lab.tunnel(roles, "proto udp6", f"remote {outer}", mtu=1280)
    assert_fragments_leave_on_the_fast_path(tunnel, outer)


@BOTH_VERSIONS
def test_router_reports_a_narrow_link_further_on(lab, roles, outer):
    tunnel = lab.tunnel(roles, "proto udp6", f"remote {outer}", routed=True)
    near, far = tunnel.penstock, tunnel.stock
    tunnel.router.ip(f"link set {'eth1' if near is tunnel.server else 'eth0'} mtu 1300")
    far.host.ip("link set eth0 mtu 1300")
    # These fit the first link, so the router has to answer them with ICMP.
    with UdpStream(near.host, far.host, far.address(), size=1350, drain=0) as stream:
        stream.wait_more(5)
        wait_path(near, mtu=1300)
    assert_fragments_leave_on_the_fast_path(tunnel, outer, 1350)


@BOTH_VERSIONS
def test_jumbo_link(lab, roles, outer):
    tunnel = lab.tunnel(roles, "proto udp6", f"remote {outer}", both="tun-mtu 8900\nmssfix 0",
                        mtu=9000)
    tunnel.check(20_000)
    with tunnel.fast_path():
        assert ping(tunnel.client.host, SERVER_INNER, 5, size=8900 - 28, options="-M do")
        assert transfer(tunnel.client.host, tunnel.server.host, SERVER_INNER, 300_000) > 8000


def test_link_mtu_changes_under_the_tunnel(lab, roles):
    tunnel = lab.tunnel(roles, both="tun-mtu 4000")
    for mtu in (1400, 9000):
        for daemon in (tunnel.stock, tunnel.penstock):
            daemon.host.ip(f"link set eth0 mtu {mtu}")
        wait_path(tunnel.penstock, mtu=mtu)
        if mtu == 1400:
            assert_fragments_leave_on_the_fast_path(tunnel, SERVER_OUTER)
    assert ping(tunnel.client.host, SERVER_INNER, size=3900)
    tunnel.ping_fast(tunnel.client.host, SERVER_INNER, size=3900)


def test_too_big_from_behind_the_tunnel_reaches_the_sender(lab, roles):
    tunnel = lab.tunnel(roles, 'server-ipv6 fd00:8::/64\npush "route 10.9.0.0 255.255.255.0"\n'
                        'push "route-ipv6 fd00:9::/64"')
    gateway, client, lan = tunnel.server.host, tunnel.client.host, lab.host("lan")
    link(gateway, "10.9.0.1/24 fd00:9::1/64", lan, "10.9.0.2/24 fd00:9::2/64", a_name="eth1",
         mtu=1280)
    gateway.forward()
    lan.ip("route add default via 10.9.0.1", "route add default via fd00:9::1")
    for address in ("10.9.0.2", "fd00:9::2"):
        def learned():
            client.run(f"ping -c 1 -W 0.1 -M do -s 1300 {address}", check=False)
            return "mtu 1280" in client.ip(f"route get {address}")
        tunnel.lease()
        with tunnel.fast_path():
            wait_for(learned, f"the path MTU to {address}")
            assert ping(client, address, 8, size=1300)


def test_mtu_disc_no_lets_routers_fragment(lab, roles):
    tunnel = lab.tunnel(roles, both="mtu-disc no")
    tunnel.check()
    with Capture(tunnel.stock.host) as capture, tunnel.fast_path():
        assert ping(tunnel.client.host, SERVER_INNER, 8)
    headers = [frame[14:34] for frame in capture.frames(False) if frame[12:14] == b"\x08\x00"]
    assert not any(header[6] & 0x40 for header in headers)
    assert len({header[4:6] for header in headers}) >= 3
