"""One server on several addresses, ports and transports."""

import signal

import pytest

from harness import PENSTOCK, READY, STOCK, Roles, Tunnel, features, link
from harness.paths import has_xdp, peer_paths
from harness.scripts import needs_penstock

pytestmark = needs_penstock


def check_all(server, clients):
    for client in clients:
        Tunnel(server, client).check(20_000, fast=client is not clients[2])


def test_one_pool_through_crashes_an_upgrade_and_sighup(lab):
    server, clients = features.one_pool_for_all_listeners(lab, Roles(PENSTOCK, STOCK))
    check_all(server, clients)

    server.kill_child("control")
    server.wait_log("carries on with 3 clients")
    server.ctl("upgrade")
    server.wait_log("carries on with 3 clients", 2)
    check_all(server, clients)
    assert [client.count(READY) for client in clients] == [1, 1, 1]

    # UDP clients get new keys by the listener that they know. A TCP stream ends with the dataplane.
    server.kill_child("dataplane")
    clients[2].wait_ready(2)
    check_all(server, clients)
    assert [client.count(READY) for client in clients] == [1, 1, 2]

    server.config_file.write_text(server.config_file.read_text() + "local * 1196\n")
    assert "local" in server.ctl("reload", check=False).stderr
    server.signal(signal.SIGHUP)
    for client, count in zip(clients, (2, 2, 3)):
        client.wait_ready(count)
    assert [client.count("server-pushed-connection-reset") > 0 for client in clients] \
        == [True, True, False]
    assert server.host.listens(1196, "udp")
    check_all(server, clients)

    server.signal(signal.SIGUSR1)
    for client, count in zip(clients, (3, 3, 4)):
        client.wait_ready(count)
    check_all(server, clients)


def test_each_listeners_nic_is_taken_before_any_client_comes(lab):
    host, near = lab.pair()
    far = lab.host("far")
    link(host, "203.0.113.1/24", far, "203.0.113.2/24", a_name="eth1")
    server = lab.server(PENSTOCK, host, "local 192.0.2.1\nlocal 203.0.113.1 443\ndataplane xdp")
    assert has_xdp(host, "eth0") and has_xdp(host, "eth1")
    clients = [lab.client(STOCK, near),
               lab.client(STOCK, far, "remote 203.0.113.1 443", identity="client2")]
    for client in clients:
        Tunnel(server, client).check(20_000)
    assert {path["interface"] for path in peer_paths(server)} == {"eth0", "eth1"}


@pytest.mark.parametrize("second, cause", [
    ("local * 1194", "192.0.2.1 and 0.0.0.0 overlap on port 1194"),
    ("local 192.0.2.77 443 tcp", "Socket bind failed on local address 192.0.2.77:443")])
def test_a_listener_that_cannot_be_stops_the_start(lab, second, cause):
    server = lab.server(PENSTOCK, lab.pair()[0], f"local 192.0.2.1\n{second}", wait=False)
    assert server.wait() == 1 and server.count(cause) and not server.count(READY)
