"""The manual's recipes for fail2ban, NetworkManager and a container, each taken from its page and
run with the real program. `scripts/debian machine` runs it."""

import re
import signal
from pathlib import Path

import pytest

from harness import SERVER_INNER, SERVER_OUTER, STOCK, ping, wait_for, wait_reachable
from harness.daemon import merge_config
from harness.lab import SERVER_DEFAULTS
from harness.machine import Machine
from harness.ports import dpdk_port, leave_to_dpdk
from machine_switch import CLIENT, SERVER, machine, serve  # noqa: F401

DOCS = Path(__file__).resolve().parents[3] / "docs"


def recipe(page, words):
    """The page's only block of code that has these words."""
    blocks = re.findall(r"^```\w*\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    (block,) = [block for block in blocks if words in block]
    return block.replace("sudo ", "")


@pytest.mark.parametrize("unit, protocol, jail", [
    ("penstock-server@office", "tcp", "[openvpn]\nenabled = true\n"),
    ("penstock-server@office", "udp", None),
    ("openvpn-server@office", "udp", None),
    ("openvpn@office", "udp", None)], ids=["stock-jail", "ours", "switched", "debians-switched"])
def test_fail2ban_bans_each_kind_of_caller_and_no_other(lab, unit, protocol, jail):
    host, (good, *bad) = lab.switched(4)
    link = "proto tcp\nport 443\n" if protocol == "tcp" else ""
    wrapped = link + "tls-auth keys/shared.key 1\n"
    with Machine(lab, host) as booted:
        if not jail:
            jail = recipe("systemd.md", "[openvpn]").replace("penstock-server@office", unit)
            if unit.startswith("openvpn"):
                jail += recipe("systemd.md", "_daemon")
        booted.write("/etc/fail2ban/jail.d/openvpn.local", jail)
        folder = "/etc/openvpn" + ("/server" if "server" in unit else "")
        booted.write(f"{folder}/admit", '#!/bin/sh\n[ "$password" = right ]\n', 0o755)
        booted.write(f"{folder}/office.conf", merge_config(
            SERVER_DEFAULTS, link + "tls-auth keys/shared.key 0\nscript-security 3\n"
            "auth-user-pass-verify admit via-env"))
        if protocol == "tcp":
            booted.run("systemctl enable --now rsyslog")
        if unit.startswith("openvpn"):
            booted.run(f"penstockctl switch {unit}")
        booted.run(f"systemctl start {unit} fail2ban")
        assert booted.program(unit) == "penstock"

        def banned():
            return set(re.findall(r"192\.0\.2\.\d+", booted.run(
                "fail2ban-client status openvpn >/dev/null && nft list ruleset", False).stdout))

        def login(password):
            lab.write(password, f"ann\n{password}\n")
            return f"auth-user-pass {password}\n"

        client = lab.client(STOCK, good, wrapped + login("right"))
        again = "connect-retry 1 1\nauth-retry nointeract\nserver-poll-timeout 2\nhand-window 4\n"
        lab.client(STOCK, bad[0], wrapped + again + login("wrong"), wait=False)
        lab.client(STOCK, bad[1], wrapped + again + login("right"), identity="foreign", wait=False)
        if protocol == "udp":
            lab.client(STOCK, bad[2], again, wait=False)
        else:
            for _ in range(5):  # it calls, and hangs up
                with bad[2].socket() as caller:
                    caller.connect((SERVER_OUTER, 443))
        wait_for(lambda: banned() == {"192.0.2.3", "192.0.2.4", "192.0.2.5"}, "three bans", 60)
        assert ping(client.host, SERVER_INNER)

        knock = lab.client(STOCK, bad[0], wrapped + again + login("right"), wait=False)
        knock.wait_log("Server poll timeout|Connection refused")
        assert not knock.count("VERIFY OK")
        assert "Peer Connection Initiated" in booted.run(f"journalctl -u {unit}").stdout


def test_networkmanager_runs_a_connection_through_penstock(lab, machine):  # noqa: F811
    outside = lab.hosts[1]
    machine.run("systemctl enable NetworkManager")
    lab.write("admit", '#!/bin/sh\n[ "$username/$password" = ann/secret ]\n', 0o755)
    server = lab.server(STOCK, outside, 'push "route 10.7.0.0 255.255.0.0"\nkeepalive 1 5\n'
                        'push "dhcp-option DNS 10.8.0.1"\nexplicit-exit-notify\n'
                        "script-security 3\nauth-user-pass-verify admit via-env")
    machine.write("/etc/openvpn/work.ovpn", merge_config(CLIENT, "auth-user-pass"))
    machine.write("/run/password", "vpn.secrets.password:secret\n")
    machine.write("/etc/NetworkManager/conf.d/veth.conf", "[device]\nmanaged=1\n")
    machine.run(recipe("containers.md", "NetworkManager.service.d"))
    machine.run("""
        nmcli connection add type ethernet ifname eth0 con-name lan ip4 192.0.2.1/24 gw4 192.0.2.2
        nmcli connection up lan
        nmcli connection import type openvpn file /etc/openvpn/work.ovpn
        nmcli connection modify work vpn.user-name ann
        nmcli connection up work passwd-file /run/password""")
    assert server.count("IV_PENSTOCK") == 1 and "10.7.0.0/16" in machine.host.routes()
    assert "nameserver 10.8.0.1" in machine.run("cat /etc/resolv.conf").stdout
    wait_reachable(outside, "10.8.0.2")
    wait_for(lambda: "xdp" in machine.host.ip("link show eth0"), "the XDP program")

    server.signal(signal.SIGHUP)
    server.wait_log("IV_PENSTOCK", 2)
    wait_reachable(outside, "10.8.0.2")

    machine.run("nmcli connection down work")
    wait_for(lambda: machine.run("pgrep penstock", check=False).returncode, "the daemon's end")
    assert "tun0" not in machine.host.devices()
    assert "10.8.0.1" not in machine.run("cat /etc/resolv.conf").stdout


def test_a_container_serves_by_each_way(lab, machine):  # noqa: F811
    def run(words, config):
        machine.write("/etc/openvpn/server/server.conf", merge_config(SERVER, "-setenv\n" + config))
        machine.run(recipe("containers.md", words))
        wait_for(lambda: "Sequence Completed" in machine.run("podman logs vpn").stdout, "its start")

    def check(client, way):
        def carried():
            shown = machine.status("podman exec vpn")["ways"][way]
            return min(counts["packets"] for counts in shown.values())

        wait_reachable(client.host, SERVER_INNER)
        wait_for(lambda: ping(client.host, SERVER_INNER, 20, interval=0.01) and carried() > 30, way)
        machine.run("podman exec vpn penstockctl reload; podman stop vpn")
        assert machine.run("podman wait vpn; podman rm vpn").stdout.split()[0] == "0"
        client.stop()

    # The filter on devices takes CAP_SYS_RESOURCE, which the test may lack.
    machine.write("/etc/containers/containers.conf", '[containers]\ncgroups = "disabled"\n')
    machine.run("podman load --input /src/image.tar")
    run("--publish", "dataplane socket")
    check(lab.client(STOCK, lab.hosts[1]), "socket")

    run("--network host", "dataplane xdp")
    check(lab.client(STOCK, lab.hosts[1]), "fast")
    assert "xdp" not in machine.host.ip("link show eth0")

    # The host's link stands for a bound NIC.
    machine.host.ip("address flush dev eth0")
    lab.hosts[1].run("ethtool -K eth0 tx off tso off gso off")
    leave_to_dpdk(machine.host, "eth0")
    run("--network host", "dataplane xdp\n" + dpdk_port("net_af_packet0,iface=eth0", 1))
    wait_reachable(lab.hosts[1], SERVER_OUTER)
    assert [port["name"] for port in machine.status("podman exec vpn")["ports"]] == ["wan0"]
    check(lab.client(STOCK, lab.hosts[1]), "fast")
