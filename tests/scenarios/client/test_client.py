"""Penstock as the client of a stock server: pulling, routes, signals and reconnecting."""

import re
import signal

import pytest

from harness import (PENSTOCK, READY, SERVER_INNER, SERVER_OUTER, SERVER_OUTER6, STOCK, Capture,
                     Roles, Tunnel, ping, wait_for, wait_reachable)

AS_CLIENT = Roles(STOCK, PENSTOCK)


def device_index(host):
    return host.ip_json("link show tun0")[0]["ifindex"]


@pytest.mark.parametrize("topology, address", [("subnet", "10.8.0.2"), ("net30", "10.8.0.6"),
                                               ("p2p", "10.8.0.4")])
def test_pulls_its_address_and_routes(lab, topology, address):
    tunnel = lab.tunnel(AS_CLIENT, client="route 10.30.0.0 255.255.0.0", server=f"""
        topology {topology}
        push "route 10.8.0.1"
        push "route 10.20.0.0 255.255.0.0 vpn_gateway 7"
        push "tun-mtu 1400"
        push "some-future-option 1"
    """)
    host = tunnel.client.host
    assert tunnel.client.address() == address
    assert host.routes()["10.20.0.0/16"]["metric"] == 7
    assert host.routes()["10.30.0.0/16"]["dev"] == "tun0"
    tunnel.check()
    assert tunnel.client.stop() == 0
    assert host.devices() == ["lo", "eth0"] and list(host.routes()) == ["192.0.2.0/24"]


def test_takes_a_push_of_many_messages(lab):
    pushes = "\n".join(f'push "route 10.100.{n}.0 255.255.255.0"' for n in range(100))
    tunnel = lab.tunnel(AS_CLIENT, server=pushes)
    assert sum(route.startswith("10.100.") for route in tunnel.client.host.routes()) == 100
    tunnel.check()


def test_ipv6_outside_and_inside(lab):
    tunnel = lab.tunnel(AS_CLIENT, client=f"remote {SERVER_OUTER6}", server="""
        proto udp6
        server-ipv6 fd00:8::/64
        push "route-ipv6 fd00:20::/48"
    """)
    assert tunnel.client.address(6) == "fd00:8::1000"
    assert tunnel.client.host.routes(6)["fd00:20::/48"]["dev"] == "tun0"
    tunnel.check(version=6)
    tunnel.check()


def test_push_peer_info_tells_the_mac_address_and_the_users_variables(lab):
    tunnel = lab.tunnel(AS_CLIENT, client="push-peer-info\nsetenv UV_SITE berlin", routed=True)
    assert tunnel.server.count(f"peer info: IV_HWADDR={tunnel.client.host.mac()}$") == 1
    assert tunnel.server.count("peer info: UV_SITE=berlin$") == 1


def test_tap(lab):
    tunnel = lab.tunnel(AS_CLIENT, both="dev tap", client="lladdr 02:00:00:00:00:07",
                        server='push "route 10.20.0.0 255.255.0.0"')
    assert tunnel.client.host.mac("tap0") == "02:00:00:00:00:07"
    assert tunnel.client.host.routes()["10.20.0.0/16"]["gateway"] == SERVER_INNER
    tunnel.check()


@pytest.mark.parametrize("flags", ["def1", ""])
def test_redirect_gateway_and_back(lab, flags):
    server, _, client = lab.routed()
    server.ip("address add 203.0.113.9/32 dev lo")
    before = client.routes()
    tunnel = Tunnel(lab.server(STOCK, server, f'push "redirect-gateway {flags}"'),
                    lab.client(PENSTOCK, client))
    assert client.ip_json(f"route get {SERVER_OUTER}")[0]["dev"] == "eth0"
    assert client.ip_json("route get 203.0.113.9")[0]["dev"] == "tun0"
    tunnel.check()
    assert ping(client, "203.0.113.9")
    tunnel.client.stop()
    assert client.routes() == before


@pytest.mark.parametrize("option, routes", [
    ("route-nopull", []),
    ("route-noexec", []),
    ('pull-filter accept "route 10.21."\npull-filter ignore "route "', ["10.21.0.0/16"])])
def test_declines_pushed_routes(lab, option, routes):
    tunnel = lab.tunnel(AS_CLIENT, client=option, server="""
        push "route 10.20.0.0 255.255.0.0"
        push "route 10.21.0.0 255.255.0.0"
    """)
    assert [route for route in tunnel.client.host.routes() if route.endswith("/16")] == routes
    tunnel.check()


def test_ifconfig_noexec_leaves_the_device_to_the_user(lab):
    tunnel = lab.tunnel(AS_CLIENT, client="ifconfig-noexec")
    assert not tunnel.client.host.addresses("tun0")
    tunnel.client.host.ip("address add 10.8.0.2/24 dev tun0", "link set tun0 up")
    tunnel.check()


def test_a_hostile_push_cannot_run_or_write_anything(lab):
    script = lab.write("script", "#!/bin/sh\ntouch $(dirname $0)/stolen\n", 0o755)
    tunnel = lab.tunnel(AS_CLIENT, client="script-security 2", server=f"""
        push "up {script}"
        push "route-up {script}"
        push "log {lab.directory}/stolen"
        push "config {script}"
        push "route 10.20.0.0 255.0.255.0"
        push "route $(touch stolen)"
        push "ping -1 2 3"
    """)
    tunnel.check()
    tunnel.client.stop()
    assert not (lab.directory / "stolen").exists()


@pytest.mark.parametrize("push, option", [
    ("route 10.20.0.0 255.255.0.0", 'pull-filter reject "route 10.20."'),
    ("compress lz4", "")], ids=["pull-filter", "compression"])
def test_an_unacceptable_push_brings_nothing_up(lab, push, option):
    server, host = lab.pair()
    lab.server(STOCK, server, f'push "{push}"')
    client = lab.client(PENSTOCK, host, option, wait=False)
    client.wait_log("process restarting")
    assert "tun0" not in host.devices() and not client.count(READY)


@pytest.mark.parametrize("persist", [True, False])
def test_reconnects_when_the_server_goes_silent(lab, persist):
    tunnel = lab.tunnel(AS_CLIENT, server="keepalive 1 3", client="persist-tun" * persist)
    client, index = tunnel.client, device_index(tunnel.client.host)
    tunnel.server.stop(signal.SIGKILL)
    server = lab.server(STOCK, tunnel.server.host)
    client.wait_ready(2)
    assert client.count("ping-restart] received")
    assert (device_index(client.host) == index) == persist
    Tunnel(server, client).check()


def test_persist_tun_follows_a_new_address_and_the_servers_restart_notice(lab):
    tunnel = lab.tunnel(AS_CLIENT, server="explicit-exit-notify", client="persist-tun\nuser nobody")
    tunnel.server.stop()
    server = lab.server(STOCK, tunnel.server.host, "server 10.9.0.0 255.255.255.0")
    tunnel.client.wait_ready(2)
    assert tunnel.client.count("server-pushed-connection-reset")
    assert tunnel.client.host.addresses("tun0") == ["10.9.0.2"]
    Tunnel(server, tunnel.client).check()


def test_signals_restart_and_reread(lab):
    tunnel = lab.tunnel(AS_CLIENT, client="status client.status 1")
    client = tunnel.client
    client.config_file.write_text(client.config_file.read_text() + "route 10.40.0.0 255.255.0.0\n")
    client.signal(signal.SIGUSR1)
    client.wait_ready(2)
    assert "10.40.0.0/16" not in client.host.routes()
    client.signal(signal.SIGHUP)
    client.wait_ready(3)
    assert "10.40.0.0/16" in client.host.routes()
    tunnel.check(300_000)

    def bytes_read():
        found = re.search(r"^TCP/UDP read bytes,(\d+)$",
                          (lab.directory / "client.status").read_text(), re.MULTILINE)
        return int(found[1]) if found else 0
    wait_for(lambda: bytes_read() > 300_000, "the status file to count the transfer")
    client.signal(signal.SIGUSR2)
    client.wait_log("OpenVPN STATISTICS")
    assert client.stop(signal.SIGINT) == 0


@pytest.mark.parametrize("option, seen", [
    ("", "CC-EEN exit message received"),
    ('pull-filter ignore protocol-flags\npush-peer-info', "remote-exit")], ids=["control", "data"])
def test_exit_notification(lab, option, seen):
    # Without protocol-flags the ends must be told of the key derivation in the older way.
    tunnel = lab.tunnel(AS_CLIENT, server='push "key-derivation tls-ekm"',
                        client=f"explicit-exit-notify\n{option}")
    tunnel.check()
    assert tunnel.client.stop() == 0
    tunnel.server.wait_log(seen)


@pytest.mark.parametrize("option", ["inactive 1", "session-timeout 2", "ping-exit 2"])
def test_ends_by_itself(lab, option):
    tunnel = lab.tunnel(AS_CLIENT, server="-keepalive", client=option)
    tunnel.client.host.sysctl("net.ipv6.conf.all.disable_ipv6", 1)
    assert tunnel.client.wait() == 0
    assert tunnel.client.count(option.split()[0])


def test_tcp_and_its_reset(lab):
    tunnel = lab.tunnel(AS_CLIENT, server="proto tcp-server", client="proto tcp")
    tunnel.check(2_000_000, fast=False)
    tunnel.server.stop()
    tunnel.client.wait_log("connection-reset")
    server = lab.server(STOCK, tunnel.server.host, "proto tcp-server")
    Tunnel(server, tunnel.client.wait_ready(2)).check(fast=False)


def test_goes_through_remotes_and_connection_blocks(lab):
    server, host = lab.pair()
    stock = lab.server(STOCK, server, "port 1196\ntls-crypt keys/shared.key")
    client = lab.client(PENSTOCK, host, f"""
        -remote
        server-poll-timeout 1
        <connection>
        remote {SERVER_OUTER} 1195 tcp
        </connection>
        <connection>
        remote {SERVER_OUTER} 1196
        tls-crypt keys/other.key
        </connection>
        <connection>
        remote {SERVER_OUTER} 1196
        tls-crypt keys/shared.key
        connect-timeout 20
        </connection>
    """)
    assert client.count("Connection refused") == 1 and client.count("server_poll") == 1
    Tunnel(stock, client).check()


def test_remote_random_and_a_server_that_sends_its_clients_on(lab):
    server, host = lab.pair()
    servers = {port: lab.server(STOCK, server, f"port {port}\nexplicit-exit-notify 2\n"
                                f"server 10.{port - 1186}.0.0 255.255.255.0")
               for port in (1194, 1195)}
    client = lab.client(PENSTOCK, host, "remote-random\n" + "".join(
        f"remote {SERVER_OUTER} {port}\n" for port in servers))
    first = int(client.wait_log(r"Peer Connection Initiated with \S+:(\d+)")[1])
    servers.pop(first).signal(signal.SIGTERM)
    client.wait_ready(2)
    assert client.address().startswith(f"10.{servers.popitem()[0] - 1186}.")
    assert client.count("process restarting") == 1


def test_gives_up_as_told(lab):
    server, host = lab.pair()
    client = lab.client(PENSTOCK, host, "proto tcp\nconnect-retry-max 2", wait=False)
    assert client.wait() == 1 and client.count("Connection refused") == 2

    lab.server(STOCK, server, "cert keys/foreign-server.crt\nkey keys/foreign-server.key")
    client = lab.client(PENSTOCK, host, "tls-exit", wait=False)
    assert client.wait() == 0 and client.count("VERIFY ERROR") and not client.count(READY)


@pytest.mark.lengthy
def test_keeps_its_tunnel_when_its_own_address_changes(lab):
    tunnel = lab.tunnel(AS_CLIENT, routed=True, both="reneg-sec 4")
    host = tunnel.client.host
    tunnel.check()
    host.ip("address del 198.51.100.2/24 dev eth0", "address add 198.51.100.3/24 dev eth0",
            "route add default via 198.51.100.254")
    wait_reachable(host, SERVER_INNER)
    tunnel.server.wait_log("client1/198.51.100.3:")
    tunnel.server.wait_log("VERIFY OK: depth=0", tunnel.server.count("VERIFY OK: depth=0") + 1)
    with Capture(tunnel.router, "eth1") as capture:
        tunnel.check()
    assert {packet.source for packet in capture.datagrams(False)} == {"198.51.100.3"}
    assert tunnel.client.count(READY) == 1
