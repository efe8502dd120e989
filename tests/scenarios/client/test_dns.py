"""Pushed name servers in the resolver's file, and dns-updown. dns_more.py has the services."""

import os
import shutil
import signal

from harness import PENSTOCK, SERVER_INNER, SERVER_OUTER, STOCK, Roles, wait_for
from harness.names import NOTING, NameServer, in_effect, look_up, pushes, write_note
from harness.scripts import SCRIPTS, is_alive, lines, needs_penstock
from harness.updates import Updates

pytestmark = needs_penstock
OWN = f"# From DHCP\r\nsearch home.test\nnameserver {SERVER_OUTER}\noptions ndots:1"
APPLIED = "DNS settings of tun. are applied"
FIRST = pushes("dhcp-option DNS 10.8.0.1", "dhcp-option DOMAIN corp.test")
FIRST_LINES = ["nameserver 10.8.0.1", "search corp.test home.test", "options ndots:1"]


def test_the_file_follows_two_tunnels_and_comes_back(lab):
    server, host = lab.pair()
    file = host.resolver_file
    file.write_bytes(OWN.encode())
    lab.server(STOCK, server, FIRST + pushes(
        "dhcp-option DNS 10.8.0.9#x", "dhcp-option DOMAIN-SEARCH 'a..b ~c'",
        "dhcp-option DOMAIN $(touch${IFS}ran)", "dhcp-option DNS options"))
    lab.server(STOCK, server, "port 1195\nserver 10.9.0.0 255.255.255.0\n" + pushes(
        "dns server 1 address 10.9.0.2", "dns server 1 transport DoT",
        "dns server 2 address 10.9.0.3:5353", "dns server 3 address 10.9.0.1:53 fd00::53",
        "dns server 4 address 10.9.0.4", "dhcp-option DNS 10.9.0.5"))
    (lab.directory / "jail/tmp").mkdir(parents=True)
    with NameServer(server, SERVER_OUTER, SERVER_OUTER) as home, \
            NameServer(server, SERVER_INNER, "10.1.1.1") as corp:
        first = lab.client(PENSTOCK, host, "remote vpn.test\npersist-tun\nuser nobody\nchroot jail")
        assert in_effect(file.read_text()) == FIRST_LINES and first.count("4 DNS setting")
        assert look_up(first, "wiki") == "10.1.1.1" and corp.asked == ["wiki.corp.test"]
        # The server's name is not asked of a tunnel that is down.
        first.signal(signal.SIGUSR1)
        first.wait_ready(2)
        assert set(home.asked) == {"vpn.test"} and "vpn.test" not in corp.asked

    second = lab.client(PENSTOCK, host, f"remote {SERVER_OUTER} 1195")
    servers = ["nameserver 10.9.0.1", "nameserver fd00::53"]
    assert in_effect(file.read_text()) == servers + FIRST_LINES
    first.stop()
    assert in_effect(file.read_text()) == servers + ["search home.test", "options ndots:1"]
    second.stop()
    assert file.read_bytes() == OWN.encode() and not (lab.directory / "ran").exists()


def test_the_file_through_updates_upgrades_and_kills(lab):
    updates = Updates(lab, Roles(PENSTOCK, PENSTOCK), FIRST, "ping-restart 0")
    client, host = updates.client, updates.client.host
    file = host.resolver_file
    file.write_bytes(OWN.encode())  # as a DHCP client would
    client.wait_log(APPLIED, 2)
    assert in_effect(file.read_text()) == FIRST_LINES

    updates.apply("dns server 0 address 10.8.0.53, dns search-domains new.test")
    changed = ["nameserver 10.8.0.53", "search new.test home.test", "options ndots:1"]
    assert in_effect(file.read_text()) == changed
    written, helper = file.stat().st_mtime_ns, client.children()["dns"]
    client.ctl("upgrade")
    assert client.children()["dns"] == helper
    client.kill_child("dns")
    client.wait_log(APPLIED, 4)
    assert file.stat().st_mtime_ns == written
    helper = client.children()["dns"]
    client.stop(signal.SIGKILL)
    wait_for(lambda: not is_alive(helper), "penstock-dns to finish")
    assert file.read_bytes() == OWN.encode()

    # As after a power cut: no process is left, nor anything in /run.
    client = lab.client(PENSTOCK, host)
    helper = client.kill_child("dns", signal.SIGSTOP)
    client.signal(signal.SIGSTOP)
    os.kill(helper, signal.SIGKILL)
    client.stop(signal.SIGKILL)
    shutil.rmtree(lab.directory / f"{host.name}.run/penstock-dns")
    assert in_effect(file.read_text()) == FIRST_LINES
    lab.client(PENSTOCK, host, "remote 192.0.2.99", wait=False).wait_log("link local")
    assert file.read_bytes() == OWN.encode()


def test_lines_that_are_added_between_the_marks_stay(lab):
    server, host = lab.pair()
    file, pushed = host.resolver_file, "nameserver 10.8.0.1\n"
    added = "nameserver 10.8.0.10\n# Mine\noptions timeout:1\n"
    file.write_bytes(OWN.encode())
    lab.server(STOCK, server, FIRST)
    client = lab.client(PENSTOCK, host)
    file.write_bytes(file.read_bytes().replace(pushed.encode(), (pushed + added).encode()))
    client.stop()
    assert file.read_bytes() == (added + OWN).encode()


def test_a_failed_up_script_leaves_nothing(lab):
    server, host = lab.pair()
    lab.server(STOCK, server, FIRST)
    client = lab.client(PENSTOCK, host, f"{SCRIPTS}up /bin/false\ndns-updown force", wait=False)
    assert client.wait() == 1 and client.count(APPLIED)
    assert host.resolver_file.read_text() == "nameserver 127.0.0.1\n"


def test_who_applies_them(lab):
    server, host = lab.pair()
    lab.server(STOCK, server, FIRST + pushes("dhcp-option NTP 10.8.0.1"))
    write_note(lab)
    host.resolver_file.write_text("nameserver 192.0.2.53\n")

    def applies(config, **options):
        client = lab.client(PENSTOCK, host, config, **options)
        applied = "10.8.0.1" in host.resolver_file.read_text()
        client.stop()
        return applied

    assert not applies("dns-updown disable") and not applies("route-nopull")
    assert not applies(f"{SCRIPTS}up note") and applies(f"{SCRIPTS}up note\ndns-updown force")
    ntp = "dhcp-option NTP 10.8.0.1"
    assert "foreign_option_1=dhcp-option DNS 10.8.0.1" in lines(lab, "calls")[0]
    assert lines(lab, "calls")[1:] == [f"up tun0 0 foreign_option_1={ntp}"]

    write_note(lab)
    client = lab.client(PENSTOCK, host, f"{NOTING}up note\nuser nobody")
    client.stop(signal.SIGKILL)
    wait_for(lambda: len(lines(lab, "calls")) == 3, "dns-down")
    given = "tun0 0 dns_search_domain_1=corp.test dns_server_1_address_1=10.8.0.1"
    assert lines(lab, "calls") == [f"dns-up {given}", f"up tun0 0 foreign_option_1={ntp}",
                                   f"dns-down {given}"]

    # Under `ip netns exec` with no file in /etc/netns, the file is the whole machine's.
    shared = lab.write("etc/resolv.conf", "nameserver 127.0.0.53\n")
    client = lab.client(PENSTOCK, host, mounts={"/etc": shared.parent})
    assert client.count("/etc/netns/NAME/resolv.conf")
    assert shared.read_text() == "nameserver 127.0.0.53\n"
