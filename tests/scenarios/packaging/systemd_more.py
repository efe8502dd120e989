"""The client's unit, passwords, and OpenVPN's own units, under systemd. It is too slow for CI:

    sudo /usr/bin/python3 -m pytest tests/scenarios/packaging/systemd_more.py
"""

import re

import pytest

from harness import READY, SERVER_INNER, STOCK, wait_for
from harness.daemon import merge_config
from harness.guest import GUEST_PATIENCE
from harness.lab import CLIENT_DEFAULTS, SERVER_DEFAULTS
from harness.names import in_effect
from harness.systemd import UNITS, VENDOR, SystemdGuest, install

# With the shell, these are four tasks.
SCRIPT = '#!/bin/sh -e\necho "$script_type ran as $(id -un)"\nsleep 1 | cat | cat\n'
SCRIPTS = "user nobody\ngroup nogroup\nscript-security 2\nup script\ndown script\n"


def server_config(index=0):
    return merge_config(SERVER_DEFAULTS, SCRIPTS + "client-connect script\nkeepalive 10 600\n"
                        f"port {1194 + index}\nserver 10.{8 + index}.0.0 255.255.255.0")


def client_config(more=""):
    return merge_config(CLIENT_DEFAULTS.format(identity="client1"),
                        SCRIPTS + "remote 192.0.2.2\n" + more)


def boot(lab):
    for folder in ("", "server", "client"):
        lab.write(f"guest-root/etc/openvpn/{folder}/script", SCRIPT, 0o755)
    guest = SystemdGuest(lab, lab.host("outside"), ["virtio"])
    guest.host.ip("address add 192.0.2.2/24 dev tap0")
    guest.run("ip address add 192.0.2.1/24 dev eth0; ip link set eth0 up;"
              "systemd-tmpfiles --create openvpn.conf")
    return guest


def check_clean_end(guest, *units):
    # In turn, because under LimitNPROC the down scripts of all instances share one allowance.
    for unit in units:
        guest.run(f"systemctl stop {unit}")
        assert guest.show(unit).items() >= {"Result": "success", "NRestarts": "0"}.items()
    assert not guest.leftovers()
    assert not guest.qemu.count("ended unexpectedly|Failed running|[Cc]annot (start|run|fork)")


def test_a_client_asks_for_its_passwords_through_systemd(lab):
    unit = "penstock-client@work"
    install(lab)
    guest = boot(lab)
    guest.host.run("openssl pkey -in keys/client1.key -aes256 -passout pass:sesame -out locked.key")
    lab.write("check", '#!/bin/sh\n[ "$username/$password" = "ann/a secret" ]\n', 0o755)
    server = lab.server(STOCK, guest.host, "script-security 3\nauth-user-pass-verify check via-env")
    guest.configure("client/locked.key", (lab.directory / "locked.key").read_text())
    guest.configure("client/work.conf", client_config("key locked.key\naskpass\nauth-user-pass"))

    guest.run(f"systemctl start --no-block {unit}")
    guest.answer("Enter Private Key Password:", "sesame")
    guest.answer("Enter Auth Username:", "ann")
    guest.answer("Enter Auth Password:", "a secret")
    guest.wait_journal(READY)
    guest.check_traffic(unit, "10.8.0.2", "fast")
    guest.run(f"systemctl reload {unit}")
    guest.ctl("upgrade")
    guest.check_traffic(unit, "10.8.0.2", "fast")
    assert server.count("Peer Connection Initiated") == 1
    assert guest.show(unit)["ActiveState"] == "active"
    check_clean_end(guest, unit)
    assert not guest.qemu.count("sesame|a secret")


def test_instances_coexist_and_displace_openvpns(lab):
    first, second = "penstock-server@first", "penstock-server@second"
    install(lab)
    guest = boot(lab)
    guest.configure("server/first.conf", server_config())
    guest.configure("server/second.conf", server_config(1))
    guest.run("chmod 750 /run/openvpn-server; systemctl start openvpn-server@first")
    guest.run(f"systemctl start {first}")
    assert guest.show("openvpn-server@first")["ActiveState"] == "inactive"
    assert guest.run("stat -c %a /run/openvpn-server").stdout == "750"

    guest.run(f"systemctl start {second} && systemctl reload {second}")
    assert guest.run(f"journalctl -u {first} -u {second} -o with-unit | grep 'n reloaded'"
                     ).stdout.count(second) == guest.qemu.count("Configuration reloaded") == 1
    guest.run(f"systemctl stop {second}")
    lab.client(STOCK, guest.host, wait=False).wait_ready(1, GUEST_PATIENCE)
    guest.check_traffic(first, SERVER_INNER, "fast")

    # SIGHUP starts afresh, which systemd must not take for an end.
    guest.run(f"systemctl kill --kill-whom=main -s HUP {first}")
    wait_for(lambda: guest.qemu.count(r"penstock\[.*" + READY) == 3
             and guest.show(first)["ActiveState"] == "active", "the restart", GUEST_PATIENCE)
    guest.run(f"systemctl kill --kill-whom=main -s KILL {first}")
    wait_for(lambda: guest.show(first).items() >= {"NRestarts": "1", "ActiveState": "active"}
             .items(), "systemd to start it again", GUEST_PATIENCE)
    assert guest.status(first)["ports"]

    guest.run("systemctl start openvpn-server@first")
    assert guest.show(first)["ActiveState"] == "inactive"
    guest.run("systemctl stop openvpn-server@first")
    assert not guest.leftovers()


def test_a_stop_gets_the_time_that_client_disconnect_needs(lab):
    unit = "penstock-server@slow"
    install(lab)
    lab.write(f"{UNITS}/{unit}.service.d/hurry.conf", "[Service]\nTimeoutStopSec=8\n")
    guest = boot(lab)
    guest.configure("server/leave", '#!/bin/sh\nsleep 15\necho "$common_name has left"\n')
    guest.configure("server/slow.conf", server_config() + "\nclient-disconnect leave\n")
    guest.run(f"systemctl start {unit}")
    lab.client(STOCK, guest.host, wait=False).wait_ready(1, GUEST_PATIENCE)
    check_clean_end(guest, unit)
    guest.wait_journal("client1 has left")
    guest.wait_journal("down ran as")


def replace_program(lab, template):
    """A drop-in that changes nothing but the program's path."""
    line = re.search(r"^ExecStart=\S+(.*)", (VENDOR / f"system/{template}.service").read_text(),
                     re.MULTILINE)
    lab.write(f"{UNITS}/{template}.service.d/penstock.conf",
              f"[Service]\nExecStart=\nExecStart=penstock{line[1]}\n")


@pytest.mark.parametrize("template, folder, status_file, count", [
    ("openvpn-server@", "server", "/run/openvpn-server/status-0.log", 3),
    ("openvpn@", "", "/run/openvpn/0.status", 1)])
def test_a_server_under_openvpns_unit(lab, template, folder, status_file, count):
    units = [f"{template}{index}" for index in range(count)]
    install(lab)
    replace_program(lab, template)
    guest = boot(lab)
    for index, unit in enumerate(units):
        guest.configure(f"{folder}/{index}.conf", server_config(index))
        guest.run(f"systemctl start {unit}")
    guest.wait_journal("scripts run one at a time", count)

    # Two at once, whose scripts would not fit side by side.
    for client in [lab.client(STOCK, guest.host, more, identity=name, wait=False)
                   for name, more in (("client1", ""), ("client2", "ifconfig-noexec"))]:
        client.wait_ready(1, GUEST_PATIENCE)
    guest.wait_journal("client-connect ran as nobody", 2)
    guest.check_traffic(units[0], SERVER_INNER, "socket")
    guest.ctl(f"--pid {guest.show(units[0])['MainPID']} upgrade")
    guest.check_traffic(units[0], SERVER_INNER, "socket")
    assert guest.show(units[0])["TasksCurrent"] == "6"
    assert "client1," in guest.run(f"cat {status_file}").stdout
    check_clean_end(guest, *units)
    guest.wait_journal("down ran as", count)

    # KillMode=process leaves the children to end by themselves.
    guest.run(f"systemctl start {units[0]}; systemctl kill --kill-whom=main -s KILL {units[0]};"
              f"systemctl stop {units[0]}")
    wait_for(lambda: not guest.run("pgrep penstock", check=False).stdout, "the children to end",
             GUEST_PATIENCE)


def test_name_servers_come_and_go_under_the_unit(lab):
    unit, own = "penstock-client@work", "nameserver 192.0.2.53"
    install(lab)
    lab.write("guest-root/etc/resolv.conf", own + "\n")
    guest = boot(lab)
    lab.server(STOCK, guest.host, 'push "dhcp-option DNS 10.8.0.1"')
    guest.configure("client/work.conf", merge_config(
        CLIENT_DEFAULTS.format(identity="client1"), "remote 192.0.2.2\nuser nobody\nchroot jail"))
    guest.run(f"mkdir -p /etc/openvpn/client/jail/tmp; systemctl start {unit}")

    def text():
        return guest.run("cat /etc/resolv.conf").stdout

    guest.wait_journal(READY)
    assert in_effect(text()) == ["nameserver 10.8.0.1"]
    guest.run(f"systemctl stop {unit}")
    assert text() == own and not guest.leftovers()

    guest.run(f"systemctl start {unit}")
    guest.wait_journal(READY, 2)
    assert text() != own
    guest.run(f"systemctl kill --kill-whom=main -s KILL {unit}; systemctl stop {unit}")
    wait_for(lambda: text() == own, "the settings to go", GUEST_PATIENCE)


def test_a_client_under_openvpns_unit(lab):
    unit = "openvpn-client@work"
    install(lab)
    replace_program(lab, "openvpn-client@")
    guest = boot(lab)
    lab.server(STOCK, guest.host)
    guest.configure("client/work.conf", client_config())
    guest.run(f"systemctl start {unit}")
    guest.check_traffic(unit, "10.8.0.2", "socket")
    guest.wait_journal("up ran as root")
    check_clean_end(guest, unit)
    guest.wait_journal("down ran as")
