"""802.1Q on the outer link. VLAN devices are made in a guest, whose kernel is sure to have them."""

import platform
import time

import pytest

from harness import (PENSTOCK, SERVER_INNER, STOCK, Capture, UdpStream, inject, link, ping,
                     transfer, wait_for, wait_reachable)
from harness.cable import access_port
from harness.daemon import merge_config
from harness.guest import Guest
from harness.lab import SERVER_DEFAULTS


def check_stripped_tags(guest, server, target):
    """A veth strips tags as most NICs do, and this kernel cannot tell a program of them. VLAN 5
    must not pass for the untagged LAN, though the host has no device for it."""
    def bypassed(device):
        before = server.status()["ways"]["bypass"]["received"]["packets"]
        guest.run(f"ip -n far neighbour replace {target} lladdr 02:00:00:00:00:07 dev {device};"
                  f"ip netns exec far ping -c 2 -i 0.2 -W 0.2 -I {device} {target} || true")
        return server.status()["ways"]["bypass"]["received"]["packets"] - before

    guest.run("""ip netns add far && ip -batch - <<END && ip -n far -batch - <<END
        link add trunk address 02:00:00:00:00:07 type veth peer name plain netns far
        link set trunk up\nEND
        link set plain up
        link add link plain name tagged up type vlan id 5
        address add 10.7.0.2/32 dev plain
        address add 10.7.0.3/32 dev tagged\nEND""")
    server.wait_log("trunk hides VLAN tags from XDP, so packets from this LAN take the kernel")
    assert not bypassed("tagged")
    guest.run("ethtool -K trunk rxvlan off")  # which changes nothing on a veth
    assert not bypassed("tagged")


@pytest.mark.guest
def test_tunnel_and_bypass_on_two_vlans_of_one_nic(lab):
    switch, client_host, lan = lab.host("switch"), lab.host("client"), lab.host("lan")
    link(client_host, "192.0.2.2/24", switch, "", b_name="port7", offloads=False)
    link(lan, "10.9.0.2/24", switch, "", b_name="port9", offloads=False)
    lan.ip("route add default via 10.9.0.1")
    guest = Guest(lab, switch, ["virtio"], modules=["tun", "8021q", "veth"])
    guest.run("""ethtool -K eth0 tx off && ip -batch - <<END
        link set eth0 up
        link add link eth0 name outer up type vlan id 7
        link add link eth0 name lan up type vlan id 9
        address add 192.0.2.1/24 dev outer
        address add 10.9.0.1/24 dev lan\nEND""")
    with access_port(switch, "tap0", "port7", 7), access_port(switch, "tap0", "port9", 9):
        wait_reachable(client_host, "192.0.2.1")
        server = guest.daemon(PENSTOCK.path, merge_config(SERVER_DEFAULTS, """
            local 192.0.2.1
            bypass lan 10.9.0.0/24
            bypass trunk 10.7.0.0/24
            push "route 10.9.0.0 255.255.255.0"
        """)).wait_log()
        client = lab.client(STOCK, client_host)
        # The guest's kernel does not forward, so only the bypass can answer this.
        wait_reachable(client_host, "10.9.0.2")
        began, before = time.monotonic(), server.status()["ways"]
        assert ping(client_host, "10.8.0.1", 5, size=1400, timeout=30)
        transfer(client_host, lan, "10.9.0.2", 20_000)
        status = server.status()
        samples = 1 + time.monotonic() - began
        check_stripped_tags(guest, server, client.address())
    assert [port["name"] for port in status["ports"]] == ["eth0"]
    after = status["ways"]
    assert after["socket"]["sent"] == before["socket"]["sent"]
    assert after["socket"]["received"]["packets"] <= \
        before["socket"]["received"]["packets"] + samples
    for way in ("fast", "bypass"):
        for direction in ("received", "sent"):
            assert after[way][direction]["packets"] > before[way][direction]["packets"] + 10


@pytest.mark.skipif([int(part) for part in platform.release().split(".")[:2]] < [6, 8],
                    reason="a veth tells of a stripped tag from Linux 6.8")
def test_a_lease_admits_nothing_from_another_vlan(lab):
    host, (client_host,) = lab.switched(1)  # the bridge takes a tag out of the frame
    server = lab.server(PENSTOCK, host)
    lab.client(STOCK, client_host)
    server.lease(client_host, SERVER_INNER)
    with UdpStream(client_host, host, SERVER_INNER) as stream:
        with Capture(client_host) as capture:
            stream.wait_more()
        frame = bytes([each for each in capture.datagrams(outgoing=True) if each.is_data][-1])
        inject(client_host, *[frame[:12] + b"\x81\x00\x00\x05" + frame[12:]] * 50, *[frame] * 5)
        wait_for(lambda: server.drops("replay") >= 5, "the untagged copies")
        stream.wait_more()
    assert server.drops("replay") == 5
