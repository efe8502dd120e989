"""Pushed name servers through Debian's systemd-resolved, resolvconf and openresolv.

The file's name keeps it out of the ordinary run. `scripts/setup-unpacked resolvers` comes first.
"""

import os
import signal

import pytest

from harness import PENSTOCK, SERVER_INNER, SERVER_OUTER, Roles, wait_for
from harness.daemon import UNIT_CAPABILITIES
from harness.firewalls import BUS
from harness.management import LISTEN, Management
from harness.names import NameServer, in_effect, look_up, pushes
from harness.unpacked import with_unpacked
from harness.updates import Updates

AT_HOME, AT_WORK = "10.2.2.2", "10.1.1.1"
PUSHES = pushes("dhcp-option DNS 10.8.0.1", "dhcp-option DOMAIN corp.test")


class Machine:
    """A client's host with those packages, and an /etc, /run and first process of its own."""

    def __init__(self, lab, packages):
        self.lab = lab
        self.server_host, self.host = lab.pair()
        self.server = lab.server(PENSTOCK, self.server_host, LISTEN + PUSHES)
        self.prefix = with_unpacked(lab, self.host, packages) + [f"--wdns={lab.directory}"]
        self.sh(f"mount --bind /proc/{lab.processes[-1].pid} /proc/1")

    def sh(self, command):
        return self.host.run(*self.prefix, "sh", "-ec", command).stdout

    def client(self, config="", host=None, **options):
        prefix = [*self.prefix, "setpriv", f"--bounding-set={UNIT_CAPABILITIES}"]
        return self.lab.client(PENSTOCK, host or self.host, config, prefix=prefix, **options)

    def update(self, client, options):
        count = client.count("Initialization Sequence Completed")
        management = Management(self.server)
        management.do(f'push-update-broad "{options}"')
        management.close()
        client.wait_ready(count + 1)


def kill_all(client):
    helper = client.kill_child("dns", signal.SIGSTOP)
    client.signal(signal.SIGSTOP)
    os.kill(helper, signal.SIGKILL)
    client.stop(signal.SIGKILL)


def test_systemd_resolved(lab):
    machine = Machine(lab, "resolved")
    host, sh = machine.host, machine.sh
    sh("echo systemd-resolve:x:64001:65534::/:/bin/false >>/etc/passwd; mkdir /run/systemd;"
       "ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf;"
       "printf '[Resolve]\\nLLMNR=no\\nMulticastDNS=no\\nFallbackDNS=\\nCache=no\\n'"
       " >/etc/systemd/resolved.conf")
    bus = BUS.replace('<allow own="*"/>', '<allow own="*"/> <allow user="*"/>')
    lab.start(host, *machine.prefix, "dbus-daemon", "--nofork", "--print-address", "--config-file",
              lab.write("bus.conf", bus)).wait_log("^unix:")
    lab.start(host, *machine.prefix, "/usr/lib/systemd/systemd-resolved")
    wait_for(lambda: sh(f"resolvectl dns eth0 {SERVER_OUTER} && echo set || true"), "the resolver")
    before = sh("resolvectl dns eth0; resolvectl domain eth0")
    host.run(PENSTOCK.path, "--mktun", "--dev", "tun0")  # so that its going undoes nothing

    def is_undone():
        return sh("resolvectl dns tun0; resolvectl domain tun0").split(":\n")[2:] == [""]

    with NameServer(machine.server_host, SERVER_OUTER, AT_HOME) as home, \
            NameServer(machine.server_host, SERVER_INNER, AT_WORK) as work, \
            NameServer(machine.server_host, SERVER_INNER, "10.3.3.3", 5300):
        client = machine.client("dev tun0\nuser nobody")
        assert client.count("applied through systemd-resolved")
        assert look_up(client, "wiki") == look_up(client, "www.example.org") == AT_WORK
        assert "wiki.corp.test" in work.asked and not home.asked

        machine.update(client, "dns server 1 address 10.8.0.2, dns server 1 transport DoH, "
                       "dns server 2 address 10.8.0.1:5300, dns server 2 resolve-domains lab.test")
        assert look_up(client, "a.lab.test") == "10.3.3.3"
        assert look_up(client, "www.example.org") == AT_HOME and "a.lab.test" not in home.asked
        machine.update(client, "dns server 1 address [fd00::1]:8853, dns server 1 transport DoT, "
                       "dns server 1 sni dns.test, dns server 1 dnssec optional")
        status = sh("resolvectl status tun0")
        assert all(word in status for word in (
            "[fd00::1]:8853#dns.test", "+DNSOverTLS", "DNSSEC=allow-downgrade", "~.")), status
        client.stop()
        assert is_undone()

        machine.client("dev tun0").stop(signal.SIGKILL)
        wait_for(is_undone, "the settings to go")
        kill_all(machine.client("dev tun0"))
        assert not is_undone()
        waiting = machine.client("dev tun0\nremote 192.0.2.99", wait=False)
        waiting.wait_log("link local")
        assert is_undone()

    # In another namespace, the number of the tunnel's device means another device to the resolver.
    other = lab.host("other")
    machine.server_host.ip(f"link add eth1 up type veth peer name eth0 netns {other.namespace}",
                           "address add 198.51.100.1/24 dev eth1")
    other.ip("address add 198.51.100.2/24 dev eth0", "link set eth0 up")
    assert machine.client("remote 198.51.100.1", other).count("shares /etc/resolv.conf")
    assert is_undone() and sh("resolvectl dns eth0; resolvectl domain eth0") == before


@pytest.mark.parametrize("package", ["resolvconf", "openresolv"])
def test_resolvconf(lab, package):
    machine = Machine(lab, package)
    sh = machine.sh
    if package == "resolvconf":
        sh("mkdir -p /run/resolvconf/interface;"
           "ln -sf /run/resolvconf/resolv.conf /etc/resolv.conf; resolvconf --enable-updates")
    else:
        sh("rm /etc/resolv.conf")
    sh(f"printf 'nameserver {SERVER_OUTER}\\nsearch home.test\\n' | resolvconf -a eth0.dhcp")
    before = sh("cat /etc/resolv.conf")
    # Only openresolv can be asked to leave the host's own servers out.
    rest = [f"nameserver {SERVER_OUTER}"] * (package == "resolvconf")

    def servers():
        return [line for line in in_effect(sh("cat /etc/resolv.conf")) if "nameserver" in line]

    with NameServer(machine.server_host, SERVER_INNER, AT_WORK) as work:
        client = machine.client("user nobody")
        assert client.count("applied through resolvconf")
        assert servers() == ["nameserver 10.8.0.1", *rest]
        assert look_up(client, "wiki") == AT_WORK and work.asked == ["wiki.corp.test"]
    machine.update(client, "dhcp-option DNS 10.8.0.53")
    assert servers() == ["nameserver 10.8.0.53", *rest]
    client.stop()
    assert sh("cat /etc/resolv.conf") == before

    machine.client().stop(signal.SIGKILL)
    wait_for(lambda: sh("cat /etc/resolv.conf") == before, "the settings to go")
    kill_all(machine.client())
    assert servers()[0] == "nameserver 10.8.0.1"
    machine.client("remote 192.0.2.99", wait=False).wait_log("link local")
    assert sh("cat /etc/resolv.conf") == before


@pytest.mark.parametrize("package, pushed", [
    ("openresolv", "dhcp-option DOMAIN-SEARCH generated by resolvconf"),
    ("resolved", "dhcp-option DNS 127.0.0.53")], ids=["openresolv", "resolved"])
def test_pushed_text_cannot_hand_the_file_to_an_idle_service(lab, package, pushed):
    machine = Machine(lab, package)
    machine.sh(f"rm -f /etc/resolv.conf; echo nameserver {SERVER_OUTER} >/etc/resolv.conf")
    client = machine.client()
    machine.update(client, pushed)
    machine.update(client, "dhcp-option DNS 10.8.0.53")
    assert client.count("applied through /etc/resolv.conf") == 3
    client.stop()
    assert machine.sh("cat /etc/resolv.conf") == f"nameserver {SERVER_OUTER}\n"


def test_a_tunnel_that_is_lost_with_control_gives_its_name_servers_up(lab):
    updates = Updates(lab, Roles(PENSTOCK, PENSTOCK), PUSHES)
    client, file = updates.client, updates.client.host.resolver_file
    updates.send("route 10.1.0.0, push-continuation 2")  # no successor can read on from here
    client.wait_log("PUSH_UPDATE")
    updates.server.stop(signal.SIGKILL)
    assert "10.8.0.1" in file.read_text()
    client.kill_child("control")
    wait_for(lambda: "10.8.0.1" not in file.read_text(), "the settings to go")
