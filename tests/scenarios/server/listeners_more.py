"""More of one server on several listeners. The file's name keeps it out of the ordinary run."""

import signal
import socket

import pytest

from harness import (PENSTOCK, READY, SERVER_INNER, STOCK, Capture, Tunnel, UdpStream, features,
                     link, ping, wait_for, wait_reachable)
from harness.management import LISTEN, Management
from harness.paths import peer_paths, wait_path
from harness.ports import dpdk_port, leave_to_dpdk
from harness.scripts import needs_penstock

pytestmark = needs_penstock


def test_a_client_floats_between_listeners(lab):
    server_host, router, client_host = lab.routed()
    server_host.ip("address add 192.0.2.9/24 dev eth0")
    tunnel = Tunnel(lab.server(PENSTOCK, server_host, "local 192.0.2.1\nlocal 192.0.2.1 53\n"
                               "local 192.0.2.9 1194\ndataplane-cores 0 1"),
                    lab.client(STOCK, client_host, features.RENEGOTIATE))
    for target in "192.0.2.1:53", "192.0.2.9:1194":
        router.nft("table ip turn\ndelete table ip turn\ntable ip turn { chain in {"
                   " type nat hook prerouting priority -100;"
                   f" iif eth1 udp dport 1194 dnat to {target}; }};"
                   " chain back { type filter hook prerouting priority 0;"
                   " iif eth0 meta l4proto udp ct state new drop; }; }")
        router.run("conntrack -F")
        with UdpStream(client_host, server_host, SERVER_INNER):
            wait_path(tunnel.server, local=target)
            tunnel.client.wait_log("Control Channel: TLS",
                                   tunnel.client.count("Control Channel: TLS") + 1)
        tunnel.lease()
        with tunnel.fast_path(control=100):
            assert ping(client_host, SERVER_INNER, 5)
    assert tunnel.client.count(READY) == 1


def test_each_listener_takes_a_dpdk_port(lab):
    host, client_host = lab.host("server"), lab.host("client")
    link(host, "", client_host, "192.0.2.2/24 2001:db8::2/64", offloads=False)
    leave_to_dpdk(host, "eth0")
    server = lab.server(PENSTOCK, host, dpdk_port("net_af_packet0,iface=eth0", 1)
                        + "local 0.0.0.0 443\nlocal :: 443\nlocal 192.0.2.1 1195")
    for remote in "2001:db8::1 443", "192.0.2.1 1195":
        client = lab.client(STOCK, client_host, f"remote {remote}")
        Tunnel(server, client).check(20_000)
        assert [path["way"] for path in peer_paths(server)] == ["dpdk"]
        client.stop()


def largest_segment(server, client):
    """The MSS that the client's SYN has when it arrives."""
    with server.host.socket() as listener, client.host.socket() as caller:
        listener.bind((SERVER_INNER, 0))
        listener.listen()
        caller.connect(listener.getsockname())
        with listener.accept()[0] as connection:
            return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) + 12  # timestamps


def test_each_transport_has_its_own_settings(lab):
    host, hosts = lab.switched(2)
    server = lab.server(PENSTOCK, host, "local * 443 udp\nlocal * 443 tcp\nfragment 1000\n"
                        "mssfix 1300 mtu\nopt-verify\nport-share 127.0.0.1 8443\n" + LISTEN)
    both = "mssfix 0\n-nobind\nlport 4000\n"
    udp = lab.client(STOCK, hosts[0], both + "remote 192.0.2.1 443\nfragment 1000")
    tcp = lab.client(STOCK, hosts[1], both + "remote 192.0.2.1 443 tcp", identity="client2")
    for client in udp, tcp:
        wait_reachable(client.host, SERVER_INNER)
    with Capture(udp.host) as capture:
        assert ping(udp.host, SERVER_INNER, size=1400) and ping(tcp.host, SERVER_INNER, size=1400)
    assert 0 < max(len(datagram.payload) for datagram in capture.datagrams(False)) <= 1000
    assert largest_segment(server, udp) == 1300 - 28 - 24 - 4 - 40
    assert largest_segment(server, tcp) == 1300 - 40 - 2 - 24 - 40

    with host.socket() as web, hosts[0].socket() as browser:
        web.bind(("127.0.0.1", 8443))
        web.listen()
        browser.connect(("192.0.2.1", 443))
        browser.sendall(b"GET /")
        with web.accept()[0] as connection:
            assert connection.recv(5) == b"GET /"

    management = Management(server)
    assert management.ask("kill udp:192.0.2.3:4000")[0].startswith("ERROR")
    management.do("kill udp:192.0.2.2:4000")
    management.close()
    wait_for(lambda: [path["way"] for path in peer_paths(server)] == ["tcp"], "one to be left")


def test_as_many_as_there_can_be(lab):
    """With a socket for each of two workers, through an upgrade and the supervisor's death."""
    host, hosts = lab.switched(2)
    config = "dataplane-cores 0 1\n" + "".join(f"local * {2000 + n}\n" for n in range(16))
    server = lab.server(PENSTOCK, host, config)
    clients = [lab.client(STOCK, hosts[n], f"remote 192.0.2.1 {port}", identity=f"client{n + 1}")
               for n, port in enumerate([2007, 2015])]
    server.ctl("upgrade")
    for client in clients:
        Tunnel(server, client).check(20_000)
        assert client.count(READY) == 1
        client.stop()
    server.stop(signal.SIGKILL)
    server = lab.server(PENSTOCK, host, config)
    Tunnel(server, lab.client(STOCK, hosts[0], "remote 192.0.2.1 2009")).check(20_000)
    server.stop()
    refused = lab.server(PENSTOCK, host, config + "local * 2016", wait=False)
    assert refused.wait() == 1 and refused.count("at most 16")


@pytest.mark.parametrize("remote", ["192.0.2.1", "2001:db8::1"])
def test_same_interface_on_a_socket_for_both_families(lab, remote):
    """The server's best route to the client is a dead end, with a smaller MTU."""
    host, near = lab.pair()
    link(host, "203.0.113.1/24 2001:db8:9::1/64", lab.host("dead-end"),
         "203.0.113.2/24 2001:db8:9::2/64", a_name="eth1")
    host.ip("route add 192.0.2.2 via 203.0.113.2 mtu 1300")
    host.ip("route add 2001:db8::2 via 2001:db8:9::2 mtu 1300")
    # Given a source address, IPv6 lets the interface choose only among routes that are as good.
    host.ip("route append 2001:db8::2 dev eth0")
    for name in "all", "eth0":
        host.sysctl(f"net.ipv4.conf.{name}.rp_filter", 0)
    server = lab.server(PENSTOCK, host, "local * 443 tcp\nlocal ::\nmultihome same-interface")
    tunnel = Tunnel(server, lab.client(STOCK, near, f"remote {remote}"))
    tunnel.check(20_000)
    server.ctl("upgrade")
    tunnel.check(20_000)
    wait_path(server, interface="eth0", mtu=1500)
    assert tunnel.client.count(READY) == 1
