"""PUSH_UPDATE between two Penstocks. versions/updates_and_dns.py has OpenVPN 2.7 at either end."""

from harness import PENSTOCK, READY, STOCK, Roles, ping, wait_for
from harness.management import Management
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

    device, keys = client.host.ip_json("link show tun0")[0]["ifindex"], client.status()["rekeys"]
    client.ctl("upgrade")
    wait_for(lambda: client.status()["rekeys"] > keys, "a TLS session in the new process")
    server.kill_child("control")
    server.wait_log("ended unexpectedly")
    updates.management = Management(server)
    server.ctl("upgrade")
    server.ctl("reload")
    updates.management = Management(server)
    assert routed(client.host) == {30} and client.address() == "10.8.0.77"
    assert ping(client.host, "10.8.0.1")

    many = range(100, 180)  # more than one message holds
    updates.apply(", ".join(map(route, many)))
    assert routed(client.host) == set(many) and client.count("push-continuation 1") == 1
    assert updates.logins == 1 and client.address() == "10.8.0.77"
    assert device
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
