"""What `penstockctl switch` and fail2ban rely on, as far as it shows without systemd.
machine_switch.py and machine_neighbours.py have the rest."""

import re
from pathlib import Path

from harness import STOCK, Kind, Tunnel
from test_installing import COMPLETE, installed, run  # noqa: F401


def test_the_drop_ins_mount_turns_openvpn_into_penstock(lab, installed):  # noqa: F811
    drop_in = (installed.files / "share/penstock/drop-ins/00-penstock.conf").read_text()
    script, openvpn = re.search(r"^BindReadOnlyPaths=-(.*):(.*)", drop_in, re.MULTILINE).groups()
    server_host, client_host = lab.pair()
    server = lab.server(Kind("switched", openvpn, True), server_host,
                        mounts={**installed.mounts, openvpn: Path(script)})
    assert Path(f"/proc/{server.pid}/exe").readlink() == installed.prefix / "sbin/penstock"
    Tunnel(server, lab.client(STOCK, client_host)).check()


def test_the_servers_unit_logs_under_the_name_that_fail2ban_takes(installed):  # noqa: F811
    (unit,) = installed.files.rglob("penstock-server@.service")
    assert re.findall(r"^SyslogIdentifier=(.*)", unit.read_text(), re.MULTILINE) == ["ovpn-server"]


def test_only_root_can_hold_a_switch_up(installed):  # noqa: F811
    # With no systemctl in its PATH, a switch ends at its first step.
    said = run("unshare", "--mount", "sh", "-c", """
        mount -t tmpfs -o mode=755 run /run && mkdir -p /run/systemd/system || exit
        exec 2>&1
        flock /run/systemd/system env PATH=/none "$0" switch office
        flock /run/penstock-switch.lock env PATH=/none "$0" switch office
        stat -c %a /run/penstock-switch.lock""", installed.files / "sbin/penstockctl").stdout
    first, second, mode = said.splitlines()
    assert "cannot run systemctl" in first and "another switch" in second and mode == "600"


def test_completion_offers_the_instances(lab, installed):  # noqa: F811
    for name in ("server/office.conf", "server/office.key", "client/work.conf", "old.conf"):
        lab.write(f"etc/{name}", "")
    for line, expected in {"": "office old work", "--back o": "office old", "--b": "--back",
                           "--wait ": "", "openvpn-s": "openvpn-server@office",
                           "openvpn@": "openvpn@old"}.items():
        offered = run("unshare", "--mount", "bash", "-c",
                      f"mount --bind {lab.directory}/etc /etc/openvpn; {COMPLETE}",
                      installed.files / "share/bash-completion/completions",
                      f"penstockctl switch {line}",
                      env={"PATH": f"{installed.files}/sbin:/usr/bin"}).stdout
        assert sorted(offered.split()) == expected.split(), line
