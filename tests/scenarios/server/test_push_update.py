"""PUSH_UPDATE between two Penstocks. versions/updates_and_dns.py has OpenVPN 2.7 at either end."""

from harness import PENSTOCK, READY, STOCK, Roles, ping, wait_for
from harness.management import Management
from harness.names import pushes
from harness.scripts import SCRIPTS, lines, needs_penstock
from harness.updates import (Updates, change_routes_and_device, reconnect_for_what_cannot_be_taken,
                             route, routed)

pytestmark = needs_penstock
BOTH = Roles(PENSTOCK, PENSTOCK)
REFUSED = ["ERROR: no client updated", "ERROR: push-update command failed"]


def test_changes_outlast_upgrades_and_crashes(lab):
    lab.write("ccd/client1", "ifconfig-push 10.8.0.200 255.255.255.0")
    updates = Updates(lab, BOTH, "client-config-dir ccd")
    server, client = updates.server, updates.client
    old = lab.client(STOCK, updates.spare_host, identity="client2")
    change_routes_and_device(updates)
    assert updates.send("-route", cid=1) == REFUSED and routed(old.host) == {20}
    for address in old.address(), "10.8.0.1", "10.8.0.300":
        assert updates.send(f"ifconfig {address} 255.255.255.0", cid=0) == REFUSED

    keys = client.status()["rekeys"]
    client.ctl("upgrade")
    wait_for(lambda: client.status()["rekeys"] > keys, "a TLS session in the new process")
    server.kill_child("control")
    server.wait_log("ended unexpectedly")
    updates.management = Management(server)
    wait_for(lambda: server.ctl("upgrade", check=False).returncode == 0, "an upgrade")
    server.ctl("reload")
    updates.management = Management(server)
    assert routed(client.host) == {30} and client.address() == "10.8.0.77"
    assert ping(client.host, "10.8.0.1")

    many = range(100, 180)  # more than one message holds
    updates.apply(", ".join(map(route, many)))
    assert routed(client.host) == set(many) and client.count("push-continuation 1") == 1
    assert updates.logins == 1 and client.address() == "10.8.0.77"
    reconnect_for_what_cannot_be_taken(updates)


def test_scripts_run_again_and_the_clients_own_choices_hold(lab):
    lab.write("note", '#!/bin/sh\necho $script_type $tun_mtu $route_network_2 >> calls\n', 0o755)
    updates = Updates(lab, BOTH, client=f"{SCRIPTS}up note\ndown note\nroute-nopull\n{route(99)}")
    updates.apply(f"-route, {route(30)}, redirect-gateway def1, dhcp-option DNS 10.8.0.1, "
                  "?--'ROUTE' 10.31.0.0, tun-mtu 1400")
    assert set(updates.client.host.routes()) == {"10.8.0.0/24", "10.99.0.0/16", "192.0.2.0/24"}
    assert lines(lab, "calls") == ["up 1500", "down 1500", "up 1400"]
    # Faster than the device can follow, and each with a part that is skipped.
    for mtu in range(1300, 1340):
        updates.send(f"tun-mtu {mtu}, tun-mtu big, -tun-mtu 5")
    wait_for(lambda: lines(lab, "calls")[-1] == "up 1339", "the last update")
    assert updates.logins == 1 and updates.client.count(READY) > 1


def test_nothing_leaves_the_tunnel_while_routes_and_name_servers_change(lab):
    pin = "route remote_host 255.255.255.255 net_gateway"
    updates = Updates(lab, BOTH, pushes("redirect-gateway def1", "dhcp-option DNS 10.8.0.1"))
    host, file = updates.client.host, updates.server.config_file
    host.ip("route add default via 192.0.2.1")
    device = host.ip_json("link show tun0")[0]["ifindex"]
    monitor = lab.start(host, "ip", "-4", "monitor", "route")

    def mark(number):
        def is_seen():
            host.ip(f"route add blackhole 203.0.113.{number}", f"route del 203.0.113.{number}")
            return monitor.count(f"Deleted blackhole 203.0.113.{number}")

        wait_for(is_seen, "the monitor")

    mark(1)
    file.write_text(file.read_text().replace("DNS 10.8.0.1", "DNS 10.8.0.53") + "\n"
                    + pushes(route(21), pin))
    updates.server.ctl("reload")
    updates.wait(2)
    assert routed(host) == {20, 21} and "nameserver 10.8.0.53" in host.resolver_file.read_text()
    mark(2)
    assert not monitor.count("Deleted (0|128|10).[0-9.]*/")

    # The route to the server was there for two reasons, and one is left.
    updates.apply(f"{route(21)}, route 10.22.0.0 255.255.0.0 203.0.113.9, redirect-gateway")
    assert routed(host) == {21} and updates.client.count("Completed With Errors") == 1
    assert "192.0.2.1" in host.run("ip route show 192.0.2.1").stdout
    assert [way["dev"] for way in host.ip_json("route show default")] == ["tun0"]
    updates.apply("redirect-gateway def1")
    assert [way["dev"] for way in host.ip_json("route show default")] == ["eth0"]
    assert "0.0.0.0/1" in host.routes() and ping(host, "10.8.0.1")
    updates.apply("-redirect-gateway, -route, -dhcp-option")
    assert set(host.routes()) == {"default", "10.8.0.0/24", "192.0.2.0/24"}
    assert host.resolver_file.read_text() == "nameserver 127.0.0.1\n"
    assert host.ip_json("link show tun0")[0]["ifindex"] == device
