"""PUSH_UPDATE and pushed name servers, against OpenVPN 2.7 in both roles.

scripts/interop prepares and runs these. The file's name keeps it out of the ordinary run.
"""

import signal

import pytest

from harness import PENSTOCK, READY, Roles
from harness.names import NOTING, in_effect, pushes, write_note
from harness.releases import in_release
from harness.scripts import lines
from harness.updates import (Updates, change_routes_and_device, reconnect_for_what_cannot_be_taken,
                             route, routed)


@pytest.fixture(params=["as-server", "as-client"])
def roles(lab, request):
    other = in_release(lab, "sid")
    return Roles(PENSTOCK, other) if request.param == "as-server" else Roles(other, PENSTOCK)


def test_push_update(lab, roles):
    updates = Updates(lab, roles)
    change_routes_and_device(updates)
    reconnect_for_what_cannot_be_taken(updates)


def test_a_reload_reaches_the_client_and_leaves_the_rest(lab):
    write_note(lab)
    updates = Updates(lab, Roles(PENSTOCK, in_release(lab, "sid")), pushes(
        "redirect-gateway def1", "dhcp-option DNS 10.8.0.1", "route-ipv6 fd00:20::/64")
        + "server-ipv6 fd00:8::/64", NOTING)
    file, host, many = updates.server.config_file, updates.client.host, range(100, 180)
    for old, new, numbers in [(pushes(route(20)), pushes(*map(route, many)), set(many)),
                              (pushes(*map(route, many)), "", set())]:
        count = updates.client.count(READY)
        file.write_text(file.read_text().replace(old, new))
        updates.server.ctl("reload")
        updates.wait(count + 1)
        assert routed(host) == numbers and "0.0.0.0/1" in host.routes()
        assert "fd00:20::/64" in host.routes(6) and updates.logins == 1

    # It could not take this part, so it is spared it, over an upgrade too.
    updates.server.ctl("upgrade")
    text = file.read_text().replace("dhcp-option DNS 10.8.0.1", "dns server 1 address 10.8.0.53")
    file.write_text(text + "\n" + pushes(route(21)))
    count = updates.client.count(READY)
    assert "wait until they reconnect" in updates.server.ctl("reload").stdout
    updates.wait(count + 1)
    assert routed(host) == {21} and not updates.client.count("PUSH_UPDATE.*dns")
    updates.client.signal(signal.SIGUSR1)
    updates.wait(count + 2)
    assert "dns-up tun0 0 dns_server_1_address_1=10.8.0.53" in lines(lab, "calls")


def test_name_servers_by_default(lab, roles):
    server, host = lab.pair()
    lab.server(roles.server, server, pushes("dns server 1 address 10.8.0.1",
                                            "dns search-domains a.test"))
    kind, file = roles.client, host.resolver_file
    if not kind.is_penstock:  # its script renames the file, which a mount point does not allow
        file = lab.write("etc/resolv.conf", "nameserver 127.0.0.1\n")
        lab.write("own-etc", '#!/bin/sh -e\ncp -a /etc/alternatives etc\nmount --bind etc /etc\n'
                  'exec openvpn "$@"\n', 0o755)
        kind = in_release(lab, "sid", "./own-etc")
    client = lab.client(kind, host)
    assert in_effect(file.read_text())[:2] == ["nameserver 10.8.0.1", "search a.test"]
    client.stop()
    assert in_effect(file.read_text()) == ["nameserver 127.0.0.1"]


@pytest.mark.parametrize("options, variables", [
    (["dhcp-option DNS 10.8.0.1", "dhcp-option DNS6 fd00::1", "dhcp-option DOMAIN a.test",
      "dhcp-option DOMAIN-SEARCH b.test"],
     "dns_search_domain_1=a.test dns_search_domain_2=b.test "
     "dns_server_1_address_1=10.8.0.1 dns_server_1_address_2=fd00::1"),
    (["dns server 4 address 10.8.0.4", "dns server 2 address 10.8.0.2:5353",
      "dns server 2 resolve-domains c.test", "dns server 2 dnssec yes"],
     "dns_server_1_address_1=10.8.0.2 dns_server_1_dnssec=yes dns_server_1_port_1=5353 "
     "dns_server_1_resolve_domain_1=c.test dns_server_2_address_1=10.8.0.4"),
], ids=["dhcp-option", "dns"])
def test_dns_updown(lab, roles, options, variables):
    write_note(lab)
    client = lab.tunnel(roles, pushes(*options, "dhcp-option NTP 10.8.0.2"),
                        f"{NOTING}up note\npersist-tun").client
    up, down = f"dns-up tun0 0 {variables}", f"dns-down tun0 0 {variables}"
    assert lines(lab, "calls")[0] == up
    assert lines(lab, "calls")[1].startswith("up tun0 0 foreign_option_1=dhcp-option NTP 10.8.0.2")
    client.signal(signal.SIGUSR1)
    client.wait_ready(2)
    assert lines(lab, "calls")[2:4] == [down, up]
    client.stop()
    assert lines(lab, "calls")[-1] == down
