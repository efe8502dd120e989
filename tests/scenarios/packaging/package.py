"""The Debian package, beside OpenVPN's. It installs and purges packages, so only
`scripts/debian package` runs it, in a system that it then throws away."""

import os
import pwd
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import PENSTOCK, STOCK, Kind, Roles, ping
from test_installing import (Installation, run, test_completion,  # noqa: F401
                             test_every_example_passes_the_check_given_keys,
                             test_it_carries_traffic_without_the_checkout,
                             test_it_finds_the_dpdk_drivers,
                             test_the_manual_pages_cover_what_the_programs_take)

PACKAGE = os.environ["PENSTOCK_PACKAGE"]
POLICY = Path("/usr/sbin/policy-rc.d")


@pytest.fixture(autouse=True)
def installed():
    run("dpkg", "--install", "--skip-same-version", PACKAGE)
    POLICY.unlink(missing_ok=True)
    return Installation(Path("/usr"), Path("/usr"), {})


def is_current(daemon):
    """Whether all its processes run the programs that are installed now."""
    return not any(os.readlink(f"/proc/{pid}/exe").endswith(" (deleted)")
                   for pid in [daemon.pid, *daemon.children().values()])


def test_the_children_run_as_its_account(lab):
    server = lab.tunnel(Roles(PENSTOCK, STOCK)).server
    for pid in server.children().values():
        assert f"Uid:\t{pwd.getpwnam('penstock').pw_uid}\t" in \
            Path(f"/proc/{pid}/status").read_text()


def test_it_brings_the_drivers_and_firmware_that_its_manual_names():
    manual = Path("/usr/share/doc/penstock/docs/nics.md").read_text()
    drivers = set(re.findall(r"`net_(\w+)`", manual))
    assert len(drivers) > 10
    for driver in drivers:
        assert list(Path("/usr/lib").glob(f"*/dpdk/pmds-*/librte_net_{driver}.so.*")), driver
    recommended = subprocess.check_output(["dpkg-deb", "--field", PACKAGE, "Recommends"], text=True)
    (firmware,) = re.findall(r"firmware-[\w-]+", recommended)
    assert f"`{firmware}`" in manual


def test_the_docs_are_not_compressed():
    assert Path("/usr/share/doc/penstock/docs/directives.md").is_file()


def test_an_upgrade_moves_its_own_daemons_and_keeps_their_tunnels(lab, roles):
    tunnel = lab.tunnel(roles)
    copy = Kind("copy", shutil.copy(PENSTOCK.path, lab.directory), True)
    other = lab.server(copy, lab.host("other"))
    run("dpkg", "--install", PACKAGE)
    assert is_current(tunnel.penstock) and tunnel.penstock.count("Upgrade complete") == 1
    tunnel.check()
    assert tunnel.stock.count("Peer Connection Initiated") == 1
    assert other.count("Upgrading") == 0


def test_an_upgrade_obeys_policy_rc_d(lab):
    tunnel = lab.tunnel(Roles(PENSTOCK, STOCK))
    POLICY.write_text("#!/bin/sh\nexit 101\n")
    POLICY.chmod(0o755)
    said = run("dpkg", "--install", PACKAGE).stderr
    assert f"penstockctl --pid {tunnel.server.pid} upgrade" in said
    assert not is_current(tunnel.server)
    tunnel.check()


def test_a_daemon_that_cannot_move_runs_on_and_does_not_fail_the_upgrade(lab):
    run("useradd", "--system", "leaving")
    tunnel = lab.tunnel(Roles(PENSTOCK, STOCK), server="user leaving")
    run("userdel", "--force", "leaving")
    said = run("dpkg", "--install", PACKAGE).stderr
    assert "no such user" in said and f"penstockctl --pid {tunnel.server.pid} upgrade" in said
    tunnel.check()


def test_only_removal_stops_the_units_and_nothing_starts_them(lab):
    """No systemd runs here, so a stand-in notes what it is asked."""
    booted = Path("/run/systemd/system")
    lab.write("systemctl", f'#!/bin/sh\necho "$*" >>{lab.directory}/asked\n', 0o755)

    def asked(*arguments):
        notes = lab.write("asked", "")
        run("dpkg", *arguments, env={"PATH": f"{lab.directory}:{os.environ['PATH']}"})
        return {word for word in notes.read_text().split() if not word.startswith("--")}

    booted.mkdir(parents=True)
    try:
        assert asked("--install", PACKAGE) == {"daemon-reload"}
        assert asked("--remove", "penstock") == {
            "daemon-reload", "stop", "penstock-server@*.service", "penstock-client@*.service"}
    finally:
        booted.rmdir()


def test_purging_leaves_openvpn_and_its_files(lab):
    ours = [Path(line) for line in run("dpkg", "--listfiles", "penstock").stdout.splitlines()
            if "penstock" in line]
    theirs, nics = Path("/etc/openvpn/server/office.conf"), Path("/etc/penstock/nics")
    enabled = Path("/etc/systemd/system/multi-user.target.wants/penstock-server@office.service")
    for path in (theirs, nics, enabled):
        path.parent.mkdir(parents=True, exist_ok=True)
    theirs.touch()
    nics.touch()
    enabled.symlink_to(next(path for path in ours if path.name == "penstock-server@.service"))
    tunnel = lab.tunnel(Roles(PENSTOCK, STOCK))

    run("dpkg", "--remove", "penstock")
    assert nics.exists() and enabled.is_symlink()
    run("dpkg", "--purge", "penstock")
    assert [path for path in [*ours, nics.parent, enabled] if os.path.lexists(path)] == []
    assert theirs.exists() and run("dpkg", "--verify", "openvpn").stdout == ""
    assert ping(tunnel.client.host, tunnel.server.address())  # it was not started by a unit
