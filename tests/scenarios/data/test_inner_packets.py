"""Directives that change, answer or hold back packets inside the tunnel."""

from harness import (PENSTOCK, SERVER_INNER, STOCK, Capture, Roles, UdpStream, ping, transfer,
                     wait_for, wait_reachable)
from harness.paths import wait_path

AS_CLIENT = Roles(STOCK, PENSTOCK)


def test_client_nat_translates_both_addresses_and_their_checksums(lab):
    lab.write("ccd/client1", "iroute 10.64.0.0 255.255.0.0\n")
    t = lab.tunnel(AS_CLIENT, "client-config-dir ccd\nroute 10.64.0.0 255.255.0.0", """
        client-nat snat 192.168.0.0 255.255.0.0 10.64.0.0
        client-nat dnat 172.16.5.0 255.255.255.0 10.8.0.0
    """)
    t.client.host.ip("address add 192.168.3.4 dev lo",
                     "route add 172.16.5.0/24 dev tun0 src 192.168.3.4")
    wait_reachable(t.client.host, "172.16.5.1")
    with t.server.host.socket() as listener, t.client.host.socket() as near:
        listener.bind((SERVER_INNER, 7000))
        listener.listen()
        near.settimeout(10)
        near.connect(("172.16.5.1", 7000))
        far, source = listener.accept()
        with far:
            far.sendall(b"translated")
            assert source[0] == "10.64.3.4" and near.recv(100) == b"translated"


def test_a_pushed_client_nat_outlives_the_control_process_and_a_reload(lab):
    t = lab.tunnel(AS_CLIENT, 'push "client-nat dnat 172.16.5.0 255.255.255.0 10.8.0.0"')
    t.client.host.ip("route add 172.16.5.0/24 dev tun0")
    t.client.kill_child("control")
    wait_for(lambda: t.client.ctl("reload", check=False).returncode == 0
             and t.client.status()["processes"]["control"]["restarts"], "a new control process")
    t.client.ctl("reload")
    assert ping(t.client.host, "172.16.5.1") and t.client.count("Peer Connection Initiated") == 1


def test_block_ipv6_answers_with_no_route(lab, roles):
    ours = "block-ipv6" if roles.server.is_penstock else ""
    t = lab.tunnel(roles, f"server-ipv6 fd00:8::/112\n{ours}", "" if ours else "block-ipv6")
    t.check()
    refused = ping(t.client.host, "fd00:8::1", 1)
    assert not refused.received and "No route" in refused.output
    assert t.penstock.drops("ipv6_blocked") >= 1


def test_passtos_copies_the_inner_tos(lab, roles):
    t = lab.tunnel(roles, both="passtos")
    t.check()
    with Capture(t.stock.host) as capture:
        t.ping_fast(t.penstock.host, t.stock.address(), size=500, options="-Q 0xb8")
    assert {d.tos for d in capture.datagrams(outgoing=False) if len(d.payload) > 500} == {0xb8}


def test_packets_for_the_server_itself_do_not_go_round_for_ever(lab):
    t = lab.tunnel(AS_CLIENT)
    t.check()
    t.client.host.ip("route add 192.0.2.1 dev tun0")
    wait_path(t.client, "socket")
    assert not ping(t.client.host, SERVER_INNER, timeout=0.3).received
    assert t.client.drops("recursive") >= 3


def test_a_shaper_queues_a_little_and_drops_the_rest_of_one_clients_traffic(lab):
    lab.write("ccd/client1", "shaper 20000\n")
    server_host, hosts = lab.switched(2)
    server = lab.server(PENSTOCK, server_host, "client-config-dir ccd")
    slow, fast = (lab.client(STOCK, host, identity=f"client{n}") for n, host in enumerate(hosts, 1))
    wait_reachable(slow.host, SERVER_INNER)
    with UdpStream(server_host, slow.host, slow.address(), rate=500, size=1000, drain=0) as stream:
        wait_for(lambda: server.drops("shaper") > 200, "the excess to be dropped")
        transfer(fast.host, server_host, SERVER_INNER, 1 << 20)
    assert 0 < stream.received < stream.sent / 4 and not stream.reordered
