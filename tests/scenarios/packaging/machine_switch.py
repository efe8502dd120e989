"""`penstockctl switch`, with the Debian package under systemd. `scripts/debian machine` runs it."""

import pytest

from harness import READY, SERVER_INNER, STOCK, wait_for, wait_reachable
from harness.daemon import merge_config
from harness.lab import CLIENT_DEFAULTS, SERVER_DEFAULTS
from harness.machine import Machine

UNIT = "openvpn-server@server"
FILE = "/etc/openvpn/server/server.conf"
DROP_INS = f"/etc/systemd/system/{UNIT}.service.d"
# Under a unit's capabilities, a kernel without nfnetlink_hook would keep peers on sockets.
XDP = "setenv opt dataplane xdp\n"
SERVER = merge_config(SERVER_DEFAULTS, XDP + "user nobody\ngroup nogroup\nexplicit-exit-notify\n"
                      "keepalive 1 5\npersist-tun\npersist-key")
CLIENT = merge_config(CLIENT_DEFAULTS.format(identity="client1"), "remote 192.0.2.2")
SETTINGS = "find /etc/systemd/system /run/systemd/system -type f -exec md5sum {} + -o -print | sort"


@pytest.fixture
def machine(lab):
    with Machine(lab, lab.pair()[0]) as booted:
        booted.run("rm /usr/sbin/policy-rc.d")
        yield booted


def serve(machine, config=SERVER, unit=UNIT, path=FILE):
    machine.write(path, config)
    machine.run(f"systemctl daemon-reload; systemctl enable --now {unit}")


def connect(lab):
    return lab.client(STOCK, lab.hosts[1], "connect-retry 1 1")


def check_fast_path(machine, host, address=SERVER_INNER):
    def is_fast():
        before = machine.status()["ways"]["fast"]
        host.run(f"ping -n -c 20 -i 0.01 -w 2 {address}", check=False)
        return all(counts["packets"] >= before[way]["packets"] + 15
                   for way, counts in machine.status()["ways"]["fast"].items())
    wait_for(is_fast, "the fast path")


def fails(machine, arguments):
    done = machine.run(f"penstockctl switch {arguments}", check=False)
    assert done.returncode == 1, done
    return done.stderr


@pytest.mark.parametrize("unit, path, status_file", [
    (UNIT, FILE, "/run/openvpn-server/status-server.log"),
    ("openvpn@server", "/etc/openvpn/server.conf", "/run/openvpn/server.status")])
def test_a_server_goes_there_and_back_under_its_old_name(lab, machine, unit, path, status_file):
    serve(machine, unit=unit, path=path)
    client, before = connect(lab), machine.run(SETTINGS).stdout
    assert f"{unit}.service now runs Penstock" in machine.run("penstockctl switch server").stdout
    check_fast_path(machine, client.host)

    pid = machine.show(unit, "MainPID")
    assert "already" in machine.run(f"penstockctl switch {unit}.service").stdout
    machine.run("penstockctl --instance server reload")
    assert machine.show(unit, "MainPID") == pid

    machine.run(f"systemctl restart {unit}")  # as an installer does
    assert machine.program(unit) == "penstock"
    check_fast_path(machine, client.host)
    machine.run(f"test -s {status_file}")
    assert "Penstock" not in machine.run("openvpn --version").stdout

    machine.run("penstockctl switch --back server")
    assert machine.program(unit) == "openvpn" and machine.run(SETTINGS).stdout == before
    wait_reachable(client.host, SERVER_INNER)
    assert "already" in machine.run("penstockctl switch --back server").stdout


def test_it_lasts_over_upgrades_and_a_reboot_and_ends_with_the_package(lab):
    host, _ = lab.pair()
    with Machine(lab, host) as machine:
        machine.run("rm /usr/sbin/policy-rc.d")
        serve(machine)
        machine.write(f"{DROP_INS}/own.conf", "[Service]\nNice=3\n")
        machine.run("penstockctl switch server")
        client, pid = connect(lab), machine.show(UNIT, "MainPID")
        machine.run("dpkg --install /src/openvpn_*.deb; dpkg --install /src/penstock_*.deb")
        assert (machine.program(UNIT), machine.show(UNIT, "MainPID")) == ("penstock", pid)
        check_fast_path(machine, client.host)
        assert client.count(READY) == 1
        machine.run(f"systemctl restart {UNIT}")
        assert machine.program(UNIT) == "penstock"

    with Machine(lab, host) as machine:
        assert machine.program(UNIT) == "penstock"
        check_fast_path(machine, client.host)
        assert "goes back to OpenVPN" in machine.run("dpkg --remove penstock").stdout
        assert machine.program(UNIT) == "openvpn"
        assert machine.run(f"ls {DROP_INS}").stdout == "own.conf\n"
        wait_reachable(client.host, SERVER_INNER)


def test_the_unit_runs_openvpn_once_penstocks_files_are_deleted(machine):
    """As after `ninja uninstall`, which runs no script."""
    serve(machine)
    machine.run("penstockctl switch server; rm -r /usr/*/penstock*")
    for command in ("true", "systemctl daemon-reload"):
        machine.run(f"{command}; systemctl restart {UNIT}")
        assert machine.program(UNIT) == "openvpn"


def test_the_operators_drop_ins_hold_and_so_do_later_ones(lab, machine):
    own = """
        [Service]
        Environment=PORT={}
        TasksMax=500
        ExecStart=
        ExecStart=/usr/sbin/openvpn --config "my server.conf" --port ${{PORT}}
    """
    machine.write(f"{DROP_INS}/override.conf", own.format(1200))
    serve(machine, path="/etc/openvpn/server/my server.conf")
    machine.run("penstockctl switch server")
    assert machine.program(UNIT) == "penstock" and machine.host.listens(1200, "udp")
    assert machine.show(UNIT, "TasksMax") == "500"

    machine.write(f"{DROP_INS}/override.conf", own.format(1201))
    machine.run(f"systemctl daemon-reload; systemctl restart {UNIT}")
    assert machine.program(UNIT) == "penstock" and machine.host.listens(1201, "udp")
    machine.run("penstockctl switch --back server")
    assert machine.run(f"ls {DROP_INS}").stdout == "override.conf\n"


def test_an_installers_copy_of_the_unit_keeps_its_folder_and_is_not_narrowed(lab, machine):
    machine.run("sed '/^CapabilityB/d; /^DeviceAllow/d; s|/etc/openvpn/server|/etc/openvpn|' "
                "/lib/systemd/system/openvpn-server@.service "
                ">/etc/systemd/system/openvpn-server@.service")
    serve(machine, path="/etc/openvpn/server.conf")
    before = machine.show(UNIT, "CapabilityBoundingSet,DeviceAllow")
    machine.run("penstockctl switch server")
    assert machine.show(UNIT, "CapabilityBoundingSet,DeviceAllow") == before
    check_fast_path(machine, connect(lab).host)


def test_what_cannot_be_switched_is_left_alone(machine):
    serve(machine, SERVER + "data-ciphers CAMELLIA-128-CBC\n")
    serve(machine, CLIENT, "openvpn-client@server", "/etc/openvpn/client/server.conf")
    machine.write("/etc/systemd/system/openvpn@odd.service.d/own.conf",
                  "[Service]\nExecStart=\nExecStart=/usr/local/sbin/openvpn odd.conf\n")
    before = machine.run(SETTINGS).stdout, machine.show(UNIT, "MainPID")
    for arguments, words in {UNIT: "CAMELLIA-128-CBC", "server": "give the whole name",
                             "absent": "is no instance", "ssh@server": "is no instance",
                             "../server": "is not a name", "'*'": "is not a name",
                             "openvpn@absent": "absent.conf", "openvpn@odd": "can be switched"
                             }.items():
        assert words in fails(machine, arguments), arguments
    assert "needs root" in machine.run("runuser -u nobody penstockctl switch server", False).stderr
    assert (machine.run(SETTINGS).stdout, machine.show(UNIT, "MainPID")) == before


@pytest.mark.parametrize("script, words", [
    ("echo 'not with this one'; exit 1", "not with this one"),
    ("(sleep 1; kill $(systemctl show -P MainPID " + UNIT + ")) &", "ended just after")],
    ids=["at-once", "soon"])
def test_it_goes_back_if_the_daemon_does_not_come_up(lab, machine, script, words):
    machine.write("/etc/openvpn/server/up", "#!/bin/sh\n"
                  f"openvpn --version | grep -q Penstock || exit 0\n{script}\n", 0o755)
    serve(machine, merge_config(SERVER, "-user\n-group\nscript-security 2\nup up"))
    before = machine.run(SETTINGS).stdout
    said = fails(machine, "server")
    assert words in said and "runs OpenVPN again" in said
    assert machine.program(UNIT) == "openvpn" and machine.run(SETTINGS).stdout == before
    wait_reachable(connect(lab).host, SERVER_INNER)


def test_it_stays_with_penstock_if_openvpn_cannot_read_the_file(lab, machine):
    serve(machine)
    machine.run(f"penstockctl switch server; echo 'dataplane xdp' >>{FILE}")
    said = fails(machine, "--back server")
    assert "dataplane" in said and "runs Penstock again" in said
    check_fast_path(machine, connect(lab).host)


def test_a_client_must_connect_again_even_if_the_terminal_hangs_up(lab, machine):
    unit, outside = "openvpn-client@work", lab.hosts[1]
    lab.write("admit", '#!/bin/sh\n[ -z "$IV_PENSTOCK" ] || [ -e welcome ]\n', 0o755)
    server = lab.server(STOCK, outside, "script-security 2\nclient-connect admit\n"
                                        "ifconfig-pool-persist pool")
    serve(machine, merge_config(CLIENT, XDP + "auth-retry nointeract"), unit,
          "/etc/openvpn/client/work.conf")
    wait_reachable(outside, "10.8.0.2")
    machine.run("setsid penstockctl switch --wait 4 work >/lab/said 2>&1 & echo $! >/run/switch")
    server.wait_log("IV_PENSTOCK")
    machine.run("kill -HUP -$(cat /run/switch)")
    wait_for(lambda: "did not connect in time, so" in (lab.directory / "said").read_text(),
             "the way back")
    assert machine.program(unit) == "openvpn"
    wait_reachable(outside, "10.8.0.2")

    lab.write("welcome", "")
    machine.run("penstockctl switch work")
    check_fast_path(machine, outside, "10.8.0.2")
    machine.run("penstockctl switch --back work")
    assert machine.program(unit) == "openvpn" and machine.host.addresses("tun0") == ["10.8.0.2"]


def test_a_stopped_unit_stays_so_and_penstocks_own_runs_on(machine):
    ours = "penstock-server@server"
    serve(machine, unit=ours)
    pid = machine.show(ours, "MainPID")
    said = machine.run("penstockctl switch server").stdout
    assert "is stopped" in said and f"systemctl disable {ours}" in said
    assert machine.show(ours, "MainPID") == pid
    machine.run(said.splitlines()[-1])
    assert machine.program(UNIT) == "penstock" and machine.show(ours, "ActiveState") == "inactive"


def test_a_switched_unit_gets_what_no_iommu_mode_needs(machine):
    serve(machine)
    machine.write("/run/systemd/system/penstock-server@.service.d/50-no-iommu.conf", "")
    for arguments, has in (("server", True), ("--back server", False)):
        machine.run(f"penstockctl switch {arguments}")
        assert ("cap_sys_rawio" in machine.show(UNIT, "CapabilityBoundingSet")) == has
