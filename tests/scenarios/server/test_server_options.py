"""The rest of a server's directives, with stock clients."""

import signal
import socket

import pytest

from harness import (PENSTOCK, READY, SERVER_INNER, SERVER_OUTER, STOCK, Roles, Tunnel, UdpStream,
                     ping, wait_for, wait_reachable)
from harness.status import STATUS, wait_clients

AS_SERVER = Roles(PENSTOCK, STOCK)


def test_tcp_with_several_clients_and_a_shared_port(lab):
    host, hosts = lab.switched(2)
    journal = lab.directory / "journal"
    journal.mkdir()
    server = lab.server(PENSTOCK, host,
                        STATUS + "proto tcp-server\nport-share 127.0.0.1 8080 journal")
    clients = [lab.client(STOCK, host, "proto tcp-client", identity=f"client{number}")
               for number, host in enumerate(hosts, 1)]
    for client in clients:
        Tunnel(server, client).check(100_000, fast=False)

    request, reply = b"GET / HTTP/1.0\r\n\r\n", bytes(range(256)) * 200
    with host.socket() as web, hosts[0].socket() as browser:
        web.bind(("127.0.0.1", 8080))
        web.listen()
        web.settimeout(30)
        browser.settimeout(30)
        browser.connect((SERVER_OUTER, 1194))
        browser.sendall(request)
        served, (_, port) = web.accept()
        with served:
            assert served.recv(len(request), socket.MSG_WAITALL) == request
            entry = journal / f"[AF_INET]127.0.0.1:{port}"
            wait_for(entry.exists, "the journal's entry")
            assert entry.read_text() == f"[AF_INET]192.0.2.2:{browser.getsockname()[1]}"
            assert "keepalive" in host.run("ss -Htno sport = :1194 dport = "
                                           f":{browser.getsockname()[1]}").stdout
            served.sendall(reply)
        assert browser.makefile("rb").read() == reply
    wait_for(lambda: not entry.exists(), "the entry to go")

    clients[1].stop(signal.SIGKILL)
    wait_clients(server, "client1")


def test_mode_server_spelled_out(lab):
    tunnel = lab.tunnel(AS_SERVER, """
        -server
        mode server
        tls-server
        local 192.0.2.1
        ifconfig 10.8.0.1 255.255.255.0
        ifconfig-pool 10.8.0.100 10.8.0.110 255.255.255.0
        ifconfig-ipv6 fd00:8::1/64 fd00:8::2
        ifconfig-ipv6-pool fd00:8::50/64
        push "topology subnet"
    """)
    assert (tunnel.client.address(), tunnel.client.address(6)) == ("10.8.0.100", "fd00:8::50")
    tunnel.check(20_000)


def test_the_pool_file_is_read_and_written_as_stock_does(lab):
    pool = lab.write("ipp.txt", "client1,10.8.0.40,fd00:8::1009\naway,10.8.0.4,fd00:8::1000\n")
    host, hosts = lab.switched(2)
    server = lab.server(PENSTOCK, host,
                        "-topology\nserver-ipv6 fd00:8::/64\nifconfig-pool-persist ipp.txt")

    assert lab.client(STOCK, hosts[0]).address() == "10.8.0.42"
    assert lab.client(STOCK, hosts[1], identity="client2").address() == "10.8.0.10"
    assert server.stop() == 0
    assert pool.read_text() == ("away,10.8.0.4,fd00:8::1000\nclient2,10.8.0.8,fd00:8::1001\n"
                                "client1,10.8.0.40,fd00:8::1009\n")


def test_per_client_directives_and_a_long_push(lab):
    routes = "".join(f'push "route 10.{100 + n // 250}.{n % 250}.0 255.255.255.0"\n'
                     for n in range(300))
    lab.write("ccd/client1", """
        push-remove "route 10.101."
        config ccd/common
        ifconfig-push 10.8.0.9 255.255.255.0
    """)
    lab.write("ccd/common", "ifconfig-ipv6-push fd00:8::9/64\n")
    lab.write("ccd/client2", """
        push-reset
        push "topology subnet"
        comp-lzo no
        push "comp-lzo no"
    """)
    host, hosts = lab.switched(2)
    server = lab.server(PENSTOCK, host, routes + "server-ipv6 fd00:8::/64\nclient-config-dir ccd\n"
                        "allow-compression asym")
    first = lab.client(STOCK, hosts[0])
    second = lab.client(STOCK, hosts[1], "allow-compression asym", identity="client2")

    pushed = [route for route in hosts[0].routes() if route.startswith("10.10")]
    assert len(pushed) == 250 and all(route.startswith("10.100.") for route in pushed)
    assert not any(route.startswith("10.10") for route in hosts[1].routes())
    assert (first.address(), first.address(6)) == ("10.8.0.9", "fd00:8::9")
    Tunnel(server, first).check(20_000, version=6)
    Tunnel(server, second).check(20_000)


def test_addresses_that_end_alike_reach_their_own_clients(lab):
    """The dataplane guesses the peer from an address's low 16 bits."""
    lab.write("ccd/client1", "ifconfig-push 10.8.0.9 255.0.0.0\n")
    lab.write("ccd/client2", "ifconfig-push 10.9.0.9 255.0.0.0\n")
    host, hosts = lab.switched(2)
    server = lab.server(PENSTOCK, host, "client-config-dir ccd\nroute 10.9.0.0 255.255.255.0")
    clients = [lab.client(STOCK, hosts[n], identity=f"client{n + 1}") for n in range(2)]
    for client in clients:
        Tunnel(server, client).check(20_000)


def test_disable_and_ccd_exclusive_keep_clients_out(lab):
    lab.write("ccd/client1", "disable\n")
    lab.write("ccd/DEFAULT", "")
    lab.write("ccd/client3", "")
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, "client-config-dir ccd\nccd-exclusive")

    for identity in ("client1", "client2"):
        refused = lab.client(STOCK, client_host, identity=identity, wait=False)
        refused.wait_log("AUTH_FAILED")
        assert not refused.count("PUSH_REPLY")
    Tunnel(server, lab.client(STOCK, client_host, identity="client3")).check(20_000)


@pytest.mark.parametrize("limit, line", [
    ("max-clients 1", "would exceed maximum number of clients"),
    ("server 10.8.0.0 255.255.255.0 nopool\nifconfig-pool 10.8.0.2 10.8.0.2",
     "no free --ifconfig-pool addresses"),
], ids=["max-clients", "pool"])
def test_a_full_server_takes_the_next_client_when_one_leaves(lab, limit, line):
    host, hosts = lab.switched(2)
    server = lab.server(PENSTOCK, host, limit)
    first = lab.client(STOCK, hosts[0], "explicit-exit-notify 1")
    second = lab.client(STOCK, hosts[1], identity="client2", wait=False)

    server.wait_log(line)
    second.wait_log("AUTH_FAILED,TEMP")
    assert ping(first.host, SERVER_INNER) and not second.count(READY)
    first.signal(signal.SIGTERM)
    Tunnel(server, second.wait_ready()).check(20_000)


def test_connect_freq(lab):
    host, hosts = lab.switched(2)
    server = lab.server(PENSTOCK, host, "connect-freq 1 3600")
    lab.client(STOCK, hosts[0])
    late = lab.client(STOCK, hosts[1], identity="client2", wait=False)

    server.wait_log("would exceed new connection frequency limit")
    assert not late.count("VERIFY OK")


def test_inactive_and_session_timeout(lab):
    lab.write("ccd/client3", "inactive 0\nsession-timeout 2\n")
    host, hosts = lab.switched(3)
    server = lab.server(PENSTOCK, host, STATUS + "client-config-dir ccd\ninactive 3 1000\n"
                        "keepalive 1 60")
    lab.client(STOCK, hosts[0])
    with UdpStream(hosts[0], host, SERVER_INNER, rate=50):
        lab.client(STOCK, hosts[1], identity="client2")
        lab.client(STOCK, hosts[2], identity="client3")
        server.wait_log(r"client2/.*Inactivity timeout \(--inactive\)")
        server.wait_log(r"client3/.*Session timeout")
        wait_clients(server, "client1")


def test_compress_migrate_serves_clients_with_and_without_framing(lab):
    host, hosts = lab.switched(2)
    server = lab.server(PENSTOCK, host, "compress migrate")
    old = lab.client(STOCK, hosts[0], "comp-lzo")
    new = lab.client(STOCK, hosts[1], identity="client2")

    assert old.count("PUSH_REPLY.*compress stub-v2") and not new.count("PUSH_REPLY.*comp")
    for client in (old, new):
        Tunnel(server, client).check(20_000)
    assert not server.count("WARNING.*comp")


def test_a_client_with_no_cipher_in_common_is_told_so(lab):
    host, client_host = lab.pair()
    lab.server(PENSTOCK, host, "data-ciphers AES-256-GCM")
    client = lab.client(STOCK, client_host, "data-ciphers AES-128-GCM", wait=False)

    client.wait_log("AUTH_FAILED,Data channel cipher negotiation failed")


def test_a_client_that_neither_pulls_nor_negotiates_uses_its_fixed_address(lab):
    lab.write("ccd/client1", "ifconfig-push 10.8.0.9 255.255.255.0\n")
    tunnel = lab.tunnel(
        AS_SERVER, "client-config-dir ccd\ncipher AES-256-GCM\ndata-ciphers-fallback AES-256-GCM",
        "-client\ntls-client\ntopology subnet\nifconfig 10.8.0.9 255.255.255.0\n"
        "cipher AES-256-GCM\ndata-ciphers-fallback AES-256-GCM")
    tunnel.check(20_000)


@pytest.mark.parametrize("client, word", [
    ("comp-lzo no", "comp"), ("fragment 1300", "fragment"), ("dev tap", "dev-type"),
], ids=["compression", "fragment", "device"])
def test_a_mismatch_that_leaves_the_tunnel_dead_is_named(lab, client, word):
    tunnel = lab.tunnel(AS_SERVER, client=client)
    tunnel.server.wait_log(rf"192\.0\.2\.2:\d+ WARNING.*{word}")


def test_opt_verify_refuses_a_mismatch(lab):
    host, client_host = lab.pair()
    lab.server(PENSTOCK, host, "opt-verify")
    lab.client(STOCK, client_host, "fragment 1300", wait=False).wait_log("AUTH_FAILED")
    lab.client(STOCK, client_host)


def test_mtu_test_finds_what_the_path_drops(lab, roles):
    ours = {"server" if roles.server.is_penstock else "client": "mtu-test"}
    host, router, client_host = lab.routed()
    router.drop_forwarded("ip length > 1400")
    tunnel = Tunnel(lab.server(roles.server, host, ours.get("server", "")),
                    lab.client(roles.client, client_host, ours.get("client", "")))
    wait_reachable(client_host, SERVER_INNER)

    found = tunnel.penstock.wait_log(
        r"local->remote=\[(\d+),(\d+)\] remote->local=\[(\d+),(\d+)\]")
    tried_out, passed_out, tried_in, passed_in = map(int, found.groups())
    assert tried_out == 1524 and tried_in > 1400
    assert 1300 <= passed_out <= 1372 and 1300 <= passed_in <= 1372


def test_an_ipv6_pool_is_pushed_with_the_length_of_the_servers_network(lab):
    tunnel = lab.tunnel(AS_SERVER, "ifconfig-ipv6 fd00::1/64 fd00::2\n"
                                   "ifconfig-ipv6-pool fd00::1:0/112")
    assert "fd00::/64" in tunnel.client.host.routes(6)
    wait_reachable(tunnel.client.host, "fd00::1")
