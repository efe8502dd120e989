"""Gateways, bonds and the recovery of DPDK ports, on veth. emulated/ has PCI devices."""

import signal
import socket

import pytest

from harness import (PENSTOCK, READY, SERVER_INNER, STOCK, Tunnel, UdpStream, link, ping, transfer,
                     wait_for, wait_reachable)
from harness.network import family_of
from harness.ports import dpdk_port, leave_to_dpdk
from harness.preload import Preload

NO_LINK, RESET, RESET_FAILS, UNPLUGGED = 1, 2, 4, 8
FIRST, SECOND = "net_af_packet0", "net_af_packet1"


def rules(host):
    return [host.run("ip", family, "rule").stdout for family in ("-4", "-6")]


def source_towards(host, address):
    with host.socket(family_of(address), socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))
        return probe.getsockname()[0]


def two_homed(lab):
    """A host whose default routes are on mgmt, and whose eth0 is for DPDK. Both lead to a router,
    which forwards only what comes from the network of the interface that it comes by."""
    host, router, far = lab.host("ours"), lab.host("router"), lab.host("far")
    link(host, "", router, "192.0.2.254/24 2001:db8::254/64 fe80::254/64", offloads=False)
    link(host, "203.0.113.1/24 2001:db8:2::1/64", router, "203.0.113.254/24 2001:db8:2::254/64",
         a_name="mgmt", b_name="eth2")
    link(far, "198.51.100.2/24 2001:db8:1::2/64", router, "198.51.100.254/24 2001:db8:1::254/64",
         b_name="eth1", offloads=False)
    leave_to_dpdk(host, "eth0")
    router.forward()
    router.nft("table inet strict { chain forward { type filter hook forward priority 0;"
               " fib saddr . iif oif missing drop; }; }")
    host.sysctl("net.ipv4.conf.all.rp_filter", 1)
    host.ip("route add default via 203.0.113.254", "route add default via 2001:db8:2::254")
    far.ip("route add default via 198.51.100.254", "route add default via 2001:db8:1::254")
    return host, far


PORT = dpdk_port(f"{FIRST},iface=eth0", 1) + "dpdk-gateway wan0 192.0.2.254 fe80::254\n"


def test_a_server_answers_by_its_ports_gateway(lab):
    host, far = two_homed(lab)
    before = rules(host)

    def all_addresses_answer():
        for address in ("192.0.2.1", "2001:db8::1", "203.0.113.1", "2001:db8:2::1"):
            wait_reachable(far, address)

    killed = lab.server(PENSTOCK, host, PORT)
    with_one = [listing.count("\n") for listing in rules(host)]
    killed.stop(signal.SIGKILL)
    wait_for(lambda: "wan0" not in host.devices(), "the mirror to go")
    server = lab.server(PENSTOCK, host, PORT + "proto udp6")
    assert [listing.count("\n") for listing in rules(host)] == with_one
    all_addresses_answer()
    Tunnel(server, lab.client(STOCK, far, "remote 2001:db8::1")).check()
    assert source_towards(host, "198.51.100.2") == "203.0.113.1"

    server.ctl("upgrade")
    host.ip("link set wan0 down", "link set wan0 up", "address add 2001:db8::1/64 dev wan0 nodad")
    all_addresses_answer()
    host.ip("link set mgmt down")
    assert ping(host, "198.51.100.2") and ping(host, "2001:db8:1::2")
    assert server.stop() == 0
    assert rules(host) == before


@pytest.mark.parametrize("remote, own, bits, gateway, management", [
    ("198.51.100.2", "192.0.2.1", 32, "192.0.2.254", "203.0.113.1"),
    ("2001:db8:1::2", "2001:db8::1", 128, "2001:db8::254", "2001:db8:2::1"),
])
def test_a_client_calls_by_its_ports_gateway(lab, remote, own, bits, gateway, management):
    host, far = two_homed(lab)
    before = rules(host)
    server = lab.server(STOCK, far, "proto udp6")
    client = lab.client(PENSTOCK, host, f"""
        dpdk-port wan0 {FIRST},iface=eth0 {own}/{bits}
        dpdk-gateway wan0 {gateway}
        remote {remote}
        redirect-gateway def1
    """)
    Tunnel(server, client).check()
    assert own in server.log() and management not in server.log()
    if ":" in remote:  # over IPv4, redirect-gateway has a route to the server
        transfer(far, host, management, 1000)
    assert client.stop() == 0
    assert rules(host) == before


def bonded(lab, host, peer, mode, number=1):
    """Makes two links to `peer`, and returns the directive."""
    for index in (0, 1):
        if f"eth{index}" not in host.devices():
            link(host, "", peer, "", a_name=f"eth{index}", b_name=f"eth{index}", offloads=False)
        leave_to_dpdk(host, f"eth{index}")
    return f"dpdk-bond wan0 {mode} {FIRST},iface=eth0 {SECOND},iface=eth1 192.0.2.{number}/24\n"


def port_of(daemon):
    return next(iter(daemon.status()["ports"]), {"devices": []})


def wait_active(daemon, *names):
    wait_for(lambda: [device["name"] for device in port_of(daemon)["devices"] if device["active"]]
             == list(names), f"traffic to take {names}")


def test_active_backup_outlives_each_fault_of_a_device(lab):
    host, switch, nic = lab.host("server"), lab.host("switch"), Preload(lab, "mock_nic",
                                                                        "MOCK_NIC_FILE", "libdpdk")
    config = bonded(lab, host, switch, "active-backup")
    switch.bridge("br0", "eth0", "eth1", addresses="192.0.2.2/24")
    server = lab.server(PENSTOCK, host, config, env=nic.env)
    client = lab.client(STOCK, switch)
    tunnel, mac = Tunnel(server, client), host.mac("wan0")
    tunnel.check()

    # Nothing is sent the other way, so the bridge learns of each move from the bond alone.
    with UdpStream(switch, host, SERVER_INNER, drain=0.1) as stream:
        stream.wait_more()
        nic.set(NO_LINK)
        wait_active(server, SECOND)
        stream.wait_more()
        nic.set(0)
        server.wait_log(f"wan0: the link of {FIRST} is up")
        wait_active(server, SECOND)
        nic.set(RESET << 8)
        server.wait_log(f"wan0: {SECOND} is back")
        wait_active(server, FIRST)
        stream.wait_more()
    assert not stream.duplicated and f"wan0: {SECOND} was reset" in server.log()
    assert server.status()["processes"]["dataplane"]["restarts"] == 0

    for count, (fault, line) in enumerate([(RESET | RESET_FAILS, "has failed"),
                                           (UNPLUGGED, "was unplugged")], 1):
        nic.set(fault)
        server.wait_log(f"wan0: {FIRST} {line}")
        server.wait_log(f"wan0: {FIRST} is back", count)
        wait_reachable(switch, SERVER_INNER)
    nic.set(NO_LINK)
    server.ctl("upgrade")
    wait_active(server, SECOND)
    wait_reachable(switch, SERVER_INNER)
    tunnel.check()
    assert host.mac("wan0") == mac
    assert client.count(READY) == server.status()["clients"][0]["keys"] == 1

    port = port_of(server)
    assert port["link_losses"] >= 1 and port["failovers"] >= 4
    assert (port["resets"], port["unplugs"]) == (2, 1)
    assert "2 resets, 1 unplugs" in server.ctl("status").stdout
    assert f"the link of {FIRST} is down" in server.ctl("doctor", check=False).stdout
    page = server.ctl("metrics").stdout
    assert 'penstock_port_resets_total{port="wan0"} 2\n' in page
    assert f'penstock_port_device_active{{port="wan0",device="{SECOND}"}} 1\n' in page


def test_lacp_between_two_daemons(lab):
    ours, theirs = lab.host("server"), lab.host("client")
    nic = Preload(lab, "mock_nic", "MOCK_NIC_FILE", "libdpdk")
    server = lab.server(PENSTOCK, ours, bonded(lab, ours, theirs, "lacp"), env=nic.env)
    client = lab.client(PENSTOCK, theirs, bonded(lab, theirs, ours, "802.3ad", 2), env=nic.env)
    tunnel = Tunnel(server, client)
    for faults, active in ((0, (FIRST, SECOND)), (NO_LINK, (SECOND,)), (NO_LINK << 8, (FIRST,))):
        nic.set(faults)
        for end in (server, client):
            wait_active(end, *active)
        tunnel.check()


def test_a_new_dataplane_sets_an_mtu_that_takes_privileges(lab):
    host, peer = lab.host("server"), lab.host("client")
    link(host, "", peer, "192.0.2.2/24", offloads=False)
    leave_to_dpdk(host, "eth0")
    server = lab.server(PENSTOCK, host, dpdk_port(f"{FIRST},iface=eth0", 1),
                        env=Preload(lab, "mock_mlx5", "UNUSED", "libdpdk").env)
    client = lab.client(STOCK, peer)
    peer.ip("link set eth0 mtu 1900")
    host.ip("link set wan0 mtu 1900")
    wait_for(lambda: ping(peer, "192.0.2.1", 1, size=1872, timeout=1, options="-M do"),
             "a large frame to pass")
    assert " mtu 1900 " in host.run("ip link show eth0").stdout
    Tunnel(server, client).check()
    assert server.count("Replacing penstock-dataplane") == 1
    assert client.count(READY) == server.status()["clients"][0]["keys"] == 1
