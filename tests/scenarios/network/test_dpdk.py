"""DPDK ports on virtual devices. test_vfio.py has the PCI ones."""

import json
import platform
import re

import pytest

from harness import (PENSTOCK, READY, SERVER_INNER, SERVER_OUTER6, STOCK, Tunnel, link, ping,
                     program, transfer, wait_for, wait_reachable)
from harness.paths import wait_path
from harness.ports import dpdk_port, leave_to_dpdk, memif


def has_carrier(host):
    return any(device["ifname"] == "wan0" and "LOWER_UP" in device["flags"]
               for device in host.ip_json("link show"))


def test_stock_peer_and_the_host_share_a_port(lab, roles):
    server, client = lab.host("server"), lab.host("client")
    ours, theirs = (server, client) if roles.server.is_penstock else (client, server)
    number = 1 if ours is server else 2
    link(ours, "", theirs, f"192.0.2.{3 - number}/24 2001:db8::{3 - number}/64", offloads=False)
    leave_to_dpdk(ours, "eth0")
    port = dpdk_port("net_af_packet0,iface=eth0", number)
    tunnel = Tunnel(lab.server(roles.server, server, port if ours is server else ""),
                    lab.client(roles.client, client, port if ours is client else ""))
    tunnel.check()

    assert ours.mac("wan0") == ours.mac("eth0")
    before = tunnel.penstock.packets()["mirror"]
    theirs.ip("neighbour flush all")
    assert ping(theirs, f"192.0.2.{number}")
    assert ping(theirs, f"2001:db8::{number}")
    transfer(theirs, ours, f"192.0.2.{number}", 200_000)
    assert tunnel.penstock.packets()["mirror"] > before + 200

    assert tunnel.penstock.stop() == 0
    assert "wan0" not in ours.devices()


def test_two_penstocks_over_memif_wait_for_each_other(lab):
    server_host, client_host = lab.host("server"), lab.host("client")
    quick = "keepalive 1 3\nconnect-retry 1 1\n"
    client = lab.client(PENSTOCK, client_host, memif(lab.directory, "client", 2) + quick,
                        wait=False)
    wait_for(lambda: "wan0" in client_host.devices(), "the mirror")
    assert not has_carrier(client_host)

    for connection in (1, 2):
        server = lab.server(PENSTOCK, server_host, memif(lab.directory, "server", 1) + quick)
        client.wait_ready(connection)
        Tunnel(server, client).check(5_000_000)
        assert has_carrier(server_host) and has_carrier(client_host)
        assert server.stop() == 0
        wait_for(lambda: not has_carrier(client_host), "the link to go down")


def test_memif_socket_in_a_private_folder(lab):
    folder = lab.directory / "private"
    folder.mkdir(mode=0o700)
    client = lab.client(PENSTOCK, lab.host("client"), memif(folder, "client", 2), wait=False)
    client.wait_log("waiting for the memif peer")
    server = lab.server(PENSTOCK, lab.host("server"), memif(folder, "server", 1))
    Tunnel(server, client.wait_ready()).check()


def test_several_cores_share_one_memif_queue_over_ipv6(lab):
    both = "dataplane-cores 0,0,0\nproto udp6\n"
    server = lab.server(PENSTOCK, lab.host("server"), memif(lab.directory, "server", 1) + both)
    client = lab.client(PENSTOCK, lab.host("client"),
                        memif(lab.directory, "client", 2) + both + f"remote {SERVER_OUTER6}")
    Tunnel(server, client).check(5_000_000)
    for end in (server, client):
        assert end.drops("replay") == end.drops("authentication") == 0

    server.host.ip("link set wan0 mtu 9000")
    server.wait_log("carries an MTU of at most 2030")
    Tunnel(server, client).check()


def test_bypass_to_a_dpdk_port(lab):
    server_host, client_host = lab.pair()
    lan = lab.host("lan")
    link(server_host, "", lan, "198.51.100.2/24", a_name="eth1", offloads=False)
    leave_to_dpdk(server_host, "eth1")
    server_host.forward()
    lan.ip("route add default via 198.51.100.1")
    server = lab.server(PENSTOCK, server_host, """
        dpdk-port lan0 net_af_packet0,iface=eth1 198.51.100.1/24
        bypass lan0 198.51.100.0/24
        push "route 198.51.100.0 255.255.255.0"
    """)
    lab.client(STOCK, client_host)
    wait_reachable(client_host, "198.51.100.2")
    before = server.packets()
    transfer(client_host, lan, "198.51.100.2", 500_000)
    moved = {way: count - before[way] for way, count in server.packets().items()}
    assert moved["bypass"] > 700 and moved["host"] < 20 and moved["mirror"] < 40, moved


@pytest.mark.parametrize("device, message", [
    ("ffff:ff:1f.7", "there is no PCI device ffff:ff:1f.7; 'penstockctl nics' lists them"),
    ("net_af_packet0,iface=absent", "or the driver refused it"),
    ("net_unheard_of0", "check the devices in the dpdk-port lines"),
])
def test_a_device_that_cannot_be_opened_is_explained(lab, device, message):
    host = lab.host("server")
    server = lab.server(PENSTOCK, host, dpdk_port(device, 1), wait=False)
    server.deaths_expected = 1
    assert server.wait() != 0
    assert message in server.log()
    assert host.devices() == ["lo"]


def test_nics_describes_an_interface(lab):
    host, _ = lab.pair(queues=3)
    listed = json.loads(host.run(program("penstockctl"), "nics", "--json").stdout)
    [nic] = [nic for nic in listed if nic["interface"]]
    assert (nic["interface"], nic["driver"], nic["queues"]) == ("eth0", "veth", 3)
    assert (nic["af_xdp"], nic["dpdk"], nic["use"]) == ("native", "no", "has addresses")
    # Older kernels cannot be asked. veth never has zero-copy.
    kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    assert nic["xdp_features"] == ({"multi_buffer": True, "zero_copy_multi_buffer": False}
                                   if kernel >= (6, 3) else None)
    assert "eth0" in host.run(program("penstockctl"), "nics").stdout


@pytest.mark.parametrize("upgraded", ["server", "client"])
def test_an_upgrade_keeps_a_memif_port_and_the_metrics(lab, upgraded):
    ends = {}
    for number, (role, start) in enumerate([("server", lab.server), ("client", lab.client)], 1):
        ends[role] = start(PENSTOCK, lab.host(role),
                           memif(lab.directory, role, number) + "metrics 127.0.0.1 9176")
    tunnel, ours = Tunnel(**ends), ends[upgraded]

    def fast_packets():
        with ours.host.socket() as connection:
            connection.settimeout(30)
            connection.connect(("127.0.0.1", 9176))
            connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            page = connection.makefile().read()
        return int(re.search(r'received_packets_total{way="fast"} (\d+)', page)[1])
    tunnel.check()
    for _ in range(2):
        before, children = fast_packets(), ours.children()
        assert "Upgraded" in ours.ctl("upgrade").stdout
        assert fast_packets() >= before > 0
        assert not set(children.values()) & set(ours.children().values())
        wait_reachable(tunnel.client.host, SERVER_INNER)
        wait_path(ours, "dpdk")
        tunnel.check()
    assert tunnel.client.count(READY) == tunnel.server.count("Peer Connection Initiated") == 1
    if upgraded == "server":  # a client renegotiates, to be able to read the server's messages
        assert ours.status()["clients"][0]["keys"] == 1
    assert len(ours.host.addresses("wan0")) == 1
