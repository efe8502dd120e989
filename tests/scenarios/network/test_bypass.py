"""`bypass`: forwarding between the tunnel and a LAN without the kernel.

The server's FORWARD chain drops everything, so whatever gets through took the bypass.
"""

import os
import re
import signal
from dataclasses import dataclass

import pytest

from harness import (PENSTOCK, STOCK, Capture, Datagram, Host, Tunnel, UdpStream, inject, link,
                     ping, transfer, wait_for, wait_reachable)
from harness.paths import has_xdp, ip_counter

GATEWAY = "10.9.0.1/24 fd00:9::1/64"
LAN_ADDRESSES = ("10.9.0.2", "fd00:9::2")
CONFIG = """
server-ipv6 fd00:8::/64
push "route 10.9.0.0 255.255.0.0"
push "route-ipv6 fd00:9::/64"
tun-mtu 1400
bypass {device} 10.9.0.0/24
bypass {device} fd00:9::/64
"""


@dataclass
class Site:
    tunnel: Tunnel
    gateway: Host
    client: Host
    lan: Host
    device: str


def build(lab, layout):
    # A veth sender would leave its checksums for the kernel, which the bypass goes around.
    if layout == "one-nic":
        gateway, (client, lan) = lab.switched(2, offloads=False)
        gateway.ip(*(f"address add {address} dev eth0" for address in GATEWAY.split()))
        lan.ip("address flush dev eth0 scope global", "address add 10.9.0.2/24 dev eth0",
               "address add fd00:9::2/64 dev eth0")
    else:
        (gateway, client), lan = lab.pair(), lab.host("lan")
        link(gateway, GATEWAY if layout == "af-xdp" else "", lan, "10.9.0.2/24 fd00:9::2/64",
             a_name="eth1", offloads=False)
    device = {"one-nic": "eth0", "af-xdp": "eth1", "dpdk": "lan0"}[layout]
    config = CONFIG.format(device=device)
    if layout == "dpdk":
        config += f"dpdk-port lan0 net_af_packet0,iface=eth1 {GATEWAY}"
        # The kernel must not see this port's frames, as it would not on a NIC bound to vfio.
        gateway.sysctl("net.ipv6.conf.eth1.disable_ipv6", 1)
        gateway.nft("table netdev nic { chain in { type filter hook ingress device eth1 priority 0;"
                    " policy drop; }; }")
    lan.ip("route add default via 10.9.0.1", "route add default via fd00:9::1")
    gateway.forward()
    gateway.drop_forwarded("")
    tunnel = Tunnel(lab.server(PENSTOCK, gateway, config),
                    lab.client(STOCK, client, "tun-mtu 1400"))
    for address in LAN_ADDRESSES:
        wait_reachable(client, address)
    return Site(tunnel, gateway, client, lan, device)


@pytest.fixture(params=["af-xdp", "dpdk"])
def site(lab, request):
    return build(lab, request.param)


@pytest.mark.parametrize("layout", ["af-xdp", "dpdk", "one-nic"])
def test_both_directions_skip_the_kernel(lab, layout):
    site = build(lab, layout)
    server = site.tunnel.server
    assert server.count(f"bypass {site.device} 10.9.0.0/24: .*skips the host's firewall and NAT")
    before = server.packets()
    with site.tunnel.fast_path():
        for version, address in zip((4, 6), LAN_ADDRESSES):
            transfer(site.client, site.lan, address, 200_000)
            for host, target in ((site.client, address),
                                 (site.lan, site.tunnel.client.address(version))):
                answer = ping(host, target)
                assert answer and set(re.findall(r"ttl=(\d+)", answer.output)) == {"63"}
    after = server.packets()
    assert after["bypass"] - before["bypass"] > 500 and after["host"] - before["host"] < 20


def test_the_kernel_keeps_its_own_expired_and_oversize_packets(site):
    for version, lan_address in zip((4, 6), LAN_ADDRESSES):
        client_address = site.tunnel.client.address(version)
        for host in (site.client, site.lan):
            assert ping(host, site.tunnel.server.address(version))
            assert ping(host, site.gateway.addresses(site.device, version)[0])
        for host, target in ((site.client, lan_address), (site.lan, client_address)):
            assert "exceeded" in ping(host, target, 1, options="-t 1").output
        assert "1400" in ping(site.lan, client_address, 1, size=1420, options="-M do").output
    site.gateway.ip(f"link set {site.device} mtu 1300")

    def refused():
        site.client.run("ping -c 1 -W 0.1 -M do -s 1330 10.9.0.2", check=False)
        return "mtu 1300" in site.client.ip("route get 10.9.0.2")
    wait_for(refused, "the LAN's MTU to be reported")


# The switch in "one-nic" hands a tag on beside the frame, as a NIC that strips tags does.
@pytest.mark.parametrize("layout", ["af-xdp", "dpdk", "one-nic"])
def test_only_untagged_unicast_from_the_prefix_gets_in(lab, layout):
    site = build(lab, layout)
    target = site.tunnel.client.address()
    macs = [bytes.fromhex(mac.replace(":", "")) for mac in
            (site.lan.mac(), site.gateway.mac(site.device))]

    def frame(label, source="10.9.0.2", destination=target, mac=macs[1]):
        return bytes(Datagram(macs[0], mac, source, destination, 9, 9, label))
    tagged = frame(b"probe tagged")
    before = ip_counter(site.gateway, "IpInReceives")
    with Capture(site.client, "tun0") as capture:
        inject(site.lan, frame(b"probe outside", source="10.9.1.2"),
               frame(b"probe spoofed", source="10.8.0.99"),
               frame(b"probe multicast", destination="239.1.2.3"),
               frame(b"probe broadcast", destination="10.8.0.255"),
               frame(b"probe other mac", mac=b"\x02\0\0\0\0\x01"),
               *(tagged[:12] + bytes.fromhex(tags) + tagged[12:] for tags in
                 ("8100 0007", "88a8 0007", "8100 0007 8100 0000", "88a8 0007 8100 0000")),
               frame(b"probe good"))
        wait_for(lambda: any(b"probe good" in packet for packet in capture.frames()), "the probe")
        assert ping(site.lan, target)
    arrived = [packet[28:] for packet in capture.frames(outgoing=False) if b"probe" in packet]
    assert arrived == [b"probe good"]
    assert ip_counter(site.gateway, "IpInReceives") - before >= 4


@pytest.mark.parametrize("mtu", [1500, 9000])
def test_more_lans_than_the_pool_has_buffers_for(lab, mtu):
    """The last one's port sends and receives through memory of its own."""
    (gateway, client), lan = lab.pair(mtu=mtu), lab.host("lan")
    config = f"dataplane-cores {min(os.sched_getaffinity(0))}\ntun-mtu {mtu - 100}\n"
    for n in range(1, 9):
        link(gateway, f"10.9.{n}.1/24", lan, f"10.9.{n}.2/24", a_name=f"lan{n}", b_name=f"lan{n}",
             mtu=mtu, offloads=False)
        config += f"bypass lan{n} 10.9.{n}.0/24\n"
    lan.ip("route add default via 10.9.8.1")
    server = lab.server(PENSTOCK, gateway, config + 'push "route 10.9.0.0 255.255.0.0"')
    lab.client(STOCK, client, f"tun-mtu {mtu - 100}")
    wait_reachable(client, "10.9.8.2")  # the gateway's kernel does not forward
    transfer(client, lan, "10.9.8.2", 6 << 20)
    assert ping(client, "10.9.8.2", size=mtu - 200)
    assert server.drops("no_buffer") == server.drops("port_full") == 0


def test_a_stalled_dataplane_leaves_the_host_its_own_traffic(lab):
    site = build(lab, "af-xdp")
    server, target = site.tunnel.server, site.tunnel.client.address()
    macs = [bytes.fromhex(mac.replace(":", "")) for mac in
            (site.lan.mac(), site.gateway.mac(site.device))]
    server.kill_child("dataplane", signal.SIGSTOP)
    inject(site.lan, *[bytes(Datagram(*macs, "10.9.0.2", target, 9, 9, b"flood"))] * 3000)
    assert ping(site.lan, "10.9.0.1", 20)
    transfer(site.lan, site.gateway, "10.9.0.1", 200_000)
    server.kill_child("dataplane", signal.SIGCONT)
    wait_for(lambda: server.drops("port_receive") > 500, "the overflow to be counted")
    wait_reachable(site.lan, target)


@pytest.mark.parametrize("kind", ["bridge", "macvlan"])
def test_a_lan_on_a_stacked_device_stays_with_the_kernel(lab, kind):
    (gateway, client), lan = lab.pair(), lab.host("lan")
    link(gateway, "", lan, "10.9.0.2/24", a_name="eth1", offloads=False)
    if kind == "bridge":
        gateway.bridge("lan0", "eth1")
    else:
        gateway.ip("link add lan0 link eth1 up type macvlan")
    gateway.ip("address add 10.9.0.1/24 dev lan0")
    lan.ip("route add default via 10.9.0.1")
    gateway.forward()
    server = lab.server(PENSTOCK, gateway, CONFIG.format(device="lan0") + "dataplane xdp")
    lab.client(STOCK, client, "tun-mtu 1400")
    wait_reachable(client, "10.9.0.2")
    transfer(client, lan, "10.9.0.2", 50_000)
    assert server.packets()["bypass"] == 0 and not has_xdp(gateway, "lan0")
    assert server.count(f"bypass lan0: .*take the kernel.*because lan0 is a {kind} device") == 1


def test_routes_and_neighbours_are_followed(lab):
    site = build(lab, "af-xdp")
    target = site.tunnel.client.address()
    site.gateway.ip(f"route add blackhole {target}")
    wait_for(lambda: not ping(site.lan, target, 1, timeout=0.2).received, "the route to win")
    site.gateway.ip(f"route delete blackhole {target}")
    wait_reachable(site.lan, target)
    with UdpStream(site.client, site.lan, "10.9.0.2", drain=0) as stream:
        stream.wait_more()
        site.lan.ip("link set eth0 address 02:00:00:00:00:99")
        assert ping(site.lan, "10.9.0.1")
        stream.wait_more()
    site.gateway.ip("link set eth1 down")
    site.gateway.ip("link set eth1 up")
    wait_reachable(site.client, "10.9.0.2")


def test_bypass_returns_after_a_crash_and_an_upgrade(site):
    server = site.tunnel.server
    ifindex = site.gateway.ip_json(f"link show {site.device}")[0]["ifindex"]
    for event in (lambda: server.ctl("upgrade"), lambda: server.kill_child("dataplane")):
        before = server.children()["dataplane"]
        event()
        wait_for(lambda: server.children().get("dataplane", before) != before, "a new dataplane")
        wait_reachable(site.client, "10.9.0.2")
        site.tunnel.ping_fast(site.lan, site.tunnel.client.address(), control=40)
    assert site.gateway.ip_json(f"link show {site.device}")[0]["ifindex"] == ifindex
